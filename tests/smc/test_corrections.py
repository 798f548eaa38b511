"""The paper's misprints: each test passes on the right formula and fails on the printed one.

Model G has prior N(0, 1) and one observation 1 with unit noise, so its posterior is N(1/2, 1/2).
"""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats

from tfp_dprl import mcmc, smc

tfd = tfp.distributions
PRIOR = tfd.Normal(0.0, 1.0)


def model_g(x):
    return tfd.Normal(x, 1.0).log_prob(1.0)


def draws(mean, variance, count, seed=0):
    values = np.random.default_rng(seed).normal(mean, np.sqrt(variance), count)
    return smc.State.from_particles(values.astype(np.float32))


def assert_normal(state, mean, variance, effective_count):
    """Within 4 standard errors of a sample of the given effective size."""
    assert abs(state.expectation() - mean) < 4 * np.sqrt(variance / effective_count)
    assert abs(state.stddev() ** 2 - variance) < 4 * variance * np.sqrt(2 / effective_count)


def test_target_change_counts_the_prior_once():
    """Eq. 12 as printed squares the prior, which moves the mean and variance to 1/3."""
    before = draws(0.5, 0.5, 4096)
    path = smc.Path.from_prior(PRIOR, model_g, replaces=model_g)
    after, info = smc.temper(before, path, num_moves=20, resample_threshold=0, seed=0)
    assert_normal(after, 0.5, 0.5, 4096)
    assert np.mean(after.particles != before.particles) > 0.99
    assert np.ptp(after.log_weights) == 0
    assert abs(after.log_evidence) < 1e-5
    assert info.num_stages == 1


@pytest.mark.medium
def test_target_change_reaches_the_new_posterior():
    path = smc.Path.from_prior(PRIOR, lambda x: model_g(x + 4), replaces=model_g)
    state, _ = smc.temper(draws(0.5, 0.5, 4000), path, seed=0)
    assert_normal(state, -1.5, 0.5, 2000)
    # Four stages at half the sample give the log evidence a standard error of sqrt(4 / 4000).
    assert abs(state.log_evidence - (1 - 9) / 4) < 4 * 0.032


def test_weights_accumulate_between_resamplings():
    """Algorithm 2 as printed keeps only the last increment, which gives (0.2, 0.8)."""
    state, info = smc.sample(
        PRIOR,
        model_g,
        num_particles=20_000,
        schedule=smc.FixedSchedule([0, 0.25, 0.5, 0.75, 1]),
        resample_threshold=0,
        num_moves=0,
        seed=0,
    )
    ess = float(info.ess[-1])
    assert_normal(state, 0.5, 0.5, 20_000 * ess)
    assert abs(state.log_evidence + 1.5155) < 4 * np.sqrt((1 / ess - 1) / 20_000)
    log_likelihood = stats.norm(state.particles, 1).logpdf(1)
    np.testing.assert_allclose(state.log_weights, special.log_softmax(log_likelihood), atol=1e-4)
    np.testing.assert_array_equal(info.temperatures, [0.25, 0.5, 0.75, 1])
    assert not np.any(info.resampled)


def test_uneven_weights_and_a_flat_likelihood_take_one_stage():
    """Eq. 6 on the weights themselves never reaches 0.9, since their ESS starts at 0.51."""
    before = smc.State.from_particles(tf.constant([0.0, 1.0]), log_weights=np.log([0.99, 0.01]))
    after, info = smc.temper(
        before,
        smc.Path.from_prior(PRIOR, lambda x: tf.fill([2], -3.0)),
        schedule=smc.AdaptiveSchedule(target_ess=0.9),
        resample_threshold=0,
        num_moves=0,
    )
    np.testing.assert_array_equal(info.temperatures, [1.0])
    np.testing.assert_allclose(np.exp(after.log_weights), [0.99, 0.01], rtol=1e-5)
    np.testing.assert_allclose(after.log_evidence, -3, rtol=1e-5)


@pytest.mark.parametrize("scale", [3.0, 1e12])
def test_realised_ess_equals_the_target_on_a_skewed_likelihood(scale):
    before = draws(0, 1, 500)
    _, info = smc.temper(
        before,
        smc.Path.from_prior(PRIOR, lambda x: -scale * tf.exp(2 * x)),
        schedule=smc.AdaptiveSchedule(target_ess=0.8),
        resample_threshold=0,
        num_moves=0,
    )
    log_likelihood = -scale * np.exp(2 * before.particles.numpy().astype(float))
    log_likelihood -= log_likelihood.max()
    temperatures = np.append(0, info.temperatures)
    weights = special.softmax(temperatures[:-1, None] * log_likelihood, axis=1)
    increments = np.exp(np.diff(temperatures)[:, None] * log_likelihood)
    realised = (weights * increments).sum(1) ** 2 / (weights * increments**2).sum(1)
    assert len(realised) > 2
    np.testing.assert_allclose(realised[:-1], 0.8, atol=1e-3)
    np.testing.assert_allclose(info.conditional_ess, realised, atol=1e-3)
    assert realised[-1] >= 0.8
    assert temperatures[-1] == 1


