"""Gradients of a target that follows `tfp.mcmc`'s calling convention."""

from collections.abc import Callable

import tensorflow as tf


def target_gradients(
    target_log_prob_fn: Callable[..., tf.Tensor], parts: list[tf.Tensor], seed: tf.Tensor | None
) -> list[tf.Tensor]:
    """One dense gradient for each state part. The target is given `seed` unless that is None."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(parts)
        log_prob = target_log_prob_fn(*parts, **({} if seed is None else {"seed": seed}))
    gradients = tape.gradient(log_prob, parts)
    for index, gradient in enumerate(gradients):
        if gradient is None:
            raise ValueError(
                f"target_log_prob_fn has no gradient with respect to state part {index}. "
                "Compute it from every part, with differentiable TensorFlow operations."
            )
    return [tf.convert_to_tensor(gradient) for gradient in gradients]
