"""Statistical tests of the hashed normals. Bounds are 4.5 standard errors or p > 1e-4."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_dprl.mcmc import _noise

SIZE = 2**19
_normals = tf.function(_noise.normal_like, jit_compile=True)


def normals(seed, size=SIZE):
    return _normals(tf.zeros(size), tf.constant(seed)).numpy().astype(float)


def assert_independent(first, second):
    cells = [np.floor(16 * stats.norm.cdf(x)).astype(int) for x in (first, second)]
    assert stats.chisquare(np.bincount(16 * cells[0] + cells[1], minlength=256)).pvalue > 1e-4
    assert abs(np.mean(first * second)) < 4.5 / np.sqrt(len(first))


def test_quantiles_match_scipy_from_end_to_end():
    levels = np.r_[:1000, 1000 : 2**23 : 37, 2**23 - 1000 : 2**23]
    quantile = tf.function(_noise.normal_from_bits, jit_compile=True)
    values = quantile((levels << 9).astype(np.uint32))
    np.testing.assert_allclose(values, stats.norm.ppf((levels + 0.5) / 2**23), atol=3e-5)


@pytest.mark.parametrize("seed", [(0, 0), (0, 1), (-(2**31), 2**31 - 1)])
def test_a_stream_is_standard_normal(seed):
    values = normals(seed)
    assert stats.kstest(values, "norm").pvalue > 1e-4
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(values**power) - moment) < 4.5 * np.sqrt(variance / SIZE)
    assert stats.binomtest(np.sum(abs(values) > 3.5), SIZE, 2 * stats.norm.sf(3.5)).pvalue > 1e-4


@pytest.mark.parametrize("lag", [1, 2, 256, 30_000, 2**16])
def test_coordinates_are_independent(lag):
    values = normals((3, 4))
    assert_independent(values[lag:], values[:-lag])


@pytest.mark.parametrize("other", [(0, 1), (1, 0), (1, 1), (-(2**31), 0)])
def test_neighbouring_seeds_are_independent_at_every_shift(other):
    first, second = normals((0, 0)), normals(other)
    assert_independent(first, second)
    products = np.fft.irfft(np.fft.rfft(first) * np.fft.rfft(second).conj()) / np.sqrt(SIZE)
    assert 2 * stats.norm.sf(abs(products).max()) * SIZE > 1e-4


@pytest.mark.medium
def test_one_coordinate_is_normal_and_independent_across_seeds():
    values = np.array([normals((0, step), size=1)[0] for step in range(4000)])
    assert stats.kstest(values, "norm").pvalue > 1e-4
    assert_independent(values[1:], values[:-1])
