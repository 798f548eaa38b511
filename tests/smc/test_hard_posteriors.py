"""A default run is right within its own error, or says that it may not be."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from benchmarks.inference import smc_checks
from tests.smc import models
from tfp_dprl import smc

tfd = tfp.distributions


@pytest.mark.medium
@pytest.mark.parametrize(
    "model",
    [
        models.sparse_dirichlet,
        *(
            pytest.param(model, marks=pytest.mark.slow)
            for model in (models.sticks, models.tight_regression, models.two_modes)
        ),
    ],
)
def test_it_is_right(model):
    prior, log_likelihood, truth = model()
    state, info = smc.sample(prior, log_likelihood, num_runs=2, seed=0)
    info.check()
    assert abs(state.log_evidence - truth.pop("log_evidence")) < 4 * info.log_evidence_error < 0.6
    table = smc.summary(state, info)
    for name, value in truth.items():
        assert abs(table["mean"][name] - value) < 4 * table["sd"][name] / np.sqrt(500)


@pytest.mark.medium
def test_particles_jump_between_modes_and_raise_no_alarm():
    prior, log_likelihood, truth = smc_checks.three_means()
    state, info = smc.sample(prior, log_likelihood, num_particles=1001, seed=0)
    assert info.ok and np.sum(info.num_moves) < 100 and np.min(info.jumped) > 0.5
    assert abs(state.log_evidence - truth["log_evidence"]) < 4 * info.log_evidence_error
    _, counts = np.unique(np.argsort(state.particles, 1), axis=0, return_counts=True)
    np.testing.assert_allclose(counts / 1001, [1 / 6] * 6, atol=4 * np.sqrt(5 / 36 / 500))


@pytest.mark.slow
def test_a_funnel_is_flagged():
    with pytest.warns(RuntimeWarning, match="non-centred"):
        state, info = smc.sample(*models.funnel()[:2], seed=0)
    assert info.stuck and not info.ok
    assert abs(state.expectation()[0]) < 0.6  # A fifth of its standard deviation.
    with pytest.raises(smc.TemperingError, match="non-centred"):
        info.check()


@pytest.mark.medium
@pytest.mark.parametrize(
    ("options", "doubt", "message"),
    [
        ({"make_kernel_fn": smc.random_walk(), "max_moves": 2}, "unmixed", "Raise max_moves"),
        ({"schedule": smc.FixedSchedule([1]), "num_moves": 0}, "collapsed", "more stages"),
    ],
)
def test_a_doubt_warns_and_keeps_the_result(options, doubt, message):
    with pytest.warns(RuntimeWarning, match=message):
        state, info = smc.sample(*models.normal_means()[:2], jit_compile=False, seed=0, **options)
    assert getattr(info, doubt) and not info.ok
    assert np.isfinite(state.log_evidence) and np.max(info.num_moves) <= 2


def test_runs_in_different_modes_disagree():
    def needles(x):
        return -0.5 * ((abs(x) - 1) / 1e-3) ** 2

    with pytest.warns(RuntimeWarning, match="runs disagree"):
        _, info = smc.sample(
            tfd.Normal(0.0, 1.0),
            needles,
            num_particles=50,
            num_runs=6,
            num_moves=0,
            diagnose=False,
            jit_compile=False,
            seed=0,
        )
    assert info.r_hat > 2 and not info.ok


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [models.normal_means, models.poisson_rates, models.mean_and_variance]
)
def test_easy_models_are_not_flagged_and_their_errors_are_true(model):
    prior, log_likelihood, truth = model()
    run = tf.function(
        lambda seed: smc.sample(prior, log_likelihood, num_runs=2, seed=seed), autograph=False
    )
    results = [run(tf.constant([0, seed])) for seed in range(20)]
    scores = [(s.log_evidence - truth["log_evidence"]) / i.log_evidence_error for s, i in results]
    assert sum(not info.ok for _, info in results) <= 1
    assert np.sum(np.abs(scores) < 2) >= 17
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.5
