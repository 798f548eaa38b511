import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import episode, in_a_row, specs
from tfp_dprl.agents import DpDqnAgent, DpDqnSettings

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


@pytest.mark.parametrize("loss", ["literal", "balanced"])
def test_a_table_reaches_value_iteration_on_the_drawn_measure(loss):
    drawn = {}

    class Watched(DpDqnAgent):
        def _fit(self, measure, steps):
            data = measure.rows.read(measure.rows.ids)
            both = tf.nest.map_structure(lambda *x: tf.concat(x, 0), data, measure.atoms)
            weights = tf.exp(tf.concat([measure.row_log_weights, measure.atom_log_weights], 0))
            tf.numpy_function(lambda *x: drawn.update(measure=x) or 0, [*both, weights], tf.int64)
            super()._fit(measure, steps)

    agent = Watched(*specs(), seed=0, gamma=0.7, loss=loss, learning_rate=0.005, **LONG_FIT)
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
    pulls = [episode(STATES[[0, 0]], [0], [reward]) for reward in rewards]
    agent.train(in_a_row(pulls))
    tf.function(lambda: agent._learn(tf.range(2), tf.constant(200), agent.store.read))()
    fits = agent.q_values(STATES[:1]).numpy().ravel()
    total = concentration + len(rewards)
    mean = sum(rewards) / total
    variance = ((concentration + np.sum(np.square(rewards))) / total - mean**2) / (total + 1)
    assert abs(fits.mean() - mean) < 4 * (variance / 200) ** 0.5
    assert fits.var() == pytest.approx(variance, rel=0.4)  # Four standard errors.


@pytest.mark.parametrize(("visits", "expected"), [(1, (-0.5 + 0.5 * 2) / 1.5), (100, -0.4876)])
def test_a_bad_reward_is_doubted_until_it_recurs(visits, expected):
    """The prior, worth 2, weighs the root of the rewards' summed squared deviations."""
    settings = {"concentration": 1e-3, "random_weights": False, "prior_reward_std": 0}
    agent = DpDqnAgent(*specs(actions=1), seed=0, num_members=1, **settings, **LONG_FIT)
    agent.train(in_a_row([episode(STATES[[0, 0]], [0], [-0.5])] * visits))
    assert float(agent.q_values(STATES[:1])[0, 0, 0]) == pytest.approx(expected, abs=0.01)


def test_real_valued_states_learn_wider_gaps_and_report_the_true_ones():
    state = np.float32([[0.5, 0.25, 0.1]] * 2)
    agent = DpDqnAgent(*specs(), seed=0, concentration=0, learning_rate=0.005, **LONG_FIT)
    agent.train(in_a_row([episode(state, [0], [1.0]), episode(state, [1], [0.7])]))
    np.testing.assert_allclose(agent.q_values(state[:1])[0, 0], [1, 0.7], atol=0.02)
    np.testing.assert_allclose(agent._q(agent._members, state[:1])[0, 0], [1, 0], atol=0.05)
