import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import episode, in_a_row, specs, step_of
from tfp_dprl import rl
from tfp_dprl.agents import DpDqnAgent, DpDqnSettings
from tfp_dprl.agents.dp_dqn import DpDraws
from tfp_dprl.rl import transitions as tr

tfd = tfp.distributions
STATES = np.eye(3, dtype=np.float32)
LONG_FIT = {"normalize": False, "min_steps": 2000, "max_steps": 2000, "hidden_sizes": []}


def test_a_base_measure_covers_whole_transitions():
    """One state that loops with continuation c is worth r / (1 - gamma c)."""
    state = tfd.VectorDeterministic(STATES[0])
    parts = {"action": 0, "reward": 1.0, "discount": 0.5}
    base = tfd.JointDistributionNamed(
        {name: tfd.Deterministic(value) for name, value in parts.items()}
        | {"observation": state, "next_observation": state}
    )
    settings = {"gamma": 0.8, "concentration": 1e6, "loss": "literal", "learning_rate": 0.01}
    agent = DpDqnAgent(*specs(actions=1), seed=0, base_measure=base, **settings, **LONG_FIT)
    agent.train(episode(STATES[[1, 2]], [0], [0]))
    assert float(agent.q_values(STATES[:1])[0, 0, 0]) == pytest.approx(
        1 / (1 - 0.8 * 0.5), abs=0.01
    )


def test_the_literal_loss_reaches_value_iteration_on_the_drawn_measure(monkeypatch):
    drawn, fit, spec = {}, DpDraws._fit, specs()[0].observation

    def watched(self, measure, *more):
        data = measure.rows.read(measure.rows.ids)
        both = tr.written_out(tr.join([data, measure.atoms], spec), spec)
        weights = tf.concat([measure.row_weights, measure.atom_weights], 0)
        tf.numpy_function(lambda *x: drawn.update(measure=x) or 0, [*both, weights], tf.int64)
        fit(self, measure, *more)

    monkeypatch.setattr(DpDraws, "_fit", watched)
    settings = {"loss": "literal", "concentration": 10, "num_members": 1, "learning_rate": 0.003}
    settings |= {"new_share": 0}
    agent = DpDqnAgent(
        *specs(), seed=0, gamma=0.7, base_measure=rl.OneHotStates(), **settings, **LONG_FIT
    )
    rng = np.random.default_rng(0)
    walk = episode(STATES[rng.integers(3, size=31)], rng.integers(2, size=30), rng.normal(size=30))
    agent.train(walk)

    before, action, reward, discount, after, weights = drawn["measure"]
    pair, values = 2 * before.argmax(1) + action, np.zeros([3, 2])
    for _ in range(100):
        targets = reward + 0.7 * discount * values.max(1)[after.argmax(1)]
        values = (np.bincount(pair, weights * targets) / np.bincount(pair, weights)).reshape(3, 2)
    assert np.ptp(values) > 0.5
    np.testing.assert_allclose(agent.q_values(STATES)[0], values, atol=0.05)


@pytest.mark.parametrize("concentration", [0, 2])
def test_fits_vary_as_the_posterior_mean_does(concentration):
    """Over draws, a constant fit has the variance Var(y) / (concentration + n + 1) (Eq. 16)."""
    agent = DpDqnAgent(
        *specs(actions=1),
        seed=0,
        settings=DpDqnSettings.paper(),
        concentration=concentration,
        num_members=200,
        learning_rate=0.03,
        min_steps=100,
        hidden_sizes=[],
        num_environments=1,
        base_measure=tfd.VectorDeterministic(STATES[0]),
    )
    rewards = [1.0, 1.0, 1.0, 3.0]
    played = [episode(STATES[[0, 0]], [0], [reward]) for reward in rewards]
    agent.train(in_a_row(played))  # The first data refit every member.
    fits = agent.q_values(STATES[:1]).numpy().ravel()
    total = concentration + len(rewards)
    mean = sum(rewards) / total
    variance = ((concentration + np.sum(np.square(rewards))) / total - mean**2) / (total + 1)
    assert abs(fits.mean() - mean) < 4 * (variance / 200) ** 0.5
    assert fits.var() == pytest.approx(variance, rel=0.4)  # Four standard errors.


