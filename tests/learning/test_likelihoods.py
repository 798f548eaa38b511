import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_dprl.learning import likelihoods


def test_the_mixture_is_per_transition():
    terms = likelihoods.mixture(tf.zeros([1, 2]), tf.constant([[0.0, 2.0], [2.0, 0.0]]), 1.0)
    np.testing.assert_allclose(terms + scipy.stats.norm.logpdf(0), [[-1.4852] * 2], atol=1e-4)


def test_both_match_scipy_far_into_the_tails_with_a_shared_batch_or_one_each():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(3, 5)) * [0.1, 0.3, 1, 3, 30])
    for targets in (np.float32(rng.normal(size=shape)) for shape in [(3, 5), (3, 3, 5)]):
        terms = scipy.stats.norm.logpdf(targets.reshape(3, -1, 5), values, 0.3)
        terms -= scipy.stats.norm.logpdf(0, 0, 0.3)
        arguments = tf.constant(values), tf.constant(targets), 0.3
        mixture = scipy.special.logsumexp(terms, 0, 1 / 3)
        np.testing.assert_allclose(likelihoods.mixture(*arguments), mixture, rtol=1e-4)
        np.testing.assert_allclose(likelihoods.own(*arguments), terms[range(3), range(3)], 1e-4)


def test_the_tails_and_their_slopes_are_hubers():
    errors = tf.constant([[-100.0, -1.0, 0.5, 3.0]])
    with tf.GradientTape() as tape:
        tape.watch(errors)
        terms = likelihoods.own(errors, tf.zeros([1, 4]), 1.0, reach=2.0)
    np.testing.assert_allclose(terms, -scipy.special.huber(2.0, errors))
    np.testing.assert_allclose(tape.gradient(terms, errors), [[2, 1, -0.5, -2]])
