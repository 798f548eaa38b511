import numpy as np
import tensorflow as tf

from tfp_dprl.smc import weights


def test_effective_sample_sizes_are_their_definitions():
    rng = np.random.default_rng(0)
    shares, increments = rng.dirichlet(np.ones(7)), rng.random([3, 7])
    np.testing.assert_allclose(weights.ess(tf.math.log(shares)), 1 / (7 * shares @ shares))
    found = weights.conditional_ess(tf.math.log(shares), tf.math.log(increments))
    np.testing.assert_allclose(found, (increments @ shares) ** 2 / (increments**2 @ shares))