def test_gaps_are_learnt_wider_and_reported_true():
    state = np.float32([[0.5, 0.25, 0.1]] * 2)
    settings = {"concentration": 0, "action_gap": 0.7, "num_members": 1, "learning_rate": 0.005}
    agent = DpDqnAgent(*specs(), seed=0, **settings, **LONG_FIT)
    agent.train(in_a_row([episode(state, [0], [1.0]), episode(state, [1], [0.7])]))
    np.testing.assert_allclose(agent.q_values(state[:1])[0, 0], [1, 0.7], atol=0.02)
    model = agent.posterior.model
    outputs = model.network(model.parts(agent.posterior.members).trained, state[:1])
    np.testing.assert_allclose(outputs[0, 0], [1, 0], atol=0.05)


def pulls(states, action, reward):
    return [episode(np.stack([state, state]), [action], [reward]) for state in states]


def test_the_prior_gives_way_to_counts_and_the_later_the_higher_the_concentration():
    """Three states pay 0, and were seen 1, 10 and 1,000 times. The prior is worth 2."""
    experience, values = in_a_row(pulls(np.repeat(STATES, [1, 10, 1000], 0), 0, 0.0)), []
    for concentration in (0.01, 1):
        agent = DpDqnAgent(
            *specs(), seed=0, concentration=concentration, prior_reward=2.0, return_scale=1.0
        )
        agent.train(experience)
        values.append(np.mean(agent.q_values(STATES), 0))
    (weak, _), (strong, untried) = (x.T for x in values)
    np.testing.assert_allclose([*weak, strong[2]], 0, atol=0.1)
    assert strong[0] > strong[1] + 0.1 > strong[2] + 0.2
    np.testing.assert_allclose(untried, 2, atol=0.01)


def test_box_states_confine_the_prior():
    """Action 1 is never tried, so it is worth the prior's 2 wherever that has mass."""
    states = np.linspace(-4, 4, 41, dtype=np.float32)[:, None]
    probes, shares = np.float32([[1.5], [2.5], [-2], [-3.5]]), []
    for base in (None, rl.BoxStates([1], [3])):
        agent = DpDqnAgent(*specs((1,)), seed=0, base_measure=base, concentration=10)
        agent.train(in_a_row(pulls(states, 0, 0.0)))
        model, vectors = agent.posterior.model, agent.posterior.model.vectors(probes)
        leverage = model.leverages(model.parts(agent.posterior.members).drawn, vectors)
        odds = model.odds(leverage, vectors).numpy()[0, :, 1]
        shares.append(odds / (1 + odds))
    np.testing.assert_allclose(shares, [[1, 1, 1, 1], [1, 1, 0, 0]], atol=0.01)


@pytest.mark.parametrize("reward", [1.0, -1.0])
def test_the_greedy_policy_does_not_prefer_an_untried_action(reward):
    agent = DpDqnAgent(*specs(actions=3), seed=0, concentration=100)
    for _ in range(10):
        agent.train(in_a_row(pulls(STATES, 0, reward - 0.5) + pulls(STATES, 1, reward)))
    assert agent.collect_policy.action(step_of(STATES)).action.numpy().tolist() == [2] * 3
    assert agent.policy.action(step_of(STATES)).action.numpy().tolist() == [1] * 3


def test_undiscounted_returns_add_up():
    agent, states = DpDqnAgent(*specs((4,), actions=1), seed=0, gamma=1), np.eye(4, dtype="f")
    for _ in range(40):
        agent.train(episode(states, [0] * 3, [1, -2, 3]))
    np.testing.assert_allclose(agent.q_values(states[:3])[0, :, 0], [2, 1, 3], atol=0.1)
