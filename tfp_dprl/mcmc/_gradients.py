"""Gradients of a target that follows `tfp.mcmc`'s calling convention."""

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# TFP's wrappers, such as `TransformedTransitionKernel`, call a target with the state alone. So a
# minibatch's seed travels beside the call, in a list from which the target takes it.
_SEEDS: contextvars.ContextVar[list[tf.Tensor]] = contextvars.ContextVar("seeds")


class _Seeded:
    def __init__(self, target_log_prob_fn: Callable[..., tf.Tensor]) -> None:
        self._target_log_prob_fn = target_log_prob_fn

    def __call__(self, *parts: tf.Tensor, **options: Any) -> tf.Tensor:
        if waiting := _SEEDS.get(None):
            options["seed"] = waiting.pop()
        return self._target_log_prob_fn(*parts, **options)


def seeded(target_log_prob_fn: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """The target, made to get its seed however it is wrapped. A wrapper is left as it is."""
    try:
        inspect.signature(target_log_prob_fn).bind_partial(seed=None)
    except TypeError:
        return target_log_prob_fn
    if isinstance(target_log_prob_fn, _Seeded):
        return target_log_prob_fn
    return _Seeded(target_log_prob_fn)


def target_gradients(
    target_log_prob_fn: Callable[..., tf.Tensor], parts: list[tf.Tensor], seed: tf.Tensor | None
) -> list[tf.Tensor]:
    """One dense gradient for each state part. The target is given `seed` unless that is None."""
    waiting = [] if seed is None else [seed]
    target = seeded(target_log_prob_fn) if waiting else target_log_prob_fn
    token = _SEEDS.set(waiting)
    try:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(parts)
            log_prob = target(*parts)
    finally:
        _SEEDS.reset(token)
    if waiting:
        raise TypeError("A stochastic target_log_prob_fn must take `seed=`, to pick its minibatch.")
    gradients = tape.gradient(log_prob, parts)
    for index, gradient in enumerate(gradients):
        if gradient is None:
            raise ValueError(
                f"target_log_prob_fn has no gradient with respect to state part {index}. "
                "Compute it from every part, with differentiable TensorFlow operations."
            )
    return [tf.convert_to_tensor(gradient) for gradient in gradients]
