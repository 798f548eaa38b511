"""When to resample, and which particles survive."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl.smc import state, weights


def resample(
    particles: Any,
    log_weights: tf.Tensor,
    count: int,
    *,
    threshold: float,
    resample_fn: Callable[..., tf.Tensor],
    seed: tf.Tensor,
) -> tuple[Any, tf.Tensor, tf.Tensor]:
    """Draws `count` ancestors if the ESS is below `threshold` (1 is always and 0 never).

    Returns:
      Particles, the log weights of the whole cloud, and whether it was resampled.
    """

    def draw() -> tuple[Any, tf.Tensor, tf.Tensor]:
        indices = tf.ensure_shape(resample_fn(log_weights, count, (), seed=seed), [count])
        # Rounding lets TFP's resamplers pick the last particle even when it has no weight.
        dead = tf.gather(log_weights, indices) == float("-inf")
        indices = tf.where(dead, tf.argmax(log_weights, output_type=indices.dtype), indices)
        return (
            state.gather(particles, indices),
            weights.uniform_like(log_weights),
            tf.constant(True),
        )

    def keep() -> tuple[Any, tf.Tensor, tf.Tensor]:
        return particles, log_weights, tf.constant(False)

    if threshold in (0, 1):
        return draw() if threshold else keep()
    return tf.cond(weights.ess(log_weights) < threshold, draw, keep)


def replace_dead(particles: Any, log_weights: tf.Tensor) -> Any:
    """Overwrites each particle of zero weight with the heaviest, so that no NaN reaches a move."""
    dead = log_weights == float("-inf")

    def replace() -> Any:
        heaviest = tf.argmax(log_weights, output_type=tf.int32)
        return state.gather(particles, tf.where(dead, heaviest, tf.range(dead.shape[0])))

    return tf.cond(tf.reduce_any(dead), replace, lambda: particles)
