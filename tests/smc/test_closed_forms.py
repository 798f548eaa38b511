"""Moments and evidence against closed forms, for each model, resampling rule and kernel."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats

from tfp_dprl import smc

tfd = tfp.distributions

NUM_RUNS = 16
# With 15 degrees of freedom, one honest comparison in 6,000 is further out.
STANDARD_ERRORS = 5


class Model(NamedTuple):
    prior: tfd.Distribution
    log_likelihood_fn: Callable
    statistics_fn: Callable
    expectations: np.ndarray
    log_evidence: float


def gaussian():
    """Prior N(0, 1) and one observation 2 with noise 0.3."""
    variance = 1 / (1 + 0.3**-2)
    mean = variance * 2 / 0.3**2
    return Model(
        tfd.Normal(0.0, 1.0),
        lambda x: tfd.Normal(x, 0.3).log_prob(2.0),
        lambda x: tf.stack([x, (x - mean) ** 2], 1),
        np.array([mean, variance]),
        stats.norm(0, np.hypot(1, 0.3)).logpdf(2),
    )


def gamma_poisson():
    """Counts so low that the posterior presses on its boundary, where the Jacobian matters."""
    counts = np.array([0, 1, 0, 0, 2, 0, 0, 1], np.float32)
    shape, rate = 2 + counts.sum(), 0.5 + len(counts)
    log_evidence = 2 * np.log(0.5) + special.gammaln(shape) - shape * np.log(rate)
    return Model(
        tfd.Gamma(2.0, 0.5),
        lambda x: tf.reduce_sum(tfd.Poisson(x[:, None]).log_prob(counts), 1),
        lambda x: tf.stack([x, (x - shape / rate) ** 2], 1),
        np.array([shape / rate, shape / rate**2]),
        log_evidence - special.gammaln(counts + 1).sum(),
    )


def linear_regression():
    """Three weights with correlated features."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(20, 3)) + 1.5 * rng.normal(size=(20, 1))).astype(np.float32)
    y = (x @ [1.0, -0.5, 0.3] + rng.normal(size=20)).astype(np.float32)
    covariance = np.linalg.inv(np.eye(3) + x.T @ x)
    mean = (covariance @ x.T @ y).astype(np.float32)
    return Model(
        tfd.Normal(tf.zeros(3), 1.0),
        lambda w: tf.reduce_sum(tfd.Normal(tf.matmul(w, x.T), 1.0).log_prob(y), 1),
        lambda w: tf.concat([w, (w - mean) * (w - mean)[:, :1]], 1),
        np.concatenate([mean, covariance[0]]),
        stats.multivariate_normal(np.zeros(20), np.eye(20) + x @ x.T).logpdf(y),
    )


def mixture():
    """Modes 16 standard deviations apart with weights 0.2 and 0.8; no kernel can cross."""
    modes = tfd.MixtureSameFamily(tfd.Categorical(probs=[0.2, 0.8]), tfd.Normal([-4.0, 4.0], 0.5))
    variance = 1 / (4.0**-2 + 0.5**-2)
    centre = variance * 4 / 0.5**2
    return Model(
        tfd.Normal(0.0, 4.0),
        modes.log_prob,
        lambda x: tf.stack([tf.cast(x > 0, x.dtype), abs(x), (abs(x) - centre) ** 2], 1),
        np.array([0.8, centre, variance]),
        stats.norm(0, np.hypot(4, 0.5)).logpdf(4),
    )


MODELS = {model.__name__: model for model in (gaussian, gamma_poisson, linear_regression, mixture)}
RULES = {
    "always": {"resample_threshold": 1.0},
    "threshold": {"resample_threshold": 0.5},
    "never": {"resample_threshold": 0.0},
    "waste_free": {"waste_free": True},
}
KERNELS = {
    "hmc": (smc.hmc(), 4),
    "nuts": (smc.nuts(max_tree_depth=3), 4),
    "mala": (smc.mala(), 9),
    "random_walk": (smc.random_walk(), 19),
    # Without a Metropolis test, only a step this small has a bias below the tolerance.
    "langevin": (smc.langevin(step_size=0.015, friction=4.0), 39),
}
# Each model meets each kernel and each rule, and each kernel meets each rule.
CASES = [
    (model, list(RULES)[(i + j) % len(RULES)], kernel)
    for (i, model), (j, kernel) in itertools.product(enumerate(MODELS), enumerate(KERNELS))
]
# Every model, rule and kernel appears at least once without the slow mark.
QUICK = {
    ("gaussian", "threshold", "nuts"),
    ("gaussian", "always", "langevin"),
    ("gamma_poisson", "waste_free", "mala"),
    ("linear_regression", "never", "hmc"),
    ("mixture", "never", "random_walk"),
}


