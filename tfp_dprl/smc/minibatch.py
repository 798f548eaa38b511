"""A log-likelihood over many rows, estimated from a few."""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl._checks import check_count

_MIN_CHUNK_ROWS = 1024


class Minibatched:
    """A log-likelihood that moves see one minibatch at a time. Use it in place of a function.

    Rows are drawn with replacement, the same for every particle, and scaled by
    `rows / batch_size`.
    """

    def __init__(
        self,
        log_likelihood_fn: Callable[[Any, Any], tf.Tensor],
        data: Any,
        *,
        batch_size: int,
        exact_weights: bool = True,
    ) -> None:
        """Stores the data.

        Args:
          log_likelihood_fn: maps `(particles, rows of data)` to `[particles, rows]`.
          data: an array or a nest of arrays, with rows along the first axis.
          batch_size: rows in a minibatch.
          exact_weights: reweight with all rows, once a stage. The estimate of the log-likelihood
            is unbiased but its exponential is not, so False biases weights and evidence.
        """
        check_count("batch_size", batch_size)
        self._data = tf.nest.map_structure(tf.convert_to_tensor, data)
        shapes = [column.shape for column in tf.nest.flatten(self._data)]
        sizes = {shape[0] if shape.rank else 0 for shape in shapes} - {None}
        if not shapes or len(sizes) > 1 or 0 in sizes:
            raise ValueError(
                f"data must be arrays with one non-zero number of rows, got shapes {shapes[:8]}."
            )
        self._log_likelihood_fn = log_likelihood_fn
        self._batch_size = batch_size
        self._num_rows = sizes.pop() if sizes else tf.shape(tf.nest.flatten(self._data)[0])[0]
        self.exact_weights = exact_weights

    def estimate(self, particles: Any, seed: tf.Tensor) -> tf.Tensor:
        """An unbiased estimate of each particle's log-likelihood; `seed` picks the rows."""
        rows = tf.random.stateless_uniform(
            [self._batch_size], seed, 0, self._num_rows, tf.int32, alg="philox"
        )
        terms = self._terms(particles, rows)
        return tf.reduce_mean(terms, 1) * tf.cast(self._num_rows, terms.dtype)

    def exact(self, particles: Any) -> tf.Tensor:
        """Each particle's log-likelihood of all rows, taken in chunks to bound the memory."""
        size = max(self._batch_size, _MIN_CHUNK_ROWS)
        if isinstance(self._num_rows, int):
            size = min(size, self._num_rows)

        def chunk_total(start: tf.Tensor) -> tf.Tensor:
            rows = start + tf.range(size)
            terms = self._terms(particles, tf.minimum(rows, self._num_rows - 1))
            return tf.reduce_sum(tf.where(rows < self._num_rows, terms, tf.zeros_like(terms)), 1)

        return tf.while_loop(
            lambda start, _: start < self._num_rows,
            lambda start, total: (start + size, total + chunk_total(start)),
            (tf.constant(size), chunk_total(tf.constant(0))),
            parallel_iterations=1,
        )[1]

    def _through(self, decode: Callable[[Any], Any]) -> "Minibatched":
        other = copy.copy(self)
        other._log_likelihood_fn = lambda codes, rows: self._log_likelihood_fn(decode(codes), rows)
        return other

    def _terms(self, particles: Any, rows: tf.Tensor) -> tf.Tensor:
        batch = tf.nest.map_structure(lambda column: tf.gather(column, rows), self._data)
        terms = tf.convert_to_tensor(self._log_likelihood_fn(particles, batch))
        expected = [tf.nest.flatten(particles)[0].shape[0], rows.shape[0]]
        if not terms.shape.is_compatible_with(expected):
            raise ValueError(
                f"A minibatched log_likelihood_fn must return [particles, rows] = {expected}, "
                f"got {terms.shape}. Do not sum over the rows."
            )
        return tf.ensure_shape(terms, expected)
