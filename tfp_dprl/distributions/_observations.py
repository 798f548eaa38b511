"""Observations `[n, ...]` with optional multiplicities `[..., n]`."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl.distributions import _arguments
from tfp_dprl.distributions._arguments import Nest, TensorLike


def properties() -> dict[str, Any]:
    """For `_parameter_properties`: the whole batch shares the observations."""
    return {
        "observations": tfp.util.ParameterProperties(event_ndims=None),
        "counts": tfp.util.ParameterProperties(
            event_ndims=1, default_constraining_bijector_fn=tfp.bijectors.Softplus
        ),
    }


def convert(observations: Nest, dtypes: Nest, event_shapes: Nest) -> Nest:
    """Gives the observations the structure and dtypes of the other atoms, or says why not."""
    if tf.nest.is_nested(dtypes):
        try:
            parts = tf.__internal__.nest.flatten_up_to(dtypes, observations, check_types=False)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"observations must be nested like the other atoms, whose dtypes are {dtypes}."
            ) from error
    else:
        parts = [observations]
    flat = zip(parts, tf.nest.flatten(dtypes), tf.nest.flatten(event_shapes), strict=True)
    return tf.nest.pack_sequence_as(dtypes, [_convert_part(*entry) for entry in flat])


def _convert_part(part: TensorLike, dtype: tf.DType, event_shape: tf.TensorShape) -> tf.Tensor:
    dtype = tf.as_dtype(dtype)
    known = tf.get_static_value(part) if dtype.is_integer else None
    if known is not None and not np.array_equal(known, np.round(known)):
        raise ValueError(f"observations must be whole numbers: the other atoms are {dtype.name}.")
    if dtype == tf.float32 and not _arguments.is_reference(part) and _arguments.is_blurred(part):
        warnings.warn(
            "float32 cannot tell these observations apart beside their size, so results will be "
            "wrong. Subtract their offset, or give the other atoms the dtype float64.",
            RuntimeWarning,
            stacklevel=2,
        )
    part = _arguments.as_tensor(part, dtype)
    if part.shape.rank == 0 or not part.shape[1:].is_compatible_with(event_shape):
        raise ValueError(
            f"observations must have shape [n] + {event_shape}, one row each; got {part.shape}."
        )
    return part


def static_size(observations: Nest) -> int | None:
    return tf.nest.flatten(observations)[0].shape[0]


def size(observations: Nest) -> tf.Tensor | int:
    known = static_size(observations)
    return tf.shape(tf.nest.flatten(observations)[0])[0] if known is None else known


def read_counts(observations: Nest, counts: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    if counts is None:
        return tf.ones([size(observations)], dtype)
    return _arguments.read(counts, dtype)


def extend(
    observations: Nest, counts: tf.Tensor | None, more: Nest, more_counts: Any, dtype: tf.DType
) -> tuple[Nest, tf.Tensor | None]:
    """Appends `more`, and its counts."""
    more = convert(
        more,
        tf.nest.map_structure(lambda part: part.dtype, observations),
        tf.nest.map_structure(lambda part: part.shape[1:], observations),
    )
    more_counts = None if more_counts is None else _arguments.as_tensor(more_counts, dtype)
    _check_lengths(more, more_counts)
    joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), observations, more)
    if counts is None and more_counts is None:
        return joined, None
    old, new = read_counts(observations, counts, dtype), read_counts(more, more_counts, dtype)
    batch = tf.broadcast_dynamic_shape(tf.shape(old)[:-1], tf.shape(new)[:-1])
    return joined, tf.concat([broadcast_rows(old, batch), broadcast_rows(new, batch)], -1)


def broadcast_rows(rows: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """Broadcasts `[..., n]` to `shape + [n]`."""
    return rows + tf.zeros(tf.concat([shape, [1]], 0), rows.dtype)


def check(
    observations: Nest, counts: tf.Tensor | None, *, is_init: bool, validate_args: bool
) -> list[tf.Operation]:
    """For `_parameter_control_dependencies`: variables are checked at every use."""
    if is_init:
        _check_lengths(observations, counts)
    checks = []
    for part in tf.nest.flatten(observations):
        if part.dtype.is_floating and is_init != _arguments.is_reference(part):
            checks += _arguments.require(
                part,
                lambda x: abs(x) < np.inf,
                "observations must be finite: drop or fill the missing ones",
                validate_args=validate_args,
            )
    if counts is not None and is_init != _arguments.is_reference(counts):
        checks += _arguments.require_non_negative(counts, "counts", validate_args=validate_args)
    return checks


def _check_lengths(observations: Nest, counts: tf.Tensor | None) -> None:
    shapes = [part.shape for part in tf.nest.flatten(observations)]
    if any(shape.rank == 0 for shape in shapes) or (counts is not None and counts.shape.rank == 0):
        raise ValueError("observations and counts need an axis of rows, got a scalar.")
    lengths = [shape[0] for shape in shapes] + ([] if counts is None else [counts.shape[-1]])
    if len(set(lengths) - {None}) > 1:
        raise ValueError(
            "Every part of observations, and counts, must have the same number of rows; "
            f"got {lengths}."
        )
