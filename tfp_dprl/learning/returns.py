"""How widely rewards and returns vary. Adding a constant to every reward changes none of it."""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants

_FEW = 8  # One sighting is asked for among so many values, and one more among twice as many.
_KEPT = 32  # Distinct values; spare ones stand in as the counts of a replay sample fade.
_FORGOTTEN = 1e-4  # A value whose count has faded below this gives up its place.
_LONGEST_HORIZON = 1e4  # Where nothing discounts or terminates.


class Extreme(tf.Module):
    """The third largest of the values seen. While they are few, the largest or second."""

    def __init__(self) -> None:
        super().__init__()
        self.values = tf.Variable(tf.fill([_KEPT], -math.inf), trainable=False)
        self.counts = tf.Variable(tf.zeros([_KEPT]), trainable=False)

    def add(self, values: tf.Tensor, counts: tf.Tensor, keep: Any, total: tf.Tensor) -> tf.Tensor:
        """Sees each value `counts` times, after multiplying the earlier counts by `keep`.

        Returns the extreme, given the `total` of all counts.
        """
        counts = tf.concat([keep * self.counts, counts], 0)
        values = tf.where(counts > _FORGOTTEN, tf.concat([self.values, values], 0), -math.inf)
        distinct, index = tf.unique(values)
        sums = tf.math.unsorted_segment_sum(counts, index, tf.size(distinct) + _KEPT)
        top, where = tf.math.top_k(tf.concat([distinct, [-math.inf] * _KEPT], 0), _KEPT)
        self.values.assign(top)
        counts = self.counts.assign(tf.gather(sums, where))
        needed = tf.minimum(float(constants.SIGHTINGS), 1 + total // _FEW) - 0.5
        return tf.reduce_max(tf.where(tf.cumsum(counts) >= needed, top, -math.inf))


class ReturnScale(tf.Module):
    """Follows the horizon, the range of the rewards that are believed, and their deviation.

    Attributes:
      horizon: For how many steps a reward counts, given gamma and how often episodes terminate.
      believed: The least and the largest reward that have been reached a few times.
      moments: The rewards' mean and deviation.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.lowest, self.highest = Extreme(), Extreme()
        self.sums = tf.Variable([0.0, 0.0], dtype=tf.float64, trainable=False)
        self.horizon = tf.Variable(1.0, trainable=False)
        self.believed, self.moments = (tf.Variable([0.0, 0.0], trainable=False) for _ in range(2))

    @property
    def depth(self) -> tf.Tensor:
        """The share of a value that lies beyond the next reward: 0 in a bandit, and near 1."""
        return 1 - 1 / self.horizon

    def value(self) -> tf.Tensor:
        """By how much two returns may differ."""
        return self.horizon * self.moments[1]

    def observe(
        self, reward: tf.Tensor, discount: tf.Tensor, counts: tf.Tensor, keep: Any = 1.0
    ) -> None:
        """Takes note of steps, each `counts` times, after multiplying earlier counts by `keep`."""
        added = tf.reduce_sum([counts, counts * (1 - self.gamma * discount)], 1)
        sums = self.sums.assign(tf.cast(keep, tf.float64) * self.sums + tf.cast(added, tf.float64))
        total, lost = tf.unstack(tf.cast(sums, tf.float32))
        self.horizon.assign(tf.clip_by_value(total / (lost + 1e-30), 1.0, _LONGEST_HORIZON))
        low = -self.lowest.add(-reward, counts, keep, total)
        self.believed.assign([low, self.highest.add(reward, counts, keep, total)])

    def limited(self, reward: tf.Tensor, leverage: Any, spread: Any = 0.0) -> tf.Tensor:
        """Cuts rewards that are far beyond all that are believed.

        Where little else is known, such a reward keeps enough, beside the values' `spread`, to draw
        the agent back until it is believed. Where much is, it is more likely a wild value. Among
        equal rewards, nothing tells how far is far.
        """
        low, high = tf.unstack(self.believed)
        a_return = self.horizon * (high - low) + spread
        slack = high - low + constants.REWARD_LIMIT * leverage**2 * a_return
        cut = tf.maximum(tf.minimum(reward, high + slack), low - slack)
        return tf.where(high > low, cut, reward)

    def follow(self, reward: tf.Tensor, weight: tf.Tensor, rate: tf.Tensor) -> None:
        """Moves `moments` this share of the way to those of a weighted sample."""
        mean, deviation = tf.unstack(self.moments)
        self.moments.assign(moved_moments(mean, deviation, reward, weight, rate))


def moved_moments(
    mean: tf.Tensor, deviation: tf.Tensor, values: tf.Tensor, weight: tf.Tensor, rate: tf.Tensor
) -> list[tf.Tensor]:
    """A running mean and deviation after one more sample. Squares need float64's range."""
    mean, deviation, values, weight, rate = (
        tf.cast(x, tf.float64) for x in (mean, deviation, values, weight, rate)
    )
    shares = tf.math.divide_no_nan(weight, tf.reduce_sum(weight + tf.zeros_like(values)))
    mean += rate * tf.reduce_sum(shares * (values - mean))
    variance = (1 - rate) * deviation**2 + rate * tf.reduce_sum(shares * (values - mean) ** 2)
    return [tf.cast(x, tf.float32) for x in (mean, tf.sqrt(variance))]
