"""Images kept as planes, each distinct plane once.

A frame is then shared by the transitions before and after it, and by every stack that it is in,
whoever stacked it and along whichever axis.
"""

import itertools
import math

import numpy as np
import tensorflow as tf

from tfp_dprl._graph import require, when
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.images import Image
from tfp_dprl.replay.resizable import Resizable

# Pages are allocated once and never copied. Each is a quarter larger than the one before, so at
# most a fifth of the memory is unused. Checkpoints depend on these three.
_FIRST_PAGE_BYTES, _PAGE_GROWTH, _PAGES = 2**21, 1.25, 44
_BYTES_PER_SLOT = 64  # Its key, its uses and an entry of the hash table.


class PlanePool(tf.Module):
    """Gives each distinct plane a slot, until nothing uses it.

    Args:
      image: The kind of image.
      most_images: How many it may have to hold, if no two have a plane in common.
    """

    def __init__(self, image: Image, most_images: int) -> None:
        super().__init__()
        self._image, self._area = image, math.prod(image.sides)
        self._plane_bytes = self._area * image.dtype.size
        sizes = _FIRST_PAGE_BYTES * _PAGE_GROWTH ** np.arange(_PAGES) // self._plane_bytes + 1
        edges = np.cumsum([0, *sizes], dtype=np.int64)
        # Only the pages that can be reached get operations, but a checkpoint has them all.
        self._edges = edges[: np.searchsorted(edges, most_images * image.channels) + 1]
        self.pages = [Resizable(image.dtype, [self._area]) for _ in range(_PAGES)]
        self.slot_of_key = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        self.keys, self.uses, self.free = (Resizable(tf.int64) for _ in range(3))
        self.touched, self.allocated = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(2)
        )

    @property
    def bytes(self) -> tf.Tensor:
        """What the slots that have ever been used take."""
        return self.touched * (self._plane_bytes + _BYTES_PER_SLOT)

    def reserve(self, images: tf.Tensor) -> tf.Tensor:
        """Allocates room for so many more. It changes nothing else, so it may safely fail."""
        most = self.touched + tf.cast(images, tf.int64) * self._image.channels
        with require(
            most <= self._edges[-1],
            "The transition store is full: it has no page left for more images. If it came from "
            "a checkpoint, give it the capacity= that it had.",
        ):
            most = tf.identity(most)
        spans = itertools.pairwise(self._edges.tolist())
        for page, (start, end) in zip(self.pages, spans, strict=False):

            def allocate(page: Resizable = page, start: int = start, end: int = end) -> None:
                grown = [page.grow(end - start), self.keys.grow(end), self.uses.grow(end)]
                with tf.control_dependencies(grown):
                    self.allocated.assign(end)

            when((self.allocated == start) & (most > start), allocate)
        return self.allocated.read_value()

    def add(self, leaf: tf.Tensor) -> tf.Tensor:
        """Uses a slot for each plane, after `reserve`. Returns them as `[batch, channels]`."""
        planes = self._image.planes(leaf)
        keys, index = tf.unique(tr.fingerprint(planes))
        slots = tf.reshape(self.slot_of_key.lookup(keys), [-1])
        new = tf.where(slots < 0)
        fresh = self._take_slots(tf.size(new))
        first = tf.math.unsorted_segment_min(tf.range(tf.size(index)), index, tf.size(keys))
        self._write(fresh, tf.gather(planes, tf.gather_nd(first, new)))
        self.keys.scatter(fresh, tf.gather_nd(keys, new))
        self.slot_of_key.insert(tf.gather_nd(keys, new), fresh)
        slots = tf.gather(tf.tensor_scatter_nd_update(slots, new, fresh), index)
        self.uses.scatter_add(slots, tf.ones_like(slots))
        return tf.reshape(slots, [-1, self._image.channels])

    def release(self, slots: tf.Tensor) -> None:
        """Undoes one use of each slot."""
        slots, _, times = tf.unique_with_counts(tf.reshape(slots, [-1]), tf.int64)
        self.uses.scatter_add(slots, -times)
        unused = slots[self.uses.gather(slots) == 0]
        self.slot_of_key.remove(self.keys.gather(unused))
        self.free.assign(tf.concat([self.free.read(), unused], 0))

    def gather(self, slots: tf.Tensor) -> tf.Tensor:
        """The images of `[batch, channels]` slots."""
        places, rows = self._by_page(tf.reshape(slots, [-1]))
        parts = [page.gather(own) for page, own in zip(self.pages, rows, strict=False)]
        return self._image.from_planes(tf.dynamic_stitch(places, parts))

    def _take_slots(self, count: tf.Tensor) -> tf.Tensor:
        free, first = self.free.read(), self.touched.read_value()
        reused = free[:count]
        self.free.assign(free[count:])
        last = self.touched.assign_add(tf.cast(count - tf.size(reused), tf.int64))
        return tf.concat([reused, tf.range(first, last)], 0)

    def _write(self, slots: tf.Tensor, planes: tf.Tensor) -> None:
        for page, places, rows in zip(self.pages, *self._by_page(slots), strict=False):
            page.scatter(rows, tf.gather(planes, places))

    def _by_page(self, slots: tf.Tensor) -> list[list[tf.Tensor]]:
        """For each page, which of these slots are in it, and their rows there."""
        starts = tf.constant(self._edges[:-1])
        page = tf.searchsorted(starts, slots, side="right") - 1
        parts = tf.range(tf.size(slots)), slots - tf.gather(starts, page)
        return [tf.dynamic_partition(part, page, starts.shape[0]) for part in parts]
