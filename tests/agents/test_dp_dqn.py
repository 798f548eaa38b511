import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import episode, in_a_row, specs, step_of
from tfp_dprl import rl
from tfp_dprl.agents import DpDqnAgent, DpDqnSettings
from tfp_dprl.agents.dp_literal import LiteralDraws
from tfp_dprl.replay import transitions as tr

tfd = tfp.distributions
STATES = np.eye(3, dtype=np.float32)
LONG_FIT = {"normalize": False, "min_steps": 2000, "max_steps": 2000, "hidden_sizes": []}


@pytest.mark.medium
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


def watch_draws(monkeypatch, spec):
    """Returns a dict that holds the latest draw's columns and weights, as `measure`."""
    drawn, draw = {}, LiteralDraws._draw

    def watched(self, rows, counts):
        measure = draw(self, rows, counts)
        parts = [(*tr.written_out(x, spec), w) for x, w in (measure[:2], measure[2:])]
        both = [tf.concat(x, 0) for x in zip(*parts, strict=True)]
        tf.numpy_function(lambda *x: drawn.update(measure=x) or 0, both, tf.int64)
        return measure

    monkeypatch.setattr(LiteralDraws, "_draw", watched)
    return drawn


def exact_minimiser(measure, gamma):
    """Of Eq. 16 on a table of two actions, by value iteration. NaN where there is no weight."""
    before, action, reward, discount, after, weights = measure
    pair, values = 2 * before.argmax(1) + action, np.zeros([before.shape[1], 2])
    totals = np.bincount(pair, weights, values.size)
    for _ in range(100):
        targets = reward + gamma * discount * values.max(1)[after.argmax(1)]
        sums = np.bincount(pair, np.float64(weights) * targets, values.size)
        values = (sums / np.where(totals > 0, totals, np.nan)).reshape(-1, 2)
    return values


@pytest.mark.medium
def test_the_preset_reaches_the_exact_minimiser_even_where_only_a_faint_atom_is(monkeypatch):
    """A chain of eight states, in which action 1 was never tried."""
    states, spec = np.eye(16, dtype=np.float32), specs((16,))
    drawn = watch_draws(monkeypatch, spec[0].observation)
    table = {"min_steps": 1000, "hidden_sizes": []}  # With hidden layers, Adam ripples by 0.2.
    agent = DpDqnAgent(*spec, seed=0, settings=DpDqnSettings.paper(), **table)
    agent.train(in_a_row([episode(states[[*range(8), 0]], [0] * 8, [0] * 7 + [1])] * 100))
    measure = [x[..., :8] if x.ndim == 2 else x for x in drawn["measure"]]
    assert np.sum(measure[-1] * measure[1]) < 0.01
    exact = exact_minimiser(measure, 0.99)
    assert np.ptp(exact[:, 1]) > 1
    np.testing.assert_allclose(agent.q_values(states[:8])[0], exact, atol=0.15)


@pytest.mark.medium
def test_only_surprises_count_against_the_revised_prior(monkeypatch):
    drawn = watch_draws(monkeypatch, specs()[0].observation)
    changes = {"learning_rate": 1e-9, "surprise_scale": 2.0, "random_weights": False}
    agent = DpDqnAgent(*specs(), seed=0, settings=DpDqnSettings.revised(), **changes)
    value = agent.q_values(STATES)[0, 0, 0].numpy()
    played = [episode(STATES[[0, 1]], [0], [value + error]) for error in (0, 1, -1, 7)]
    extra = agent.train(in_a_row(played)).extra
    # The evidence is 0 + 1/2 + 1/2 + 1, and the mean of Beta(3 + 1, 2) is 2/3.
    assert float(extra["prior_mass"]) == pytest.approx(2 / 3, abs=1e-3)
    _, _, reward, discount, _, weights = drawn["measure"]
    assert weights.sum() == pytest.approx(1) and discount[4:].all()
    assert scipy.stats.kstest(reward[4:], "uniform").pvalue > 0.01


@pytest.mark.medium
def test_the_literal_loss_reaches_value_iteration_on_the_drawn_measure(monkeypatch):
    drawn = watch_draws(monkeypatch, specs()[0].observation)
    settings = {"loss": "literal", "concentration": 10, "num_members": 1, "learning_rate": 0.003}
    settings |= {"action_gap": 0, "weight_decay": 0, "prior_reward": 1}
    agent = DpDqnAgent(
        *specs(), seed=0, gamma=0.7, base_measure=rl.OneHotStates(), **settings, **LONG_FIT
    )
    rng = np.random.default_rng(0)
    walk = episode(STATES[rng.integers(3, size=31)], rng.integers(2, size=30), rng.normal(size=30))
    agent.train(walk)

    values = exact_minimiser(drawn["measure"], 0.7)
    assert np.ptp(values) > 0.5
    np.testing.assert_allclose(agent.q_values(STATES)[0], values, atol=0.05)


@pytest.mark.slow
def test_the_literal_loss_takes_its_scale_from_the_data_and_not_from_its_own_atoms():
    agent = DpDqnAgent(*specs(), seed=0, loss="literal", concentration=10)
    for _ in range(10):
        extra = agent.train(episode(STATES, [0, 1], [-1, 1])).extra
    assert float(extra["return_scale"]) == pytest.approx(2 / 1.01, rel=0.01)  # Horizon x deviation.


