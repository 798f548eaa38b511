"""Coordinates in which a cloud of particles has zero mean and about unit covariance."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.smc import weights

_MAX_DENSE_SIZE = 500
_PARTICLES_PER_DENSE_COORDINATE = 8


class Whitening:
    """An affine map between a kernel's state and one `[particles, size]` matrix.

    It removes correlations where there are enough particles to estimate them, and otherwise only
    scales each coordinate.
    """

    def __init__(self, particles: Any, log_weights: tf.Tensor, *, correlated: bool = True) -> None:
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
        # Measured from one of the particles, a collapsed cloud has no spread even after rounding.
        origin = tf.gather(matrix, tf.argmax(log_weights))
        self._mean = origin + weights.mean(log_weights, matrix - origin)
        stddev = tf.sqrt(weights.mean(log_weights, tf.square(matrix - self._mean)))
        # It then says nothing of scale: guess, and let the step size adapt.
        self._scale = tf.where(stddev > 0, stddev, 0.01 * tf.maximum(abs(self._mean), 1))
        self._roots: list[tf.Tensor] = []
        self._inverse_roots: list[tf.Tensor] = []
        most = min(_MAX_DENSE_SIZE, matrix.shape[0] / _PARTICLES_PER_DENSE_COORDINATE)
        if correlated and 1 < self.size <= most:
            # Each half of the cloud moves under the correlations of the other. A particle that
            # helps to shape its own kernel biases the evidence: by -0.4 in 25 dimensions with
            # 1,000 particles. Resampling keeps order, so relatives stay in the same half.
            halves = zip(
                _halves((matrix - self._mean) / self._scale), _halves(log_weights), strict=True
            )
            for half, half_log_weights in reversed(list(halves)):
                root, inverse_root = _correlation_roots(half, half_log_weights)
                self._roots.append(root)
                self._inverse_roots.append(inverse_root)

    def whiten(self, chain: Any) -> tf.Tensor:
        return _multiply((self._join(chain) - self._mean) / self._scale, self._inverse_roots)

    def restore(self, white: tf.Tensor) -> Any:
        matrix = self._mean + self._scale * _multiply(white, self._roots)
        columns = tf.split(matrix, self._sizes, axis=1) if len(self._sizes) > 1 else [matrix]
        parts = [
            tf.reshape(column, [white.shape[0], *like.shape[1:]])
            for column, like in zip(columns, tf.nest.flatten(self._like), strict=True)
        ]
        return tf.nest.pack_sequence_as(self._like, parts)

    def _join(self, chain: Any) -> tf.Tensor:
        return tf.concat([tf.reshape(x, [x.shape[0], -1]) for x in tf.nest.flatten(chain)], 1)


def _halves(rows: tf.Tensor) -> list[tf.Tensor]:
    return tf.split(rows, [rows.shape[0] // 2, rows.shape[0] - rows.shape[0] // 2])


def _multiply(rows: tf.Tensor, factors: list[tf.Tensor]) -> tf.Tensor:
    """Each half of the rows times its factor, if there are factors."""
    if not factors:
        return rows
    return tf.concat([x @ factor for x, factor in zip(_halves(rows), factors, strict=True)], 0)


def _correlation_roots(rows: tf.Tensor, log_weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A square root of the correlation matrix, shrunk towards the identity, and its inverse."""
    size = rows.shape[1]
    shares = tf.nn.softmax(tf.cast(log_weights, tf.float64))
    effective_count = 1 / tf.reduce_sum(shares**2)
    weighted = tf.cast(rows, tf.float64) * tf.sqrt(shares)[:, None]
    correlation = tf.matmul(weighted, weighted, transpose_a=True)
    reliable = (effective_count > 2 * size) & tf.math.is_finite(tf.reduce_sum(correlation))
    values, vectors = tf.linalg.eigh(tf.where(reliable, correlation, np.eye(size)))
    # Too few distinct particles span a subspace, which moves must be free to leave.
    reliable &= tf.reduce_min(values) > 1e-11
    log_values = tf.math.log(values)
    # Sampling alone spreads the log eigenvalues with variance size / count. Taking that share
    # out leaves strong correlations whole, which mixing with the identity would not.
    noise = size / effective_count
    signal = 1 - noise / tf.maximum(tf.math.reduce_variance(log_values), noise)
    scales = tf.exp(tf.where(reliable, 0.5 * signal * log_values, 0))
    return (
        tf.cast(tf.transpose(vectors * scales), rows.dtype),
        tf.cast(vectors / scales, rows.dtype),
    )
