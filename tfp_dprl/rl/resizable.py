"""A variable whose first axis can change length."""

from typing import Any

import tensorflow as tf


class Resizable(tf.Module):
    """`[length, *shape]`, empty at first.

    Once `gather` or `scatter` has been used, `read` copies the whole array.
    """

    def __init__(self, dtype: tf.DType, shape: Any = ()) -> None:
        super().__init__()
        self._shape = tf.TensorShape(shape)
        # With a declared rank, the graph optimiser takes the length to be the same at every
        # read, and replaces it with a constant if any one use implies it.
        self.variable = tf.Variable(
            tf.zeros([0, *shape], dtype), shape=tf.TensorShape(None), trainable=False
        )

    @property
    def length(self) -> tf.Tensor:
        return tf.shape(self.read())[0]

    def read(self) -> tf.Tensor:
        return tf.ensure_shape(self.variable.read_value(), [None, *self._shape])

    def assign(self, values: tf.Tensor) -> None:
        # It would also give every read the shape of these values, so their rank is hidden from it.
        values, zero = tf.convert_to_tensor(values, self.variable.dtype), tf.minimum(self.length, 0)
        self.variable.assign(tf.reshape(values, tf.shape(values)[zero:]))

    def grow(self, length: tf.Tensor) -> None:
        """Pads with zeros up to `length`."""
        old = self.read()
        more = tf.zeros([length - tf.shape(old)[0], *self._shape], old.dtype)
        self.assign(tf.concat([old, more], 0))

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(self.variable.sparse_read(ids), ids.shape + self._shape)

    def scatter(self, ids: tf.Tensor, values: tf.Tensor) -> None:
        self.variable.scatter_update(tf.IndexedSlices(values, ids))
