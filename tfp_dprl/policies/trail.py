"""Episodic counts: what an episode has tried since the agent last learnt."""

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.learning.counts import Reading


def repeated_share(trail: tf.Tensor, reading: Reading) -> tf.Tensor:
    """How much of each pair's count is in the trail and not yet learnt, `[batch, actions]`.

    Two pairs are the same if the counts' probes give them nearly the same errors. That holds for
    any kind of observation, and ends by itself once the agent has counted the step.

    Args:
      trail: `[batch, parts, steps, probes]`, the errors at the choices taken.
    """
    _, parts, _, probes = trail.shape
    count = reading.errors.shape[1]
    errors = tf.reshape(reading.errors, [-1, parts, count // parts, 1, probes])
    distances = tf.reduce_sum(tf.square(errors - trail[:, :, None]), -1)
    is_same = distances < constants.SAME_PAIR * tf.reduce_sum(tf.square(errors), -1)
    repeats = tf.reshape(tf.reduce_sum(tf.cast(is_same, tf.float32), -1), [-1, count])
    return 1 - 1 / (1 + repeats * reading.leverage)


def extended(trail: tf.Tensor, reading: Reading, places: tf.Tensor) -> tf.Tensor:
    """The trail after a step that took these `[batch, parts]` choices."""
    taken = tf.gather(reading.errors, places, batch_dims=1)
    return tf.concat([trail[:, :, 1:], taken[:, :, None]], 2)
