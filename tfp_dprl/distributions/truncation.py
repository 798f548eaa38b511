"""How many atoms stand in for a Dirichlet process's infinitely many."""

import numbers

import numpy as np
import tensorflow as tf

from tfp_dprl.distributions._arguments import TensorLike, read, require, require_non_negative

MAX_ATOMS = 1_000_000


def truncation_level(concentration: TensorLike, *, tolerance: float = 1e-10) -> int | tf.Tensor:
    """The fewest atoms for which the last one, which takes the whole tail, is negligible.

    The tail's expected mass is `(concentration / (concentration + 1)) ** (T - 1)`.

    Args:
      concentration: Of the process. For a batch, the largest decides.
      tolerance: Upper bound on the tail's expected mass.

    Returns:
      An int, or an int32 tensor if the concentration is known only inside a graph.

    Raises:
      ValueError: If more than a million atoms would be needed.
    """
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie strictly between 0 and 1, got {tolerance}.")
    advice = f"more than {MAX_ATOMS:,} atoms. Pass a `truncation`, or lower the concentration."
    if tf.is_tensor(concentration):
        concentration = tf.convert_to_tensor(concentration)
    known = tf.get_static_value(concentration)
    if known is None:
        largest = tf.reduce_max(read(concentration, tf.float64))
        level = 1 + tf.math.ceil(-np.log(tolerance) / tf.math.log1p(1 / largest))
        tf.debugging.Assert(level <= MAX_ATOMS, [f"This concentration needs {advice}"])
        return tf.cast(tf.minimum(level, MAX_ATOMS), tf.int32)
    require_non_negative(known, "concentration", validate_args=False)
    largest = float(np.max(known, initial=0))
    level = 1 + np.ceil(-np.log(tolerance) / np.log1p(1 / largest)) if largest else 1
    if level > MAX_ATOMS:
        raise ValueError(f"Concentration {largest:g} at tolerance {tolerance:g} needs {advice}")
    return int(level)


def as_truncation(truncation: TensorLike) -> int | tf.Tensor:
    """An int where the value is known, so that shapes stay static."""
    known = tf.get_static_value(truncation)
    if known is None:
        return truncation
    if not isinstance(np.asarray(known)[()], numbers.Integral):
        raise TypeError(f"truncation must be one integer, got {truncation!r}.")
    return int(known)


def check_truncation(truncation: TensorLike, *, validate_args: bool) -> list[tf.Operation]:
    return require(
        truncation,
        lambda level: (level >= 1) & (level <= MAX_ATOMS),
        f"truncation must be between 1 and {MAX_ATOMS:,}",
        validate_args=validate_args,
    )
