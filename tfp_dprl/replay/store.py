"""Every transition seen so far, in order, each linked to the next of its episode."""

from typing import Any

import tensorflow as tf

from tfp_dprl._checks import check_count
from tfp_dprl._format import Numbered
from tfp_dprl._graph import require, when
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.observations import Observations
from tfp_dprl.replay.resizable import Resizable

DEFAULT_BYTES = 4 * 2**30
_BYTES_PER_ROW = 40  # The scalar columns.
_BYTES_PER_ENTRY = 8  # Of an action, at most.

_FULL = (
    "The transition store is full at {} transitions, and this experience was not added. "
    "Build the agent with a larger capacity=, or with sliding_window=True to forget the oldest. "
    "Its checkpoints load into either."
)


class TransitionStore(Numbered, tf.Module):
    """A store that grows up to `capacity` rows and then raises; it never evicts unasked.

    A row is one step. While every observation is one-hot, only the positions of the ones are kept.
    Images are kept in their own dtype, each distinct plane once. Planes count as equal when their
    64-bit hashes are; among a million distinct ones, the chance that any two are merged wrongly is
    3e-8. A checkpoint loads into a store of a larger capacity, or with a sliding window, which is
    then at least as long as the rows that it holds.

    Args:
      observation_spec: A `tf.TensorSpec`, or a nest of them.
      capacity: The most rows. By default, as many as fit in 4 GiB.
      sliding_window: Keep the latest `capacity` transitions, and forget the rest.
      action_spec: Of `Transition.action`, without the batch axis. By default one int32.

    Attributes:
      successor: For each row, that of the next step in its episode, or -1.
      priority: For each row, how much it should be sampled; 1 until it is set.
      was_full: Gives whether the last `add` found no room.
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
        self._add_format_number()
        # How much images share is known only as they come, so their bytes are counted then.
        self._counts_bytes = capacity is None and not sliding_window
        action_spec = action_spec or tr.ONE_INTEGER
        row_bytes = _BYTES_PER_ROW + Observations.row_bytes(observation_spec)
        row_bytes += _BYTES_PER_ENTRY * (action_spec.shape.num_elements() - 1)
        picture_bytes = Observations.picture_bytes(observation_spec)
        self._most_written_out = DEFAULT_BYTES // (row_bytes + sliding_window * picture_bytes)
        if capacity is None:
            is_small = self._counts_bytes and tr.may_be_one_hot(observation_spec)
            least = _BYTES_PER_ROW + Observations.recalled_bytes(observation_spec)
            capacity = DEFAULT_BYTES // least if is_small else self._most_written_out
        check_count("capacity", capacity, high=2**30)
        self.capacity, self._sliding_window, self._row_bytes = capacity, sliding_window, row_bytes
        self._spec = lambda: observation_spec  # Behind a function: checkpoints would track a nest.
        most = DEFAULT_BYTES // max(picture_bytes, 1) if self._counts_bytes else capacity
        self.observations = Observations(observation_spec, most)
        self.num_rows, self.oldest, self.allocated = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )
        self.action = Resizable(action_spec.dtype, action_spec.shape)
        self.reward, self.discount, self.priority = (Resizable(tf.float32) for _ in range(3))
        self.successor = Resizable(tf.int32)
        was_full = tf.Variable(False, trainable=False)
        self.was_full = lambda: was_full  # It is not for checkpoints.

    @property
    def size(self) -> tf.Tensor:
        """The number of rows."""
        return tf.cast(self.num_rows, tf.int32)

    @property
    def num_transitions(self) -> tf.Tensor:
        """The same, as int64."""
        return self.num_rows.read_value()

    def add(self, batch: tr.Transition) -> tf.Tensor:
        """Adds transitions, or none of them if there is no room.

        Returns the row of each, or -1 for any that a sliding window has already passed.
        """
        total, size = tr.batch_size(batch), self.size
        most = self._most_rows(batch)
        if self._sliding_window:
            window, oldest = tf.maximum(self.capacity, size), tf.cast(self.oldest, tf.int32)
            passed = tf.maximum(total - window, 0)
            batch, turn = tr.take(batch, tf.range(passed, total)), tf.range(total - passed)
            reused = turn - (window - size)
            ids = tf.where(reused < 0, size + turn, (oldest + reused) % tf.maximum(size, 1))
        else:
            has_room = size + total <= most
            if self._counts_bytes and self.observations.pools:
                used = self.num_rows * self._row_bytes + self.observations.bytes
                has_room &= used <= DEFAULT_BYTES
            with require(~self.was_full().assign(~has_room & (total > 0)), _FULL, size):
                ids = tf.range(size, size + total)
        with self._room_for(ids, most):
            ids = tf.identity(ids)

        self.num_rows.assign_add(tf.math.count_nonzero(ids >= size))
        self.action.scatter(ids, batch.action)
        self.reward.scatter(ids, batch.reward)
        self.discount.scatter(ids, batch.discount)
        self.priority.scatter(ids, tf.ones_like(ids, tf.float32))
        self.successor.scatter(ids, -tf.ones_like(ids))
        replaced = ids[ids < size] if self._sliding_window else None
        self.observations.write(ids, (batch.observation, batch.next_observation), replaced)
        if replaced is None:
            return ids
        self.oldest.assign(tf.cast((oldest + tf.size(replaced)) % window, tf.int64))
        return tf.pad(ids, [[passed, 0]], constant_values=-1)

    def link(self, earlier: tf.Tensor, later: tf.Tensor) -> None:
        """Makes each `later` row the next step of an `earlier` one, where that is not -1."""
        pairs = tf.gather(tf.stack([earlier, later]), tf.where(earlier >= 0)[:, 0], axis=1)
        self.successor.scatter(*tf.unstack(pairs, 2))

    def read(self, ids: tf.Tensor) -> tr.Transition:
        """The transitions in these rows."""
        return self.observations.in_cheapest_form(
            lambda by_position: tr.written_out(self.gather(ids, by_position), self._spec())
        )

    def gather(self, ids: tf.Tensor, by_position: bool) -> tr.Transition:
        """As `read`. With `by_position`, one-hot observations are given by their positions."""
        return tr.Transition(
            self.observations.read(0, ids, by_position),
            self.action.gather(ids),
            self.reward.gather(ids),
            self.discount.gather(ids),
            self.observations.read(1, ids, by_position),
        )

    def by_age(self, ages: tf.Tensor) -> tf.Tensor:
        """The rows that came so many before the newest."""
        return (tf.cast(self.oldest, tf.int32) - 1 - ages) % self.size

    def age(self, ids: tf.Tensor) -> tf.Tensor:
        """How many rows came after each of these."""
        return self.by_age(ids)  # That map is its own inverse.

    def _most_rows(self, batch: tr.Transition) -> tf.Tensor | int:
        """Once `batch` is added. By default there is room for more while all are one-hot."""
        if not self._counts_bytes or self.capacity == self._most_written_out:
            return self.capacity
        positions = [tr.one_hot_position(x) for x in (batch.observation, batch.next_observation)]
        stays_one_hot = self.observations.is_one_hot & tf.reduce_all(tf.stack(positions) >= 0)
        return tf.where(stays_one_hot, self.capacity, self._most_written_out)

    def _room_for(self, ids: tf.Tensor, most: tf.Tensor | int) -> Any:
        """A context that waits until these rows have memory. Until then nothing changes."""
        needed = tf.cast(tf.reduce_max(tf.pad(ids + 1, [[1, 0]])), tf.int64)

        def grow() -> None:
            length = tf.maximum(needed, tf.minimum(2 * self.allocated, tf.cast(most, tf.int64)))
            scalars = (self.action, self.reward, self.discount, self.priority, self.successor)
            lengths = [column.grow(tf.cast(length, tf.int32)) for column in scalars]
            with tf.control_dependencies(
                [*lengths, *self.observations.grow(tf.cast(length, tf.int32))]
            ):
                self.allocated.assign(length)

        when(needed > self.allocated, grow)
        return tf.control_dependencies(
            [self.allocated.read_value(), *self.observations.reserve(tf.size(ids))]
        )
