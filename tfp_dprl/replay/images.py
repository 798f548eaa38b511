"""Which leaves of an observation are images, and an image as planes, pixels or a coarse copy."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.replay import history

_SMALLEST_SIDE = 5  # Below it, a 3x3 filter has next to nowhere to move.
_COARSE_ENTRIES = 1024  # Counting states then costs less than a small torso does.


class Image:
    """A leaf with two neighbouring axes of rows and columns. All its other axes are channels.

    Attributes:
      sides: The rows and the columns.
      channels: How many planes it has.
      coarse_size: The length of `coarse`.
    """

    def __init__(self, spec: tf.TensorSpec, axis: int) -> None:
        shape = spec.shape.as_list()
        self.dtype, self._shape, self.sides = spec.dtype, shape, shape[axis : axis + 2]
        self._before, self._after = math.prod(shape[:axis]), math.prod(shape[axis + 2 :])
        self.channels = self._before * self._after
        self._block = next(
            block
            for block in range(1, max(self.sides) + 1)
            if self._size_at(block) <= _COARSE_ENTRIES or block == max(self.sides)
        )
        self.coarse_size = self._size_at(self._block)

    @classmethod
    def of(cls, spec: tf.TensorSpec) -> "Image | None":
        """None unless a frame has three axes or more, or is a matrix of bytes from 0 to 255."""
        first, shape = int(history.num_frames(spec) > 0), spec.shape.as_list()
        is_bytes = spec.dtype == tf.uint8 and np.all(getattr(spec, "maximum", 255) == 255)
        pairs = {
            axis: (shape[axis] == shape[axis + 1], shape[axis] * shape[axis + 1])
            for axis in range(first, len(shape) - 1)
            if min(shape[axis : axis + 2]) >= _SMALLEST_SIDE
        }
        if not pairs or not (is_bytes or len(shape) - first > 2):
            return None
        return cls(spec, max(pairs, key=pairs.__getitem__))

    def planes(self, leaf: tf.Tensor) -> tf.Tensor:
        """`[batch * channels, rows * columns]`, in the leaf's dtype."""
        area = math.prod(self.sides)
        return tf.reshape(_swapped(leaf, area, self._after), [-1, area])

    def from_planes(self, planes: tf.Tensor) -> tf.Tensor:
        return tf.reshape(_swapped(planes, self._after, math.prod(self.sides)), [-1, *self._shape])

    def pixels(self, leaf: tf.Tensor) -> tf.Tensor:
        """`[batch, rows, columns, channels]` floats."""
        if self._before > 1:
            axes = [-1, self._before, math.prod(self.sides), self._after]
            leaf = tf.transpose(tf.reshape(leaf, axes), [0, 2, 1, 3])
        return tf.cast(tf.reshape(leaf, [-1, *self.sides, self.channels]), tf.float32)

    def coarse(self, leaf: tf.Tensor) -> tf.Tensor:
        """The means of square blocks, as `[batch, coarse_size]`. A small image stays whole."""
        if self._block > 1:
            leaf = tf.nn.avg_pool2d(self.pixels(leaf), self._block, self._block, "SAME")
        return tf.cast(tf.reshape(leaf, [-1, self.coarse_size]), tf.float32)

    def _size_at(self, block: int) -> int:
        return self.channels * math.prod(math.ceil(side / block) for side in self.sides)


def find(spec: Any) -> list[Image | None]:
    """One entry for each leaf."""
    return [Image.of(leaf) for leaf in tf.nest.flatten(spec)]


def _swapped(values: tf.Tensor, rows: int, columns: int) -> tf.Tensor:
    if 1 in (rows, columns):
        return values
    return tf.transpose(tf.reshape(values, [-1, rows, columns]), [0, 2, 1])
