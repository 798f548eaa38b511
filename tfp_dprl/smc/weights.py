"""Arithmetic on importance weights, in log space."""

import math
from typing import Any

import numpy as np
import tensorflow as tf


def ess(log_weights: tf.Tensor) -> tf.Tensor:
    """The effective sample size as a fraction of the particles, from normalised weights."""
    return 1 / (log_weights.shape[0] * tf.reduce_sum(tf.exp(2 * log_weights)))


def conditional_ess(log_weights: tf.Tensor, log_increments: tf.Tensor) -> tf.Tensor:
    """The share of a sample that a reweighting leaves effective: `E[w]**2 / E[w**2]`.

    A flat increment scores 1 however uneven the weights are, where the plain ESS would stay low
    and stall the schedule.

    Args:
      log_weights: `[particles]`, normalised.
      log_increments: `[..., particles]`, at most 0.
    """
    first = log_total(log_weights + log_increments)
    return tf.exp(2 * first - log_total(log_weights + 2 * log_increments))


def log_total(log_terms: tf.Tensor) -> tf.Tensor:
    """`reduce_logsumexp` over the last axis in half the operations; some term must be finite."""
    largest = tf.reduce_max(log_terms, -1)
    return largest + tf.math.log(tf.reduce_sum(tf.exp(log_terms - largest[..., None]), -1))


def normalise(log_weights: tf.Tensor) -> tf.Tensor:
    """Makes the finite weights sum to 1. A NaN stays in its place and does not spread."""
    finite = tf.math.is_finite(log_weights)
    return log_weights - log_total(tf.where(finite, log_weights, log_weights.dtype.min))


def uniform_like(log_weights: tf.Tensor) -> tf.Tensor:
    """Equal, normalised log weights."""
    count = log_weights.shape[0]
    return tf.fill([count], tf.constant(-math.log(count), log_weights.dtype))


def evened(log_weights: Any) -> np.ndarray:
    """Systematic resampling without chance: equal weights keep every particle in its place."""
    edges = np.cumsum(tf.nn.softmax(tf.cast(log_weights, tf.float64)))
    return np.searchsorted(edges, (np.arange(len(edges)) + 0.5) / len(edges))


def align(vector: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Reshapes a `[particles]` vector to broadcast against `[particles, ...]` values."""
    return tf.reshape(vector, [vector.shape[0]] + [1] * (values.shape.rank - 1))


def mean(log_weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The weighted mean over the first axis. A value with no weight may be anything, even NaN."""
    values = tf.convert_to_tensor(values)
    if not values.dtype.is_floating:
        values = tf.cast(values, log_weights.dtype)
    shares = tf.cast(tf.nn.softmax(log_weights), values.dtype)
    return tf.reduce_sum(tf.math.multiply_no_nan(values, align(shares, values)), 0)


def stddev(log_weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The weighted standard deviation over the first axis."""
    centre = mean(log_weights, values)
    return tf.sqrt(mean(log_weights, tf.square(tf.cast(values, centre.dtype) - centre)))
