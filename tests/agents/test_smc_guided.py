"""The default SMC-DQN's particles against posteriors that are known exactly."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import episode, in_a_row, specs
from tfp_dprl.agents import SmcDqnAgent
from tfp_dprl.learning.linear_posterior import LinearPosterior

slow = pytest.mark.slow
STATES = np.eye(3, dtype=np.float32)


class Still(tfp.mcmc.TransitionKernel):
    is_calibrated = True

    def bootstrap_results(self, init_state):
        return ()

    def one_step(self, current_state, previous_kernel_results, seed=None):
        return current_state, ()


def pulls(rewards):
    return in_a_row([episode(STATES[[0, 0]], [0], [reward]) for reward in rewards])


def explored(agent):
    """Each particle's value of the first state, and its weight."""
    members = agent.policy.members
    members.gain.assign(1.0)
    values = members.exploring(members.encoder(STATES[:1]))
    return values.numpy().ravel(), tf.nn.softmax(members.log_weights)


def test_a_linear_posterior_is_the_closed_form():
    rng = np.random.default_rng(0)
    x, y, noise, spread = rng.normal(size=(2, 9, 3)), rng.normal(size=(2, 9)), [0.5, 2.0], 3.0

    def given(rows):
        own = x[:, :rows]
        gram, pull = own.transpose(0, 2, 1) @ own, np.einsum("ar,arf->af", y[:, :rows], own)
        variances = np.square(noise)[:, None]
        covariances = np.linalg.inv(gram / variances[..., None] + np.eye(3) / spread**2)
        means = np.einsum("afg,ag->af", covariances, pull / variances)
        exact = list(map(scipy.stats.multivariate_normal, means, covariances))
        return LinearPosterior(*map(tf.constant, (gram, pull, noise, spread))), exact

    (before, earlier), (after, later) = given(4), given(9)
    points = tf.constant(rng.normal(size=(5, 6)), tf.float32)
    shifts = after.shifts(after.restore(points)).numpy()
    np.testing.assert_allclose(after.whiten(after.restore(points)), points, atol=1e-4)
    for posterior, exact in ((before, earlier), (after, later)):
        wanted = sum(law.logpdf(shifts[:, action].T) for action, law in enumerate(exact))
        assert np.ptp(posterior.log_prob_in(after)(points) - wanted) < 1e-3


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="hmc"),
        pytest.param({"make_kernel_fn": lambda *_: Still()}, id="weights alone", marks=slow),
        pytest.param({"tempering": "none"}, id="mcmc only", marks=slow),
    ],
)
def test_the_particles_and_not_the_guide_learn_a_mean(changes):
    """The guide is frozen, so what the values know of the rewards came through the sampler."""
    count = 4000 if "make_kernel_fn" in changes else 400
    frozen = {"learning_rate": 1e-12, "normalize": False, "hidden_sizes": [], "noise_std": 2.0}
    agent = SmcDqnAgent(
        *specs(actions=1), seed=0, num_members=count, num_particles=count, **frozen, **changes
    )
    members, rewards = agent.policy.members, [2.0, 3.0, 1.0, 4.0]
    guide = float(members.network(members.encoder(STATES[:1]))[0, 0, 0])
    for end in (2, 4):
        agent.train(pulls(rewards[end - 2 : end]))
        variance = 1 / (end / 2.0**2 + 1 / float(agent.posterior.learner.unseen_spread()) ** 2)
        mean = guide + variance * np.sum(np.array(rewards[:end]) - guide) / 2.0**2
        values, weights = explored(agent)
        found = np.average(values, weights=weights)
        assert abs(mean - guide) > 8 * np.sqrt(variance / 300) > 2 * abs(found - mean)
        spread = np.average((values - found) ** 2, weights=weights)
        assert spread == pytest.approx(variance, rel=4 * np.sqrt(2 / 300))
