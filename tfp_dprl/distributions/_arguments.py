"""Converting and checking constructor arguments while leaving variables as references."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

Nest: TypeAlias = Any
TensorLike: TypeAlias = Any


def is_reference(value: Any) -> bool:
    return isinstance(value, tf.Variable | tfp.util.DeferredTensor)


def as_tensor(value: TensorLike, dtype: tf.DType | None = None) -> tf.Tensor:
    """Converts to `dtype`, except for a variable, which is returned as it is."""
    if is_reference(value):
        return value
    if tf.is_tensor(value):
        return value if dtype in (None, value.dtype) else tf.cast(value, dtype)
    if dtype is not None and dtype != tf.string:
        value = np.asarray(value, dtype.as_numpy_dtype)
    tensor = tf.convert_to_tensor(value)
    if dtype is None and tensor.dtype == tf.float32 and not hasattr(value, "dtype"):
        plain = not any(map(tf.is_tensor, tf.nest.flatten(value)))
        return tf.constant(value, tf.float64) if plain and is_blurred(value) else tensor
    return tensor


def is_blurred(values: Any) -> bool:
    """Whether these are known numbers whose differences float32 would lose beside their size."""
    known = np.asarray(tf.get_static_value(values) if tf.is_tensor(values) else values)
    if known.dtype.kind not in "iuf" or known.dtype == np.float32 or not known.ndim:
        return False
    with np.errstate(invalid="ignore"):
        rows = known.astype(np.float64)
        spread = rows.std(0) if len(rows) else np.zeros(())
        return bool(np.any((spread > 0) & (abs(rows).min(0, initial=np.inf) > 1e5 * spread)))


def read(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """The current value of a tensor or variable, in `dtype`."""
    return tf.cast(tf.convert_to_tensor(value), dtype)


def float_dtype(*values: Any) -> tf.DType:
    """The first floating dtype that one of `values` declares, or else float32."""
    for value in values:
        declared = getattr(value, "dtype", None)
        if declared is not None and not tf.nest.is_nested(declared):
            dtype = tf.as_dtype(declared)
            if dtype.is_floating:
                return dtype
    return tf.float32


def as_nest(value: Nest) -> Nest:
    """Converts the leaves of a nest. A sequence of plain numbers is one leaf, not many."""
    if isinstance(value, Mapping):
        return {key: as_nest(part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(as_nest, value))
    if isinstance(value, tuple) and any(isinstance(part, list) for part in value):
        return tuple(map(as_nest, value))
    if isinstance(value, list | tuple) and any(
        len(getattr(leaf, "shape", ())) for leaf in tf.nest.flatten(value)
    ):
        parts = [as_nest(part) for part in value]
        return tuple(parts) if isinstance(value, tuple) else parts
    return as_tensor(value)


def require(
    value: TensorLike, holds: Callable[[Any], Any], message: str, *, validate_args: bool
) -> list[tf.Operation]:
    """Checks a value now if it is known, and otherwise in the graph under `validate_args`.

    Args:
      value: A tensor or variable.
      holds: Elementwise condition, written with operators that NumPy and TensorFlow share.
      message: The requirement, as a sentence without its full stop.
      validate_args: Whether a value that only the graph knows is to be checked.
    """
    known = tf.get_static_value(value)
    if known is None and (validate_args or tf.executing_eagerly()):
        value = tf.convert_to_tensor(value)
        known = tf.get_static_value(value)
    if known is not None:
        known = np.asarray(known)
        wrong = known[~holds(known)]
        if wrong.size:
            raise ValueError(f"{message}, got {wrong[0]}.")
    elif validate_args:
        return [tf.debugging.Assert(tf.reduce_all(holds(value)), [f"{message}."])]
    return []


def require_non_negative(value: TensorLike, name: str, *, validate_args: bool) -> list[Any]:
    return require(
        value,
        lambda x: (x >= 0) & (x < np.inf),
        f"{name} must be finite and not negative",
        validate_args=validate_args,
    )


def as_shape(shape: TensorLike) -> tf.Tensor:
    """A sample shape, scalar or not, as an int32 vector."""
    known = tf.get_static_value(shape)
    if known is not None:
        return tf.constant(np.reshape(known, -1).astype(np.int32))
    return tf.reshape(tf.cast(shape, tf.int32), [-1])
