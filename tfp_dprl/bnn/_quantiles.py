"""Quantiles of equal mixtures, from nothing but a cdf."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd


def float_type(members: tfd.Distribution) -> Any:
    return np.float64 if members.dtype == tf.float64 else np.float32


def just_below(values: np.ndarray) -> np.ndarray:
    """Skips the denormal numbers, which TensorFlow takes for 0."""
    return np.where(values == 0, -np.finfo(values.dtype).tiny, np.nextafter(values, -np.inf))


def cdf(members: tfd.Distribution, values: np.ndarray) -> np.ndarray:
    """The mean over the first axis. Some of TFP's are NaN below their support."""
    each = np.asarray(members.cdf(values))
    return np.mean(np.where(np.isnan(each), values > 0, each), 0)


def of_mixture(members: tfd.Distribution, probability: float) -> tf.Tensor:
    """The least float at which the mean of the cdfs on the first axis reaches `probability`.

    Floats are in the order of their bits, so it is found a bit at a time. That needs no bracket,
    and is exact where the cdf jumps.
    """
    kind = float_type(members)
    zeros, bits = np.zeros(members.batch_shape[1:], kind), np.finfo(kind).bits

    def is_short(values: np.ndarray) -> np.ndarray:
        return cdf(members, values) < probability

    is_negative = ~is_short(just_below(zeros))
    signs, found = np.where(is_negative, -1, 1).astype(kind), zeros.view(f"int{bits}")
    for bit in range(bits - 2, -1, -1):
        tried = found | (1 << bit)
        is_finite = np.isfinite(tried.view(kind))
        is_inside = is_short(signs * np.where(is_finite, tried.view(kind), 0)) != is_negative
        found = np.where(is_finite & is_inside, tried, found)
    # The greatest size that reaches it below 0, or that falls short above.
    sizes = (found + is_short(zeros)).view(kind)
    return tf.constant(signs * sizes)
