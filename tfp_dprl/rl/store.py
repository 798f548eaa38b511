"""Every transition seen so far, equal ones merged into one row with a count."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import check_count, require
from tfp_dprl.rl.resizable import Resizable

DEFAULT_BYTES = 4 * 2**30
_BYTES_PER_ROW = 100  # The scalar columns and an entry of the hash table.

# A fit looks at a random part of a larger store, which keeps its cost flat.
ROWS_PER_FIT = 16_384

Result = TypeVar("Result")
Reader: TypeAlias = Callable[[tf.Tensor], tr.Transition]


class Rows(NamedTuple):
    """Rows of a store, without their observations, which may be large.

    Attributes:
      ids: `[rows]`, for `read`.
      count: `[rows]` float32, how often each transition was seen.
      state_key: `[rows]`, equal where the observation is.
      action: `[rows]`.
      reward: `[rows]`.
      read: Gives the transitions of some `ids`.
    """

    ids: tf.Tensor
    count: tf.Tensor
    state_key: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    read: Reader

    @classmethod
    def of(cls, batch: tr.Transition, counts: tf.Tensor) -> "Rows":
        """The transitions of a batch, as rows."""
        keys = tr.state_keys(batch.observation)
        ids = tf.range(tf.size(counts))
        return cls(ids, counts, keys, batch.action, batch.reward, lambda i: tr.take(batch, i))


def subsample(
    size: tf.Tensor, limit: tf.Tensor | int, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """All of `range(size)`, or if that is more than `limit`, one from each of `limit` strata.

    Also returns how many each stands for, as float32, which makes sums unbiased.
    """
    count = tf.minimum(size, limit)
    edges = tf.range(count + 1, dtype=tf.int64) * tf.cast(size, tf.int64)
    edges = tf.cast(edges // tf.cast(tf.maximum(count, 1), tf.int64), tf.int32)
    widths = edges[1:] - edges[:-1]
    draws = tf.random.stateless_uniform([count], seed, 0, tf.int32.max, tf.int32)
    return edges[:-1] + draws % widths, tf.cast(widths, tf.float32)


class TransitionStore(tf.Module):
    """A store that grows up to `capacity` rows and then raises; it never evicts unasked.

    While every observation is one-hot, only the positions of the ones are kept.
    Transitions count as equal when their 64-bit hashes are; among a million distinct
    ones, the chance that any two are merged wrongly is 3e-8.

    Args:
      observation_spec: A `tf.TensorSpec`, or a nest of them.
      capacity: The most rows. By default, as many as fit in 4 GiB written out.
      sliding_window: Keep the latest `capacity` transitions, unmerged, and forget the rest.
    """

    def __init__(
        self, observation_spec: Any, *, capacity: int | None = None, sliding_window: bool = False
    ) -> None:
        super().__init__()
        leaves = tf.nest.flatten(observation_spec)
        if capacity is None:
            size = sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in leaves)
            capacity = DEFAULT_BYTES // (2 * size + _BYTES_PER_ROW)
        check_count("capacity", capacity, high=2**30)
        self.capacity = capacity
        self._spec = observation_spec
        self._sliding_window = sliding_window
        self._may_be_one_hot = tr.may_be_one_hot(observation_spec)

        self._num_written = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._num_merged = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._allocated = tf.Variable(0, trainable=False)
        self._one_hot = tf.Variable(self._may_be_one_hot, trainable=False)
        self._row_of_key = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        self._count, self._state_key = Resizable(tf.int64), Resizable(tf.int64)
        self._action = Resizable(tf.int32)
        self._reward, self._discount = Resizable(tf.float32), Resizable(tf.float32)
        # Each of these is a pair: the observation's columns, then the next observation's.
        self._positions = [Resizable(tf.int32) for _ in range(2)]
        self._leaves = [[Resizable(leaf.dtype, leaf.shape) for leaf in leaves] for _ in range(2)]

    @property
    def size(self) -> tf.Tensor:
        """The number of rows."""
        return tf.cast(tf.minimum(self._num_written, self.capacity), tf.int32)

    @property
    def num_transitions(self) -> tf.Tensor:
        """The sum of the rows' counts, as int64."""
        return tf.cast(self.size, tf.int64) + self._num_merged

    def add(self, batch: tr.Transition) -> tf.Tensor:
        """Adds transitions, or none of them if there is no room. Returns the row of each."""
        if self._sliding_window:
            total = tr.batch_size(batch)
            ids = (self._num_written + tf.range(total, dtype=tf.int64)) % self.capacity
            kept = tf.range(tf.maximum(total - self.capacity, 0), total)
            ids = tf.gather(tf.cast(ids, tf.int32), kept)
            self._write(ids, tr.take(batch, kept), total)
            self._count.scatter(ids, tf.ones_like(ids, tf.int64))
            return ids

        keys, key_index = tf.unique(tr.fingerprint(batch))
        ids = tf.cast(self._row_of_key.lookup(keys), tf.int32)
        ids.set_shape(keys.shape)
        is_new = ids < 0
        ids = tf.where(is_new, self.size + tf.cumsum(tf.cast(is_new, tf.int32)) - 1, ids)
        first = tf.math.unsorted_segment_min(tf.range(tf.size(key_index)), key_index, tf.size(keys))
        with require(
            ids < self.capacity,
            f"The transition store is full at {self.capacity:,} distinct transitions, and this "
            "experience was not added. Build the agent with a larger capacity= (its checkpoints "
            "still load), or with sliding_window=True to forget the oldest.",
        ):
            ids = tf.identity(ids)
        new_ids = ids[is_new]
        self._write(new_ids, tr.take(batch, first[is_new]), tf.size(new_ids))
        self._row_of_key.insert(keys, tf.cast(ids, tf.int64))
        ids = tf.gather(ids, key_index)
        self._num_merged.assign_add(tf.cast(tf.size(ids) - tf.size(new_ids), tf.int64))
        self._count.variable.scatter_add(tf.IndexedSlices(tf.ones_like(ids, tf.int64), ids))
        return ids

    def counts(self, ids: tf.Tensor) -> tf.Tensor:
        """How often each of these rows was seen, as float32."""
        return tf.cast(self._count.gather(ids), tf.float32)

    def read(self, ids: tf.Tensor) -> tr.Transition:
        """The transitions in these rows."""
        return self._in_cheapest_form(
            lambda by_position: tr.written_out(self._reader(by_position)(ids), self._spec)
        )

    def _in_cheapest_form(self, use: Callable[[bool], Result]) -> Result:
        """Calls `use(by_position)`, saying whether `_reader` may give one-hot positions."""
        if not self._may_be_one_hot:
            return use(False)
        return tf.cond(self._one_hot, lambda: use(True), lambda: use(False))

    def _reader(self, by_position: bool) -> Reader:
        observations = self._by_position if by_position else self._written_out
        return lambda ids: tr.Transition(
            observations(0, ids),
            self._action.gather(ids),
            self._reward.gather(ids),
            self._discount.gather(ids),
            observations(1, ids),
        )

    def _rows(self, limit: int, read: Reader, seed: tf.Tensor) -> Rows:
        """All rows, or a random `limit` of them."""
        ids, _ = subsample(self.size, limit, seed)
        columns = (column.gather(ids) for column in (self._state_key, self._action, self._reward))
        keys, actions, rewards = columns
        return Rows(ids, self.counts(ids), keys, actions, rewards, read)

    def _by_position(self, side: int, ids: tf.Tensor) -> OneHot:
        return OneHot(self._positions[side].gather(ids))

    def _written_out(self, side: int, ids: tf.Tensor) -> Any:
        return tf.nest.pack_sequence_as(self._spec, [c.gather(ids) for c in self._leaves[side]])

    def _write(self, ids: tf.Tensor, batch: tr.Transition, num_written: tf.Tensor) -> None:
        self._num_written.assign_add(tf.cast(num_written, tf.int64))
        tf.cond(self.size > self._allocated, self._grow, lambda: None)
        self._state_key.scatter(ids, tr.state_keys(batch.observation))
        self._action.scatter(ids, batch.action)
        self._reward.scatter(ids, batch.reward)
        self._discount.scatter(ids, batch.discount)

        sides = (batch.observation, batch.next_observation)
        positions = [tr.one_hot_position(side) for side in sides]
        for column, position in zip(self._positions, positions, strict=True):
            column.scatter(ids, position)
        if self._may_be_one_hot:
            is_one_hot = tf.reduce_all(tf.stack(positions) >= 0)
            tf.cond(self._one_hot & ~is_one_hot, self._stop_using_positions, lambda: None)

        def write_leaves() -> None:
            columns = tf.nest.flatten(self._leaves)
            for column, leaf in zip(columns, tf.nest.flatten(sides), strict=True):
                column.scatter(ids, leaf)

        tf.cond(self._one_hot, lambda: None, write_leaves)

    def _grow(self) -> None:
        length = tf.minimum(tf.maximum(self.size, 2 * self._allocated), self.capacity)
        self._allocated.assign(length)
        scalars = (self._count, self._state_key, self._action, self._reward, self._discount)
        for column in (*scalars, *self._positions):
            column.grow(length)
        for column in tf.nest.flatten(self._leaves):
            column.grow(tf.where(self._one_hot, 0, length))

    def _stop_using_positions(self) -> None:
        self._one_hot.assign(False)
        for side, (column,) in enumerate(self._leaves):
            stored = self._by_position(side, tf.range(self._allocated))
            column.assign(tr.dense(stored, self._spec))
