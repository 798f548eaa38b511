import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_dprl.replay.sampling import Sampler, stratified
from tfp_dprl.rl import Transition, TransitionStore

SEED = tf.constant([0, 1])


def equal(ids):
    return tf.ones_like(ids, tf.float32)


def store_of(priorities):
    store, count = TransitionStore(tf.TensorSpec([])), len(priorities)
    zeros = tf.zeros([count])
    ids = store.add(Transition(zeros, tf.cast(zeros, tf.int32), zeros, zeros, zeros))
    store.priority.scatter(ids, np.float32(priorities))
    return store


def test_rows_come_by_priority_and_importance_weights_undo_it():
    sampler = Sampler(store_of([1, 0.1, 0.1, 0]), 0.5, equal)
    ids = sampler.draw([4000], SEED).numpy().ravel()
    expected = 4000 * (0.5 / 4 + 0.5 * np.array([1, 0.1, 0.1, 0]) / 1.2)
    np.testing.assert_allclose(np.bincount(ids), expected, atol=2)  # It is stratified.
    np.testing.assert_allclose(expected * sampler.importance(tf.range(4)).numpy(), 1000, rtol=1e-5)


def test_a_share_of_each_minibatch_is_new():
    ids = Sampler(store_of(np.ones(1000)), 0.5, equal).with_new(
        [500, 8], 0.25, tf.constant(100), SEED
    )
    assert (np.min(ids[:, 6:]), np.max(ids[:, 6:])) == (900, 999) and np.min(ids[:, :6]) < 10


def test_a_cover_is_every_row_or_has_their_sums():
    sampler = Sampler(store_of(np.arange(1, 11)), 0.5, equal)
    np.testing.assert_array_equal(sampler.cover(10, SEED), [np.arange(10), np.ones(10)])
    covers = [sampler.cover(4, SEED + i) for i in range(300)]
    sums = [np.dot(np.square(ids), counts) for ids, counts in covers]
    assert abs(np.mean(sums) - 285) < 4 * scipy.stats.sem(sums)


def test_stratified_sums_are_unbiased():
    def estimate(seed):
        ids, factors = stratified(tf.constant(10), 3, tf.stack([seed, 0]))
        return tf.reduce_sum(factors * tf.cast(ids, tf.float32) ** 2)

    sums = tf.function(lambda: tf.map_fn(estimate, tf.range(2000), tf.float32), autograph=False)()
    assert abs(np.mean(sums) - 285) < 4 * scipy.stats.sem(sums)
