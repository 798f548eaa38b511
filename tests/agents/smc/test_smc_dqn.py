import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tests.support import (
    episode,
    episode_loop,
    in_a_row,
    in_tf,
    real_deep_sea,
    solved_episode,
    specs,
)
from tfp_dprl.agents import SmcDqnAgent

PARTICLES = 300


def hmc(target_log_prob_fn, stage):
    return tfp.mcmc.HamiltonianMonteCarlo(target_log_prob_fn, 0.1, num_leapfrog_steps=8)


@pytest.mark.parametrize(
    "settings",
    [
        {"step_size": 0.3, "num_final_moves": 150},
        {"step_size": 0.3, "num_final_moves": 150, "tempering": "none", "likelihood": "own"},
        pytest.param(
            {"num_final_moves": 600, "exact_rows": 1, "batch_size": 16}
            | {"tempering": "none", "likelihood": "own"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"make_kernel_fn": hmc, "resample_threshold": 0.5, "max_stages": 30},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["tempered", "mcmc only", "minibatches", "hmc with resampling"],
)
def test_one_linear_layer_has_the_gaussian_posterior(settings):
    """Every transition is terminal, so all targets are fixed and equal."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24, 2)).astype(np.float32)
    y = x @ [1, -0.5] + rng.normal(size=24)
    agent = SmcDqnAgent(
        *specs((2,), actions=1),
        seed=0,
        hidden_sizes=[],
        num_members=PARTICLES,
        normalize=False,
        real_valued_gain=1.0,
        noise_std=1.0,
        prior_mean=0.0,
        prior_linear_std=0.0,
        prior_network_std=1.0,
        max_target_updates=1,
        **settings,
    )
    for part in np.split(np.arange(24), 2):
        agent.train(in_a_row([episode(x[[i, i]], [0], [y[i]]) for i in part]))

    # The prior's variances are 2 / fan-in for a weight and 1 / features for a bias.
    design = np.c_[x, np.ones(24)]
    covariance = np.linalg.inv(np.diag([1, 1, 2]) + design.T @ design)
    probes = np.float32([[0, 0, 1], [2, 0, 1], [-1, 2, 1]])
    mean, variance = probes @ covariance @ design.T @ y, np.diag(probes @ covariance @ probes.T)
    values = agent.q_values(probes[:, :2]).numpy()[..., 0]
    # Four standard errors each.
    np.testing.assert_array_less(np.abs(values.mean(0) - mean), 4 * np.sqrt(variance / PARTICLES))
    np.testing.assert_allclose(values.var(0), variance, rtol=4 * np.sqrt(2 / PARTICLES))


def test_spread_falls_where_the_agent_has_been_and_nowhere_else():
    states = np.eye(8, dtype=np.float32)
    agent = SmcDqnAgent(*specs((8,), actions=1), seed=0, return_scale=1.0)
    before = np.std(agent.q_values(states), 0)[:, 0]
    for _ in range(30):
        agent.train(episode(states[:5], [0] * 4, [0, 0, 0, 1]))
    after = np.std(agent.q_values(states), 0)[:, 0]
    assert after[:4].max() < 0.15 * before.mean()
    assert after[4:].mean() > 0.7 * before.mean()
    np.testing.assert_allclose(np.mean(agent.q_values(states[:4]), 0), 1, atol=0.15)


def test_noisy_rewards_leave_more_doubt_than_steady_ones():
    """A table's posterior deviation is the rewards' own over the root of the visits."""
    states, rng = np.eye(16, dtype=np.float32), np.random.default_rng(0)
    agent = SmcDqnAgent(
        *specs((16,), actions=1), seed=0, return_scale=1.0, num_members=100, step_size=0.3
    )
    noisy = rng.normal(size=100)
    for reward in noisy:
        pulls = [episode(states[[i, i]], [0], [r]) for i, r in enumerate([reward, 0.0])]
        agent.train(in_a_row(pulls))
    values = agent.q_values(states[:2]).numpy()[..., 0]
    np.testing.assert_allclose(values.std(0), [noisy.std() / 10, 0.03 / 10], rtol=0.3)


def test_a_diverging_chain_names_the_step_size():
    agent = SmcDqnAgent(*specs((2,), actions=1), seed=0, step_size=50.0, hidden_sizes=[])
    walk = episode(np.float32([[0, 0.5], [0.3, 1], [0, 0]]), [0, 0], [0, 1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="diverged with step_size 50"):
        for _ in range(5):
            agent.train(walk)
    assert np.isfinite(agent.q_values(walk.observation[0])).all()


@pytest.mark.slow
def test_stock_hmc_as_the_kernel_learns_a_small_deep_sea():
    environment = in_tf(real_deep_sea(5))
    agent = SmcDqnAgent(
        environment.time_step_spec(),
        environment.action_spec(),
        seed=0,
        make_kernel_fn=lambda target, _: tfp.mcmc.HamiltonianMonteCarlo(target, 0.01, 10),
    )
    assert solved_episode(episode_loop(agent, environment), 200)