@pytest.mark.medium
def test_two_batches_in_turn_equal_one_joint_update():
    """Algorithm 3 must continue from the current particles and keep the old data in the moves."""
    data = np.random.default_rng(0).normal([1.0, 2.0], 1, (10, 2)).T.astype(np.float32)
    first, second = (
        lambda x, rows=rows: tf.reduce_sum(tfd.Normal(x[:, None], 1.0).log_prob(rows), 1)
        for rows in data
    )
    state, info = smc.sample(PRIOR, first, num_particles=4000, jit_compile=False, seed=0)
    state, later = smc.temper(state, smc.Path.from_prior(PRIOR, second, seen=first), seed=1)
    assert_normal(state, data.sum() / 21, 1 / 21, 2000)
    log_evidence = stats.multivariate_normal(np.zeros(20), np.eye(20) + 1).logpdf(data.ravel())
    error = np.sqrt(int(info.num_stages + later.num_stages) / 4000)
    assert abs(state.log_evidence - log_evidence) < 4 * error


OBSERVATIONS = np.random.default_rng(1).normal(1, 2, 1500).astype(np.float32)


def minibatched(rows=OBSERVATIONS, **options):
    return smc.Minibatched(lambda x, y: tfd.Normal(x[:, None], 2.0).log_prob(y), rows, **options)


def test_equal_particles_keep_equal_weights_under_minibatch_weights():
    """The paper draws a batch for each particle, which would spread these weights."""
    path = smc.Path.from_prior(PRIOR, minibatched(batch_size=8, exact_weights=False))
    state, info = smc.temper(
        smc.State.from_particles(tf.ones(16)), path, num_moves=0, resample_threshold=0, seed=0
    )
    assert np.ptp(state.log_weights) == 0
    assert info.num_stages == 1


def test_old_and_new_targets_share_a_minibatch():
    old, new = (minibatched(batch_size=8, exact_weights=False) for _ in range(2))
    path = smc.Path.from_prior(PRIOR, new, replaces=old)
    assert np.all(path.log_ratio_fn(tf.constant([0.0, 3.0]), tf.constant([1, 2])) == 0)


def test_weights_are_exact_by_default_and_estimates_are_scaled():
    particles = tf.constant([0.0, 3.0])
    terms = stats.norm(particles.numpy()[:, None], 2).logpdf(OBSERVATIONS)
    likelihood = minibatched(batch_size=50)
    log_ratio = smc.Path.from_prior(PRIOR, likelihood).log_ratio_fn(particles, tf.constant([1, 2]))
    np.testing.assert_allclose(log_ratio, terms.sum(1), rtol=1e-5)

    estimates = [likelihood.estimate(particles, tf.constant([0, i])) for i in range(100)]
    error = 1500 * terms.std(1) / np.sqrt(50 * 100)
    np.testing.assert_array_less(abs(np.mean(estimates, 0) - terms.sum(1)), 4 * error)


@pytest.mark.filterwarnings("ignore:supplied `TransitionKernel` is not calibrated")
def test_mcmc_alone_on_minibatches_has_the_full_data_precision():
    """Without the factor rows / batch size, the precision would be 1 + 50 / 4."""
    likelihood = minibatched(batch_size=50)
    kernel = mcmc.SymplecticEulerLangevin(
        lambda x, seed: PRIOR.log_prob(x) + likelihood.estimate(x, seed),
        step_size=0.001,
        friction=30.0,
        stochastic=True,
    )
    particles = tf.function(
        lambda: tfp.mcmc.sample_chain(
            1, tf.zeros(500), kernel=kernel, num_burnin_steps=800, trace_fn=None, seed=(0, 1)
        )[0],
        autograph=False,
    )()
    assert abs(np.var(particles) * (1 + 1500 / 4) - 1) < 4 * np.sqrt(2 / 500)


@pytest.mark.medium
def test_minibatched_sample_with_defaults():
    rows = OBSERVATIONS[:200]
    likelihood = minibatched(rows, batch_size=50)
    run = tf.function(lambda seed: smc.sample(PRIOR, likelihood, num_particles=300, seed=seed)[0])
    states = [run(tf.constant([0, i])) for i in range(12)]
    estimates = [(s.expectation(), s.stddev() ** 2, s.log_evidence) for s in states]
    log_evidence = stats.multivariate_normal(np.zeros(200), 4 * np.eye(200) + 1).logpdf(rows)
    truth = [rows.sum() / 4 / 51, 1 / 51, log_evidence]
    np.testing.assert_array_less(abs(np.mean(estimates, 0) - truth), 5 * stats.sem(estimates))
    np.testing.assert_array_less(stats.sem(estimates), [0.02, 0.002, 0.1])
