"""Checks logged transitions against specs."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.replay import transitions as tr


def check_type(log: Any) -> None:
    if not isinstance(log, tr.Transition):
        raise ValueError(f"A log must be a tfp_dprl.rl.Transition, got {type(log).__name__}.")


def checked(log: Any, observation_spec: Any, action_spec: tf.TensorSpec) -> tr.Transition:
    """As NumPy arrays in the specs' shapes and dtypes, or a ValueError that names the row."""
    check_type(log)
    count, real = len(np.atleast_1d(log.reward)), tf.TensorSpec([], tf.float32)
    if not count:
        raise ValueError("The log has no transitions.")
    specs = tr.Transition(observation_spec, action_spec, real, real, observation_spec)
    fields = (field(*parts, count) for parts in zip(log._fields, log, specs, strict=True))
    batch = tr.Transition(*fields)
    _refuse("discount", batch.discount, (batch.discount < 0) | (batch.discount > 1), "0 to 1")
    return batch


def field(name: str, values: Any, spec: Any, count: int) -> Any:
    try:
        leaves = tf.__internal__.nest.flatten_up_to(spec, values, check_types=False)
    except (TypeError, ValueError):
        raise ValueError(f"The log's {name} must be nested like the spec, {spec}.") from None
    parts = zip(tr.leaf_names(spec, name), leaves, tf.nest.flatten(spec), strict=True)
    return tf.nest.pack_sequence_as(spec, [_leaf(*part, count) for part in parts])


def _leaf(name: str, values: Any, spec: Any, count: int) -> np.ndarray:
    values, shape = np.asarray(values), (count, *spec.shape)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"The log's {name} must be numbers, got an array of {values.dtype}.")
    if np.squeeze(values).shape != tuple(size for size in shape if size != 1):
        raise ValueError(
            f"The log's {name} must have the shape {shape}, a row for each reward; "
            f"got {values.shape}."
        )
    values = values.reshape(shape)
    with np.errstate(all="ignore"):
        cast = values.astype(spec.dtype.as_numpy_dtype, copy=False)
    if spec.dtype.is_floating:
        _refuse(name, values, ~np.isfinite(cast), "finite")
    else:
        _refuse(name, values, cast != values, f"whole numbers that fit {spec.dtype.name}")
    # Environments do leave the bounds of their real-valued observations.
    if hasattr(spec, "maximum") and (name == "action" or spec.dtype.is_integer):
        is_outside = (cast < spec.minimum) | (cast > spec.maximum)
        entry = np.unravel_index(is_outside.argmax(), shape)[1:]
        low, high = (np.broadcast_to(x, shape[1:])[entry] for x in (spec.minimum, spec.maximum))
        _refuse(name, values, is_outside, f"{low!s} to {high!s}, as in its spec")
    return cast


def _refuse(name: str, values: np.ndarray, is_bad: np.ndarray, wanted: str) -> None:
    if is_bad.any():
        where = np.unravel_index(is_bad.argmax(), is_bad.shape)
        entry = f", at entry {list(map(int, where[1:]))}" * (values.ndim > 1)
        raise ValueError(
            f"The log's {name} must be {wanted}, and is {values[where]!s} in row {where[0]}"
            f"{entry}, counting from 0. Mend or drop that row. Nothing was learnt."
        )