@pytest.mark.medium
@pytest.mark.parametrize("concentration", [0, 2])
def test_fits_vary_as_the_posterior_mean_does(concentration):
    """Over draws, a constant fit has the variance Var(y) / (concentration + n + 1) (Eq. 16)."""
    agent = DpDqnAgent(
        *specs(actions=1),
        seed=0,
        settings=DpDqnSettings.paper(),
        concentration=concentration,
        learning_rate=0.03,
        min_steps=100,
        hidden_sizes=[],
        num_environments=1,
        base_measure=tfd.VectorDeterministic(STATES[0]),
    )
    rewards = [1.0, 1.0, 1.0, 3.0]
    played = [episode(STATES[[0, 0]], [0], [reward]) for reward in rewards]
    agent.train(in_a_row(played))
    fits = []
    for _ in range(200):
        agent._compiled_learn(False)
        fits.append(agent.q_values(STATES[:1]).numpy().item())
    fits = np.array(fits)
    total = concentration + len(rewards)
    mean = sum(rewards) / total
    variance = ((concentration + np.sum(np.square(rewards))) / total - mean**2) / (total + 1)
    assert abs(fits.mean() - mean) < 4 * (variance / 200) ** 0.5
    assert fits.var() == pytest.approx(variance, rel=0.4)  # Four standard errors.


def pulls(states, action, reward):
    return [episode(np.stack([state, state]), [action], [reward]) for state in states]


def test_draws_vary_as_the_bayesian_bootstrap_does_and_most_where_nothing_is_known():
    """The variance of a pair's mean over Dirichlet weights is Var(y) / (n + 1)."""
    rng, counts = np.random.default_rng(0), [30, 300]
    rewards = [rng.normal(1, spread, n) for spread, n in zip([3, 1], counts, strict=True)]
    agent = DpDqnAgent(*specs(), seed=0, num_members=400, min_steps=400)
    steps = [(state, y) for state, own in enumerate(rewards) for y in own]
    order = rng.permutation(len(steps))
    agent.train(in_a_row([pulls(STATES[[steps[i][0]]], 0, steps[i][1])[0] for i in order]))
    values = agent.q_values(STATES).numpy()
    expected = np.array([y.var() / (len(y) + 1) for y in rewards])
    np.testing.assert_allclose(values[:, :2, 0].var(0), expected, rtol=4 * (2 / 400) ** 0.5)
    errors = values[:, :2, 0].mean(0) - [y.mean() for y in rewards]
    np.testing.assert_array_less(np.abs(errors), np.sqrt(expected))
    assert min(values[:, 2, 0].std(), *values[..., 1].std(0)) > np.concatenate(rewards).std()


def test_the_priors_mass_ahead_is_discounted_along_the_way_to_an_untried_action():
    """Action 0 leads from state 0 to 1 to 2 and ends. Action 1 ends, but was never tried in 2."""
    agent = DpDqnAgent(*specs(), seed=0, gamma=0.8, min_steps=1000, action_gap=0)
    paths = [[0, 0, 0], [1], [0, 1]] * 50
    agent.train(
        in_a_row([episode(STATES[[0, 1, 2, 2][: len(a) + 1]], a, [0] * len(a)) for a in paths])
    )
    optimism, batch = agent.collect_policy.optimism, agent.policy.members.encoder(STATES)
    optimism.prior_count.assign(1.0)
    mass = optimism.mass(batch, optimism.counts(batch.vectors).leverage)[0].numpy()
    np.testing.assert_allclose(mass[:, 0], [0.64, 0.8, 0], atol=0.1)
    np.testing.assert_allclose(mass[:, 1], [0, 0, 1], atol=0.05)


@pytest.mark.slow
def test_box_states_confine_the_prior():
    """Action 1 is never tried, so it has all of the prior's mass wherever that has any."""
    states = np.linspace(-4, 4, 41, dtype=np.float32)[:, None]
    probes, shares = np.float32([[1.5], [2.5], [-2], [-3.5]]), []
    for base in (None, rl.BoxStates([1], [3])):
        agent = DpDqnAgent(*specs((1,)), seed=0, base_measure=base, concentration=10)
        agent.train(in_a_row(pulls(states, 0, 0.0)))
        optimism, batch = agent.collect_policy.optimism, agent.policy.members.encoder(probes)
        shares.append(optimism.mass(batch, optimism.counts(batch.vectors).leverage)[0, :, 1])
    np.testing.assert_allclose(shares, [[1, 1, 1, 1], [1, 1, 0, 0]], atol=0.01)


@pytest.mark.parametrize("reward", [1.0, -1.0])
@pytest.mark.slow
def test_the_greedy_policy_does_not_prefer_an_untried_action(reward):
    agent = DpDqnAgent(*specs(actions=3), seed=0, concentration=100)
    for _ in range(10):
        agent.train(in_a_row(pulls(STATES, 0, reward - 0.5) + pulls(STATES, 1, reward)))
    assert 2 in agent.collect_policy.action(step_of(STATES[[0, 1, 2] * 20])).action
    assert agent.policy.action(step_of(STATES)).action.numpy().tolist() == [1] * 3


@pytest.mark.slow
def test_undiscounted_returns_add_up():
    agent, states = DpDqnAgent(*specs((4,), actions=1), seed=0, gamma=1), np.eye(4, dtype="f")
    for _ in range(40):
        agent.train(episode(states, [0] * 3, [1, -2, 3]))
    np.testing.assert_allclose(agent.q_values(states[:3])[0, :, 0], [2, 1, 3], atol=0.1)
