"""A function known at 0, 1, 2, ..., and between those the parabola through the nearest three."""

import tensorflow as tf


def shares(position: tf.Tensor, points: int) -> tf.Tensor:
    """What each point counts for in the value at `position`, along a new last axis."""
    centre, (below, here, above) = _neighbours(position, points)
    x = (position - centre)[..., None]
    return x * (x - 1) / 2 * below + (1 - x * x) * here + x * (x + 1) / 2 * above


def peak(values: tf.Tensor, best: tf.Tensor) -> tf.Tensor:
    """The position of the highest value, given the `best` point along the last axis."""
    points, best = values.shape[-1], tf.cast(best, tf.float32)
    centre, (below, here, above) = _neighbours(best, points)
    drops = tf.reduce_sum(values * here, -1, keepdims=True) - values
    left, right = (tf.reduce_sum(drops * side, -1) for side in (below, above))
    is_curved = left + right > 0
    vertex = centre + (left - right) / tf.where(is_curved, 2 * (left + right), 1.0)
    return tf.clip_by_value(tf.where(is_curved, vertex, best), 0, points - 1)


def _neighbours(position: tf.Tensor, points: int) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """The middle one of the three nearest points, and each of them one-hot."""
    centre = tf.clip_by_value(tf.floor(position + 0.5), 1, points - 2)
    offsets = tf.range(points, dtype=tf.float32) - centre[..., None]
    return centre, [tf.cast(offsets == side, tf.float32) for side in (-1, 0, 1)]
