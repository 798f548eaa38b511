"""A feature that is constant up to rounding is constant, and a count of zero is no row."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import bnn, distributions
from tfp_dprl.values import inputs

RNG = np.random.default_rng(0)
MODES = pytest.mark.parametrize(
    "run", [lambda f: f, tf.function(jit_compile=True, autograph=False)]
)


def nearly(value, dtype, rows=200):
    exact = np.full(rows, value, dtype)
    return np.where(RNG.random(rows) < 0.3, np.nextafter(exact, np.inf, dtype=dtype), exact), exact


@MODES
def test_an_agents_constant_input(run):
    signal, vectors = RNG.normal(size=200).astype(np.float32), []
    for column in nearly(0.3, np.float32):
        scale, x = inputs.InputScale(tf.TensorSpec([2])), tf.constant(np.c_[signal, column])
        scale.fit(x, tf.roll(x, 1, 0))
        vectors.append(run(scale.__call__)(x))
    np.testing.assert_allclose(*vectors, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fits_constant_column(dtype):
    signal = RNG.normal(size=200)
    options = {"network": [], "num_members": 2, "num_steps": 20, "seed": 0}
    tables = [np.c_[signal, column] for column in nearly(0.3, dtype)]
    np.testing.assert_allclose(
        *(bnn.fit_dp(x, signal, **options).functions(x) for x in tables), atol=1e-4
    )


@pytest.mark.medium
@MODES
@pytest.mark.parametrize("concentration", [None, 0.0, 2.0])
def test_a_count_of_zero(run, concentration):
    def summaries(last):
        data, counts = tf.stack([1.0, 3.0, last]), [2.0, 1.0, 0.0]
        if concentration is None:
            process = distributions.BayesianBootstrap(data, counts=counts)
        else:
            prior = distributions.DirichletProcess(
                concentration, tfp.distributions.Uniform(1.0, 3.0)
            )
            process = prior.posterior(data, counts=counts)
        draws, predictive = process.sample(50, seed=(0, 0)), process.predictive()
        moments = [f() for each in (draws, predictive) for f in (each.mean, each.stddev)]
        return [*moments, draws.quantile(1.0), draws.quantile(0.0), draws.cdf(2.0)]

    tame, *others = (run(summaries)(tf.constant(last)) for last in (2.0, 1e30, -1e30))
    for wild in others:
        for first, second in zip(tame, wild, strict=True):
            np.testing.assert_allclose(first, second, atol=1e-5, equal_nan=False)
