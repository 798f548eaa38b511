"""Checks that work inside a graph, and checks of plain settings."""

import math
import numbers
from typing import Any

import tensorflow as tf


def require(condition: tf.Tensor, message: str, *values: Any) -> Any:
    """A context whose operations run only if `condition` holds everywhere.

    Otherwise an `InvalidArgumentError` carries `message`, each `{}` filled from `values`.
    """
    text = f"tfp_dprl: {message}"
    holds = tf.reduce_all(condition)

    def fail() -> tf.Tensor:
        filled = tf.strings.format(text, values) if values else text
        with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[filled])]):
            return tf.identity(holds)

    return tf.control_dependencies([tf.cond(holds, lambda: holds, fail)])


def check_number(
    name: str,
    value: Any,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    positive: bool = False,
) -> None:
    """Raises a ValueError unless `value` is a finite number in the given range."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    if positive and value <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}.")
    if not low <= float(value) <= high:
        limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {limits}, got {value!r}.")


def check_count(name: str, value: Any, *, high: float = 2**31 - 1) -> None:
    """Raises a ValueError unless `value` is a whole number from 1 to `high`."""
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from 1 to {high:,}, got {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raises a ValueError unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
