import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from tfp_dprl.agents._smc.likelihoods import mixture_log_likelihood, own_log_likelihood


@pytest.mark.parametrize("jit", [False, True])
def test_the_mixture_is_per_transition(jit):
    function = tf.function(mixture_log_likelihood, jit_compile=jit, autograph=False)
    terms = function(tf.zeros([1, 2]), tf.constant([[0.0, 2.0], [2.0, 0.0]]), 1.0)
    np.testing.assert_allclose(terms, [[-1.4852, -1.4852]], atol=1e-4)
    assert np.sum(terms) == pytest.approx(-2.970, abs=1e-3)


def test_values_and_gradients_match_scipy_far_into_the_tails():
    rng = np.random.default_rng(0)
    values, targets = rng.normal(size=(3, 5)) * [0.1, 0.3, 1, 3, 30], rng.normal(size=(3, 5))

    def expected(x):
        return scipy.special.logsumexp(scipy.stats.norm.logpdf(targets[:, None], x, 0.3), 0, 1 / 3)

    x, y = tf.constant(values, tf.float32), tf.constant(targets, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        found = mixture_log_likelihood(x, y, 0.3)
    np.testing.assert_allclose(found, expected(values), rtol=1e-4)
    slope = (expected(values + 1e-5) - expected(values - 1e-5)) / 2e-5
    np.testing.assert_allclose(tape.gradient(found, x), slope, rtol=1e-3, atol=1e-4)
    own = scipy.stats.norm.logpdf(targets, values, 0.3)
    np.testing.assert_allclose(own_log_likelihood(x, y, 0.3), own, rtol=1e-4)
