"""SMC-DQN's particles against the closed-form posterior of a linear Q-function."""

import dataclasses

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import episode, in_a_row, specs
from tfp_dprl.agents import SmcDqnAgent, SmcDqnSettings
from tfp_dprl.agents.smc_literal import _evidence
from tfp_dprl.rl import Transition

slow = pytest.mark.slow
GAMMA, NOISE, ROWS = 0.9, 2.0, 24
PROBES = np.float32([[0, 0], [2, 0], [-1, 2]])
LINEAR = dataclasses.replace(
    SmcDqnSettings.paper(),
    num_members=600,
    noise_std=NOISE,
    likelihood="shared",
    refit_period=ROWS // 2,
    target_period=ROWS,
    precondition=True,
    architecture="plain",
    prior_input_std=None,
    prior_network_std=1.0,
    max_stages=10,
    step_size=0.5,
    own_minibatches=False,
)


def hmc(target_log_prob_fn, stage):
    return tfp.mcmc.HamiltonianMonteCarlo(target_log_prob_fn, 0.1, num_leapfrog_steps=8)


def closed_form(agent, x, rewards, later):
    """Given the agent's present targets. Prior variances are 2 / fan-in, and 1 / inputs."""
    posterior = agent.posterior
    y = rewards + GAMMA * posterior.targets(posterior.learner.encoder(later)).numpy()[0, :, 0]
    design, probes = (np.c_[a, np.ones(len(a))] for a in (x, PROBES))
    covariance = np.linalg.inv(np.diag([1, 1, 2]) + design.T @ design / NOISE**2)
    return probes @ covariance @ design.T @ y / NOISE**2, np.diag(probes @ covariance @ probes.T)


# With a step of nearly 0, the weights and resampling alone have to get there. The posterior
# lies in the prior's tail, so only a few hundred of these particles count.
STILL = {"step_size": 1e-4, "num_members": 100_000, "num_moves": 1, "num_final_moves": 1}
MINIBATCHES = {"batch_size": 8, "own_minibatches": True, "step_size": 0.1, "num_final_moves": 400}
CASES = {
    "langevin": ({}, ()),
    "weights alone": (STILL, ()),
    "minibatches": (MINIBATCHES, ()),
    "plain mass": ({"precondition": False, "step_size": 0.3}, slow),
    "hmc": ({"make_kernel_fn": hmc, "num_final_moves": 5}, slow),
    "mcmc only": ({"tempering": "none"}, slow),
    "naive targets": ({"tempering": "data"}, slow),
}


@pytest.mark.medium
@pytest.mark.parametrize("changes", [pytest.param(c, marks=m, id=k) for k, (c, m) in CASES.items()])
def test_the_posterior_after_new_data_and_after_new_targets(changes):
    rng = np.random.default_rng(0)
    x, later = rng.normal(size=(2, ROWS, 2)).astype(np.float32)
    later += x
    rewards = x @ [1, -0.5] + NOISE * rng.normal(size=ROWS)
    agent = SmcDqnAgent(
        *specs((2,), actions=1), seed=0, hidden_sizes=[], gamma=GAMMA, settings=LINEAR, **changes
    )
    # Unlike any later targets; but weights alone cannot carry the particles far.
    agent.posterior.targets.head.assign([[0, 0, 0] if "num_members" in changes else [-1, 1, 0]])
    first_targets, half = agent.posterior.targets.head.numpy(), ROWS // 2
    for end in (half, ROWS):
        steps = [(np.stack([x[i], later[i]]), [0], [rewards[i]]) for i in range(end - half, end)]
        agent.train(in_a_row([episode(*step, last_discount=1.0) for step in steps]))
        has_changed = not np.array_equal(agent.posterior.targets.head, first_targets)
        assert has_changed == (end == ROWS)

        mean, variance = closed_form(agent, x[:end], rewards[:end], later[:end])
        values = agent.posterior.particles(agent.policy.members.encoder(PROBES)).numpy()[..., 0]
        weights = agent.member_weights.numpy()
        found = weights @ values
        # Four standard errors of 300 independent draws.
        np.testing.assert_array_less(np.abs(found - mean), 4 * np.sqrt(variance / 300))
        np.testing.assert_allclose(weights @ (values - found) ** 2, variance, 4 * np.sqrt(2 / 300))
    # The test can tell the two posteriors apart.
    agent.posterior.targets.head.assign(first_targets)
    assert np.max(np.abs(closed_form(agent, x, rewards, later)[0] - mean) / np.sqrt(variance)) > 0.5


def test_a_sample_of_a_large_store_has_the_sums_of_the_whole():
    agent, rng = SmcDqnAgent(*specs((1,)), seed=0), np.random.default_rng(0)
    states = np.float32(rng.geometric(0.05, size=[600, 1]))
    zeros = tf.zeros([600])
    batch = (states, tf.cast(zeros, tf.int32), zeros, zeros, states)
    agent.store.add(Transition(*map(tf.constant, batch)))
    data = agent.data.take_view(False)._replace(new=100)

    @tf.function(autograph=False)
    def sums(limit, seed):
        batch, before, after = _evidence(data, limit, seed)
        return tf.linalg.matvec([before, after], batch.observation[:, 0])

    expected = [states[:500].sum(), states.sum()]
    np.testing.assert_allclose(sums(1000, tf.constant([0, 0])), expected)
    sampled = [sums(16, tf.constant([0, i])) for i in range(500)]
    errors = np.abs(np.mean(sampled, 0) - expected)
    np.testing.assert_array_less(errors, 4 * scipy.stats.sem(sampled))
