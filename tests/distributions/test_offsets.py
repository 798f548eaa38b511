"""A large offset changes a mean and nothing else."""

import numpy as np
import pytest
import tensorflow_probability as tfp

from tfp_dprl import distributions

STEPS = np.arange(100)
TIMES = 1_700_000_000 + STEPS


@pytest.mark.parametrize(
    ("data", "counts"),
    [
        (TIMES, None),
        (TIMES.tolist(), None),
        ((TIMES + 0.5).tolist(), None),
        (TIMES.astype(float), np.ones(100, np.float32)),
        (np.float32(4e6 + STEPS), None),
    ],
)
def test_the_bootstraps_mean_has_its_spread(data, counts):
    draws = distributions.BayesianBootstrap(data, counts=counts).sample(2000, seed=(0, 0))
    assert np.std(np.float64(draws.mean())) == pytest.approx(STEPS.std() / 101**0.5, rel=0.06)
    assert np.mean(draws.stddev()) == pytest.approx(STEPS.std(), rel=0.02)


def test_a_float32_base_says_that_it_blurs_them():
    with pytest.warns(RuntimeWarning, match="float64"):
        distributions.DirichletProcess(1.0, tfp.distributions.Normal(1.7e9, 100.0)).posterior(TIMES)
