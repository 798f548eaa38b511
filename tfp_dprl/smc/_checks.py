"""Argument checks shared across the subpackage."""

import numbers
from typing import Any

import tensorflow as tf


def require_count(name: str, value: Any, minimum: int, maximum: int = 2**31 - 1) -> None:
    """Refuses anything but a Python or NumPy integer in the given range."""
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum}, got {value!r}.")


def per_particle(name: str, values: Any, particles: Any) -> tf.Tensor:
    """Returns `values` as a `[particles]` tensor, or says which function got the shape wrong."""
    values = tf.convert_to_tensor(values)
    count = tf.nest.flatten(particles)[0].shape[0]
    if not values.shape.is_compatible_with([count]):
        raise ValueError(
            f"{name} must return one value for each particle, shape [{count}], got "
            f"{values.shape}. Particles lie along the first axis: sum over all the others."
        )
    return tf.ensure_shape(values, [count])
