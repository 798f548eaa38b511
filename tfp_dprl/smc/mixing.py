"""How much the particles still remember of where a stage's moves began."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

_FORGOTTEN = 0.1  # A correlation, to which the error of measuring it is added.
_ROWS_FOR_SCALE = 101
# Within separated modes, the distance from the start stops growing. Under slow mixing it would
# grow by half or more while the moves double.
_LEVEL_GROWTH = 1.12
_FIRST_LEVEL_CHECK = 16
_DIVERGENT = -1000.0  # A log acceptance ratio, as in Stan.


class Memory(NamedTuple):
    """After some moves.

    Attributes:
      correlation: The largest among the features that have not levelled off.
      earlier: Each feature's distance from its start, at the last power of two of moves.
      levelled: The features whose distance had then stopped growing.
      divergences: For each particle, how many of its proposals diverged.
    """

    correlation: tf.Tensor
    earlier: tf.Tensor
    levelled: tf.Tensor
    divergences: tf.Tensor


class Gauge:
    """Compares each coordinate, and the log density if a kernel keeps it, with its first value.

    Each is squashed, so that no outlier decides. Its square is a feature too, since a kernel may
    swing a particle from side to side and never change how far out it is.
    """

    def __init__(self, chain: Any, log_prob: tf.Tensor | None, dtype: tf.DType) -> None:
        self._dtype = dtype
        start = self._matrix(chain, log_prob)
        count, size = start.shape
        some = start[:: max(count // _ROWS_FOR_SCALE, 1)]
        self._centre = _median(some)
        spread = _median(abs(some - self._centre))
        self._scale = tf.where(spread > 0, 3 * spread, 1)
        self._features = self._squashed(start)
        self._variance = tf.math.reduce_variance(self._features, 0)
        self.error = math.sqrt(2 * math.log(2 * size) / count)  # Of the largest correlation.
        self.tolerance = _FORGOTTEN + self.error

    def start(self) -> Memory:
        count, size = self._features.shape
        zeros = tf.zeros([size], self._dtype)
        return Memory(zeros[0] + 1, zeros, zeros > 0, tf.zeros([count], self._dtype))

    def update(
        self, memory: Memory, moves: tf.Tensor, chain: Any, log_prob: Any, log_accept_ratio: Any
    ) -> Memory:
        """After one more move. The last two arguments are None if the kernel keeps none."""
        features = self._squashed(self._matrix(chain, log_prob))
        total = self._variance + tf.math.reduce_variance(features, 0)
        distance = tf.reduce_mean(tf.math.squared_difference(features, self._features), 0) / total
        distance = tf.where(total > 0, distance, 1)  # A constant has nothing to forget.
        has_doubled = tf.bitwise.bitwise_and(moves, moves - 1) == 0
        is_level = (distance < _LEVEL_GROWTH * memory.earlier) & (moves >= _FIRST_LEVEL_CHECK)
        levelled = tf.where(has_doubled, is_level, memory.levelled)
        divergences = memory.divergences
        if log_accept_ratio is not None:
            is_finite = tf.math.is_finite(log_accept_ratio)  # Or it merely left the support.
            divergences += tf.cast(is_finite & (log_accept_ratio < _DIVERGENT), self._dtype)
        return Memory(
            tf.reduce_max(tf.where(levelled | (distance > 1), tf.zeros_like(total), 1 - distance)),
            tf.where(has_doubled, distance, memory.earlier),
            levelled,
            divergences,
        )

    def _matrix(self, chain: Any, log_prob: tf.Tensor | None) -> tf.Tensor:
        parts = tf.nest.flatten(chain) + ([] if log_prob is None else [log_prob])
        return tf.concat([tf.cast(tf.reshape(x, [x.shape[0], -1]), self._dtype) for x in parts], 1)

    def _squashed(self, matrix: tf.Tensor) -> tf.Tensor:
        values = tf.tanh((matrix - self._centre) / self._scale)
        return tf.concat([values, tf.square(values)], 1)


def _median(rows: tf.Tensor) -> tf.Tensor:
    return tf.math.top_k(tf.transpose(rows), rows.shape[0] // 2 + 1).values[:, -1]
