"""Every transition seen so far, equal ones merged into one row with a count."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfp_dprl._checks import check_count
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._assertions import require
from tfp_dprl.rl._loops import when
from tfp_dprl.rl.observations import Observations
from tfp_dprl.rl.resizable import Resizable

DEFAULT_BYTES = 4 * 2**30
_BYTES_PER_ROW = 100  # The scalar columns and an entry of the hash table.
_BYTES_PER_ENTRY = 8  # Of an action, at most.

# A fit looks at a random part of a larger store, which keeps its cost flat.
ROWS_PER_FIT = 16_384

FULL = (
    "The transition store is full at {} distinct transitions, and this experience was not added. "
    "Build the agent with a larger capacity=, or with sliding_window=True to forget the oldest. "
    "Its checkpoints load into either."
)

Reader: TypeAlias = Callable[[tf.Tensor], tr.Transition]


class Rows(NamedTuple):
    """Rows of a store, without their observations, which may be large.

    Attributes:
      ids: `[rows]`, for `read`.
      count: `[rows]` float32, how often each transition was seen.
      state_key: `[rows]`, equal where the observation is.
      action: As in a `Transition`.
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

    While every observation is one-hot, only the positions of the ones are kept. Images are kept
    in their own dtype, each distinct plane once. Transitions, and planes, count as equal when their
    64-bit hashes are; among a million distinct ones, the chance that any two are merged wrongly is
    3e-8. A checkpoint loads into a store of a larger capacity, or with a sliding window, which is
    then at least as long as the rows that it holds.

    Args:
      observation_spec: A `tf.TensorSpec`, or a nest of them.
      capacity: The most rows. By default, as many as fit in 4 GiB.
      sliding_window: Keep the latest `capacity` transitions, unmerged, and forget the rest.
      action_spec: Of `Transition.action`, without the batch axis. By default one int32.
    """

    def __init__(
        self,
        observation_spec: Any,
        *,
        capacity: int | None = None,
        sliding_window: bool = False,
        action_spec: tf.TensorSpec | None = None,
    ) -> None:
        super().__init__()
        # How much images share is known only as they come, so their bytes are counted then.
        self._counts_bytes = capacity is None and not sliding_window
        action_spec = action_spec or tr.ONE_INTEGER
        row_bytes = _BYTES_PER_ROW + Observations.row_bytes(observation_spec)
        row_bytes += _BYTES_PER_ENTRY * (action_spec.shape.num_elements() - 1)
        picture_bytes = Observations.picture_bytes(observation_spec)
        if capacity is None:
            capacity = DEFAULT_BYTES // (row_bytes + sliding_window * picture_bytes)
        check_count("capacity", capacity, high=2**30)
        self.capacity = capacity
        self._spec, self._sliding_window, self._row_bytes = (
            observation_spec,
            sliding_window,
            row_bytes,
        )
        most = DEFAULT_BYTES // max(picture_bytes, 1) if self._counts_bytes else capacity
        self.observations = Observations(observation_spec, most)
        self._num_rows, self._num_merged, self._oldest, self._allocated = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(4)
        )
        self._row_of_key = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        self._count, self._state_key = Resizable(tf.int64), Resizable(tf.int64)
        self._action = Resizable(action_spec.dtype, action_spec.shape)
        self._reward, self._discount = Resizable(tf.float32), Resizable(tf.float32)

    @property
    def size(self) -> tf.Tensor:
        """The number of rows."""
        return tf.cast(self._num_rows, tf.int32)

    @property
    def num_transitions(self) -> tf.Tensor:
        """The sum of the rows' counts, as int64."""
        return self._num_rows + self._num_merged

    def add(self, batch: tr.Transition) -> tf.Tensor:
        """Adds transitions, or none of them if there is no room. Returns the row of each."""
        return self._slide(batch) if self._sliding_window else self._merge(batch)

    def counts(self, ids: tf.Tensor) -> tf.Tensor:
        """How often each of these rows was seen, as float32."""
        return tf.cast(self._count.gather(ids), tf.float32)

    def read(self, ids: tf.Tensor) -> tr.Transition:
        """The transitions in these rows."""
        return self.observations.in_cheapest_form(
            lambda by_position: tr.written_out(self._reader(by_position)(ids), self._spec)
        )

    def _reader(self, by_position: bool) -> Reader:
        return lambda ids: tr.Transition(
            self.observations.read(0, ids, by_position),
            self._action.gather(ids),
            self._reward.gather(ids),
            self._discount.gather(ids),
            self.observations.read(1, ids, by_position),
        )

    def _rows(self, limit: int, read: Reader, seed: tf.Tensor) -> Rows:
        """All rows, or a random `limit` of them."""
        ids, _ = subsample(self.size, limit, seed)
        columns = (column.gather(ids) for column in (self._state_key, self._action, self._reward))
        keys, actions, rewards = columns
        return Rows(ids, self.counts(ids), keys, actions, rewards, read)

    def _merge(self, batch: tr.Transition) -> tf.Tensor:
        keys, key_index = tf.unique(tr.fingerprint(batch))
        ids = tf.cast(self._row_of_key.lookup(keys), tf.int32)
        ids.set_shape(keys.shape)
        is_new, size = ids < 0, self.size
        ids = tf.where(is_new, size + tf.cumsum(tf.cast(is_new, tf.int32)) - 1, ids)
        first = tf.math.unsorted_segment_min(tf.range(tf.size(key_index)), key_index, tf.size(keys))
        has_room = ids < self.capacity
        if self._counts_bytes:
            has_room &= self._num_rows * self._row_bytes + self.observations.bytes <= DEFAULT_BYTES
        with require(has_room | ~is_new, FULL, size):
            ids = tf.identity(ids)
        with self._room_for(ids[is_new]):
            ids = tf.identity(ids)
        new_ids = ids[is_new]
        self._write(new_ids, tr.take(batch, first[is_new]), size)
        self._row_of_key.insert(keys, tf.cast(ids, tf.int64))
        ids = tf.gather(ids, key_index)
        self._num_merged.assign_add(tf.cast(tf.size(ids) - tf.size(new_ids), tf.int64))
        self._count.scatter_add(ids, tf.ones_like(ids, tf.int64))
        return ids

    def _slide(self, batch: tr.Transition) -> tf.Tensor:
        """Fills the free rows, and then takes the oldest."""
        total, size, oldest = tr.batch_size(batch), self.size, tf.cast(self._oldest, tf.int32)
        window = tf.maximum(self.capacity, size)
        kept = tf.range(tf.maximum(total - window, 0), total)
        turn = tf.range(tf.size(kept))
        reused = turn - (window - size)
        ids = tf.where(reused < 0, size + turn, (oldest + reused) % tf.maximum(size, 1))
        with self._room_for(ids):
            ids = tf.identity(ids)
        self._num_merged.assign_sub(tf.reduce_sum(self._count.gather(ids[ids < size]) - 1))
        # Rows that were merged before the window began may now change.
        table = self._row_of_key
        when(table.size() > 0, lambda: table.remove(table.export()[0]))
        self._write(ids, tr.take(batch, kept), size)
        self._count.scatter(ids, tf.ones_like(ids, tf.int64))
        oldest += tf.math.count_nonzero(ids < size, dtype=tf.int32)
        self._oldest.assign(tf.cast(oldest % window, tf.int64))
        return ids

    def _room_for(self, ids: tf.Tensor) -> Any:
        """A context that waits until these rows have memory. Until then nothing changes."""
        needed = tf.cast(tf.reduce_max(tf.pad(ids + 1, [[1, 0]])), tf.int64)

        def grow() -> None:
            length = tf.maximum(needed, tf.minimum(2 * self._allocated, self.capacity))
            scalars = (self._count, self._state_key, self._action, self._reward, self._discount)
            lengths = [column.grow(tf.cast(length, tf.int32)) for column in scalars]
            with tf.control_dependencies(
                [*lengths, *self.observations.grow(tf.cast(length, tf.int32))]
            ):
                self._allocated.assign(length)

        when(needed > self._allocated, grow)
        return tf.control_dependencies(
            [self._allocated.read_value(), *self.observations.reserve(tf.size(ids))]
        )

    def _write(self, ids: tf.Tensor, batch: tr.Transition, size: tf.Tensor) -> None:
        """Rows below `size` are replaced."""
        self._num_rows.assign_add(tf.math.count_nonzero(ids >= size))
        self._state_key.scatter(ids, tr.state_keys(batch.observation))
        self._action.scatter(ids, batch.action)
        self._reward.scatter(ids, batch.reward)
        self._discount.scatter(ids, batch.discount)
        replaced = ids[ids < size] if self._sliding_window else None
        self.observations.write(ids, (batch.observation, batch.next_observation), replaced)
