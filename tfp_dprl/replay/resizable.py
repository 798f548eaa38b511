"""A variable whose first axis can change length."""

from typing import Any

import tensorflow as tf


class Resizable(tf.Module):
    """`[length, *shape]`, empty at first.

    Once `gather` or `scatter` has been used, `read` copies the whole array. It keeps int32 as
    int64, since an int32 variable lives on the host, where XLA on a GPU cannot reach it.
    """

    def __init__(self, dtype: tf.DType, shape: Any = ()) -> None:
        super().__init__()
        self._shape, self._dtype = tf.TensorShape(shape), dtype
        dtype = tf.int64 if dtype == tf.int32 else dtype
        # With a declared rank, the graph optimiser takes the length to be the same at every
        # read, and replaces it with a constant if any one use implies it.
        self.variable = tf.Variable(
            tf.zeros([0, *shape], dtype), shape=tf.TensorShape(None), trainable=False
        )

    @property
    def length(self) -> tf.Tensor:
        return tf.shape(self.read())[0]

    def read(self) -> tf.Tensor:
        return self._given(self.variable.read_value(), [None])

    def read_like(self, other: tf.Tensor) -> tf.Tensor:
        """Its values if it is as long as `other`, and otherwise `other`."""
        return tf.cond(self.length == tf.shape(other)[0], self.read, lambda: other)

    def assign(self, values: tf.Tensor) -> None:
        # It would also give every read the shape of these values, so their rank is hidden from it.
        values, zero = self._kept(values), tf.minimum(self.length, 0)
        self.variable.assign(tf.reshape(values, tf.shape(values)[zero:]))

    def grow(self, length: tf.Tensor) -> tf.Tensor:
        """Pads with zeros up to `length`. Returns something to wait for."""
        old = self.read()
        more = tf.zeros([tf.nn.relu(length - tf.shape(old)[0]), *self._shape], old.dtype)
        self.assign(tf.concat([old, more], 0))
        return self.gather(tf.zeros([0], tf.int32))

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        return self._given(self.variable.sparse_read(ids), ids.shape)

    def scatter(self, ids: tf.Tensor, values: tf.Tensor) -> None:
        self.variable.scatter_update(tf.IndexedSlices(self._kept(values), ids))

    def scatter_add(self, ids: tf.Tensor, values: tf.Tensor) -> None:
        self.variable.scatter_add(tf.IndexedSlices(self._kept(values), ids))

    def _kept(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(values, self._dtype), self.variable.dtype)

    def _given(self, values: tf.Tensor, outer: Any) -> tf.Tensor:
        return tf.cast(tf.ensure_shape(values, outer + self._shape), self._dtype)
