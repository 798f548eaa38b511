"""Coordinates in which a cloud of particles has zero mean and about unit covariance."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.smc import weights

_MAX_DENSE_SIZE = 500
_PARTICLES_PER_DENSE_COORDINATE = 10


class Whitening:
    """An affine map between a kernel's state and one `[particles, size]` matrix.

    It removes correlations where there are enough particles to estimate them, and otherwise only
    scales each coordinate.
    """

    def __init__(self, particles: Any, log_weights: tf.Tensor) -> None:
        parts = tf.nest.flatten(particles)
        if not all(part.dtype.is_floating and part.dtype == parts[0].dtype for part in parts):
            raise TypeError(
                "The built-in kernels move particles of one floating dtype, got "
                f"{[part.dtype.name for part in parts]}. Pass a make_kernel_fn that suits them."
            )
        self._like = particles
        self._sizes = [part.shape[1:].num_elements() for part in parts]
        self.size = sum(self._sizes)
        matrix = self._join(particles)
        self._mean = weights.mean(log_weights, matrix)
        stddev = weights.stddev(log_weights, matrix)
        # A collapsed cloud says nothing of scale: guess, and let the step size adapt.
        collapsed = stddev <= 4 * np.finfo(matrix.dtype.as_numpy_dtype).eps * abs(self._mean)
        self._scale = tf.where(collapsed, 0.01 * tf.maximum(abs(self._mean), 1), stddev)
        self._factor = None
        if 1 < self.size <= min(_MAX_DENSE_SIZE, matrix.shape[0] / _PARTICLES_PER_DENSE_COORDINATE):
            self._factor = _correlation_factor((matrix - self._mean) / self._scale, log_weights)

    def whiten(self, chain: Any) -> tf.Tensor:
        white = (self._join(chain) - self._mean) / self._scale
        if self._factor is None:
            return white
        return tf.transpose(tf.linalg.triangular_solve(self._factor, tf.transpose(white)))

    def restore(self, white: tf.Tensor) -> Any:
        if self._factor is not None:
            white = tf.matmul(white, self._factor, transpose_b=True)
        matrix = self._mean + self._scale * white
        columns = tf.split(matrix, self._sizes, axis=1) if len(self._sizes) > 1 else [matrix]
        parts = [
            tf.reshape(column, [white.shape[0], *like.shape[1:]])
            for column, like in zip(columns, tf.nest.flatten(self._like), strict=True)
        ]
        return tf.nest.pack_sequence_as(self._like, parts)

    def _join(self, chain: Any) -> tf.Tensor:
        return tf.concat([tf.reshape(x, [x.shape[0], -1]) for x in tf.nest.flatten(chain)], 1)


def _correlation_factor(standardised: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
    """The Cholesky factor of the correlation matrix, or the identity if that is unreliable."""
    count, size = standardised.shape
    rows = tf.cast(standardised, tf.float64) * tf.cast(tf.exp(log_weights / 2), tf.float64)[:, None]
    identity = tf.eye(size, dtype=tf.float64)
    correlation = tf.matmul(rows, rows, transpose_a=True) + 1e-8 * identity
    reliable = (count * weights.ess(log_weights) > 2 * size) & tf.reduce_all(
        tf.linalg.diag_part(correlation) > 0.5
    )
    return tf.cast(
        tf.linalg.cholesky(tf.where(reliable, correlation, identity)), standardised.dtype
    )