def check_against_closed_form(model, num_particles=2000, **options):
    @tf.function(autograph=False)
    def run(seed):
        state, info = smc.sample(
            model.prior, model.log_likelihood_fn, num_particles=num_particles, seed=seed, **options
        )
        estimates = tf.concat([state.expectation(model.statistics_fn), [state.log_evidence]], 0)
        return estimates, info.num_stages

    estimates, stages = zip(*(run(tf.constant([1, i])) for i in range(NUM_RUNS)), strict=True)
    truth = np.append(model.expectations, model.log_evidence)
    error = stats.sem(estimates)
    assert np.min(stages) > 1, "with one stage the evidence would not depend on the moves"
    np.testing.assert_array_less(error, 0.04, "too noisy for the comparison to mean anything")
    np.testing.assert_array_less(abs(np.mean(estimates, 0) - truth), STANDARD_ERRORS * error)


@pytest.mark.parametrize(
    ("model", "rule", "kernel"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
def test_moments_and_evidence(model, rule, kernel):
    make_kernel_fn, num_moves = KERNELS[kernel]
    if (rule, kernel) == ("never", "langevin"):
        num_moves = 159  # Without resampling, these small steps alone must keep up with the target.
    check_against_closed_form(
        MODELS[model](),
        make_kernel_fn=make_kernel_fn,
        num_moves=num_moves,
        schedule=smc.AdaptiveSchedule(target_ess=0.7),
        jit_compile=False,
        **RULES[rule],
    )


@pytest.mark.medium
def test_defaults():
    check_against_closed_form(linear_regression())


@pytest.mark.medium
def test_whole_loop_under_xla():
    check_against_closed_form(linear_regression(), jit_compile=True, resample_threshold=0.4)


@pytest.mark.medium
def test_tuning_a_kernel_whose_results_depend_on_its_step_size():
    """With a drift left over from the step size before, the evidence is 6 errors off."""
    check_against_closed_form(
        gamma_poisson(),
        make_kernel_fn=smc.tuned(
            lambda fn, step: tfp.mcmc.MetropolisAdjustedLangevinAlgorithm(fn, step**2),
            target_acceptance=0.57,
        ),
        num_moves=9,
        schedule=smc.AdaptiveSchedule(target_ess=0.7),
        resample_threshold=0.5,
        jit_compile=False,
    )


@pytest.mark.medium
@pytest.mark.parametrize("name", ["stratified", "independent"])
def test_stock_kernel_and_other_resamplers(name):
    check_against_closed_form(
        gaussian(),
        make_kernel_fn=lambda fn, stage: tfp.mcmc.HamiltonianMonteCarlo(fn, 0.5 * stage.stddev, 3),
        resample_fn=getattr(tfp.experimental.mcmc, f"resample_{name}"),
        jit_compile=False,
    )


@pytest.mark.slow
def test_tuning_does_not_bias_the_evidence_in_25_dimensions():
    """Tuning each particle's kernel on a covariance that includes it is 0.4 too low here."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 25)) * 1.5
    y = x @ rng.normal(size=25) + rng.normal(size=50)
    mean = np.linalg.solve(np.eye(25) + x.T @ x, x.T @ y)
    constant = -25 * np.log(2 * np.pi)
    model = Model(
        tfd.Sample(tfd.Normal(0.0, 1.0), 25),
        lambda w: constant - 0.5 * tf.reduce_sum((w @ x.T.astype("f") - y.astype("f")) ** 2, 1),
        lambda w: w[:, :2],
        mean[:2],
        stats.multivariate_normal(np.zeros(50), np.eye(50) + x @ x.T).logpdf(y),
    )
    check_against_closed_form(
        model,
        num_particles=1500,
        make_kernel_fn=smc.hmc(num_leapfrog_steps=3),
        jit_compile=False,
    )
