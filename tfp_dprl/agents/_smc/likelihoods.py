"""Gaussian likelihoods of TD targets."""

import math
from collections.abc import Callable

import tensorflow as tf


def _log_normalizer(noise_std: float) -> float:
    return math.log(noise_std) + 0.5 * math.log(2 * math.pi)


def mixture_log_likelihood(values: tf.Tensor, targets: tf.Tensor, noise_std: float) -> tf.Tensor:
    """Eq. 7 of the SMC-DQN paper: each transition has an equal mixture over the targets.

    Args:
      values: `[members, batch]`.
      targets: `[target networks, batch]`. No gradient flows to them.
      noise_std: Of each component.

    Returns:
      `[members, batch]`.
    """
    components = tf.stop_gradient(targets)[:, None] / noise_std
    count = tf.cast(tf.shape(targets)[0], tf.float32)

    # By hand, the gradient costs one more pass over [targets, members, batch], not six.
    @tf.custom_gradient
    def log_sum(scaled: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        squares = tf.math.squared_difference(scaled, components)
        nearest = tf.reduce_min(squares, 0)
        shares = tf.exp(0.5 * (nearest - squares))
        total = tf.reduce_sum(shares, 0)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return upstream * (tf.reduce_sum(shares * components, 0) / total - scaled)

        return tf.math.log(total / count) - 0.5 * nearest, gradient

    return log_sum(values / noise_std) - _log_normalizer(noise_std)


def own_log_likelihood(values: tf.Tensor, targets: tf.Tensor, noise_std: float) -> tf.Tensor:
    """Each member against its own target alone; both are `[members, batch]`."""
    return -0.5 * ((values - targets) / noise_std) ** 2 - _log_normalizer(noise_std)


def reward_variances(pair: tf.Tensor, reward: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """For each row, the variance of the rewards of all rows with the same `pair` number.

    One imagined deviation, as large as the pair's mean, joins those that were seen. So a
    reward seen once may be all noise, whatever its size, and one that recurs is believed.
    """
    keys, index = tf.unique(pair)

    def total(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_sum(values, index, tf.size(keys)), index)

    visits = tf.maximum(total(counts), 1.0)
    mean = total(counts * reward) / visits
    return (total(counts * (reward - mean) ** 2) + mean**2) / visits
