"""The columns in which a store keeps each row's observation and next observation."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfp_dprl._graph import when
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import images
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.planes import PlanePool
from tfp_dprl.replay.resizable import Resizable

# Two a row; as many again while a window is replaced at once; and room is taken before it is known
# which are new.
_IMAGES_PER_ROW = 6

Result = TypeVar("Result")


class Observations(tf.Module):
    """Side 0 is the observation, and side 1 the next.

    Args:
      spec: A `tf.TensorSpec`, or a nest of them.
      most_rows: The most rows whose images may all differ.

    Attributes:
      is_one_hot: Whether every observation so far is. Only `positions` are then kept.
      leaves: For each side, a column for each leaf. That of an image has its slots in its pool.
      pools: By the number of the leaf.
      recalled: For each side, a column for each further field of `Remembered` observations.
    """

    def __init__(self, spec: Any, most_rows: int) -> None:
        super().__init__()
        self.recalled = [
            {name: Resizable(leaf.dtype, leaf.shape) for name, leaf in _recalled(spec).items()}
            for _ in range(2)
        ]
        spec = tr.present(spec)
        self._spec = lambda: spec  # Behind a function, so that checkpoints do not track the nest.
        self._may_be_one_hot = tr.may_be_one_hot(spec)
        self.is_one_hot = tf.Variable(self._may_be_one_hot, trainable=False)
        self.positions = [Resizable(tf.int32) for _ in range(2)]
        self.leaves = [[Resizable(c.dtype, c.shape) for c in _columns(spec)] for _ in range(2)]
        self.pools = {
            str(i): PlanePool(image, _IMAGES_PER_ROW * most_rows)
            for i, image in enumerate(images.find(spec))
            if image
        }

    @staticmethod
    def row_bytes(spec: Any) -> int:
        """What a row takes beside the pools."""
        return 2 * sum(map(_bytes, _columns(spec)))

    @staticmethod
    def recalled_bytes(spec: Any) -> int:
        """The part of that which a row takes even while all are one-hot."""
        return 2 * sum(map(_bytes, _recalled(spec).values()))

    @staticmethod
    def picture_bytes(spec: Any) -> int:
        """Of the images in one observation."""
        return sum(_bytes(leaf) for leaf in tf.nest.flatten(spec) if images.Image.of(leaf))

    @property
    def bytes(self) -> tf.Tensor | int:
        """What the pools take."""
        return sum(pool.bytes for pool in self.pools.values())

    def in_cheapest_form(self, use: Callable[[bool], Result]) -> Result:
        """Calls `use(by_position)`, saying whether `read` may give one-hot positions."""
        if not self._may_be_one_hot:
            return use(False)
        return tf.cond(self.is_one_hot, lambda: use(True), lambda: use(False))

    def read(self, side: int | tf.Tensor, ids: tf.Tensor, by_position: bool) -> Any:
        """Of these rows. `side` is 0 or 1, or a boolean for each row that says whether it is 1."""

        def gather(columns: Sequence[Resizable]) -> tf.Tensor:
            if isinstance(side, int):
                return columns[side].gather(ids)
            return tr.select(side, columns[1].gather(ids), columns[0].gather(ids))

        if by_position:
            observation = OneHot(gather(self.positions))
        else:
            leaves = [gather(columns) for columns in zip(*self.leaves, strict=True)]
            for i, pool in self.pools.items():
                leaves[int(i)] = pool.gather(leaves[int(i)])
            observation = tf.nest.pack_sequence_as(self._spec(), leaves)
        more = {name: gather([own[name] for own in self.recalled]) for name in self.recalled[0]}
        return tr.Remembered(observation, **more) if more else observation

    def grow(self, length: tf.Tensor) -> list[tf.Tensor]:
        """Lengthens the columns. Returns what to wait for, like `reserve`."""
        written = tf.where(self.is_one_hot, 0, length)
        grown = [column.grow(written) for column in tf.nest.flatten(self.leaves)]
        return grown + [
            column.grow(length) for column in tf.nest.flatten([self.positions, self.recalled])
        ]

    def reserve(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """Takes the memory that the images of so many more rows may need."""
        return [pool.reserve(2 * rows) for pool in self.pools.values()]

    def write(self, ids: tf.Tensor, sides: Sequence[Any], replaced: tf.Tensor | None) -> None:
        """Fills these rows, of which those in `replaced` were in use."""
        for columns, side in zip(self.recalled, sides, strict=True):
            for name, values in _recalled(side).items():
                columns[name].scatter(ids, values)
        sides = list(map(tr.present, sides))
        if self._may_be_one_hot:
            positions = [tr.one_hot_position(side) for side in sides]
            for column, position in zip(self.positions, positions, strict=True):
                column.scatter(ids, position)
            when(self.is_one_hot & tf.reduce_any(tf.stack(positions) < 0), self._write_out)

        def write_leaves() -> None:
            both = zip(*map(tf.nest.flatten, sides), strict=True)
            for i, (columns, pair) in enumerate(
                zip(zip(*self.leaves, strict=True), both, strict=True)
            ):
                if pool := self.pools.get(str(i)):
                    with tf.control_dependencies([ids]):
                        first = pool.add(pair[0])
                    with tf.control_dependencies([first]):  # In turn, to halve the memory.
                        pair = first, pool.add(pair[1])
                    if replaced is not None:
                        pool.release(tf.concat([c.gather(replaced) for c in columns], 0))
                for column, values in zip(columns, pair, strict=True):
                    column.scatter(ids, values)

        when(~self.is_one_hot, write_leaves)

    def _write_out(self) -> None:
        self.is_one_hot.assign(False)
        for positions, (column,) in zip(self.positions, self.leaves, strict=True):
            column.assign(tr.dense(OneHot(positions.read()), self._spec()))


def _recalled(observation: Any) -> dict[str, Any]:
    names = tr.Remembered._fields[1:] if isinstance(observation, tr.Remembered) else ()
    return {name: getattr(observation, name) for name in names}


def _columns(spec: Any) -> list[tf.TensorSpec]:
    pairs = zip(tf.nest.flatten(spec), images.find(spec), strict=True)
    return [tf.TensorSpec([image.channels], tf.int64) if image else leaf for leaf, image in pairs]


def _bytes(spec: tf.TensorSpec) -> int:
    return spec.shape.num_elements() * (8 if spec.dtype == tf.int32 else spec.dtype.size)
