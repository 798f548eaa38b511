"""An agent's data: frames in, stored transitions out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat, when
from tfp_dprl.rl.frames import Frames, FrameStream
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.store import ROWS_PER_FIT, Reader, Rows, TransitionStore, subsample

LOST_FRAMES = (
    "tfp_dprl: train got an episode without its first frames. If the buffer dropped them, raise "
    "its max_length above the length of an episode."
)


class Data(tf.Module):
    """Stores the transitions of a stream, and remembers which have not been learnt from.

    Attributes:
      pending: The row of each such transition.
      waiting: How many steps have come since the last `clear_pending`.
      ended: Whether an episode has ended since then.
      unbroken: Steps of each environment since one last did.
      seen: How many transitions have come in all.
    """

    def __init__(self, stream: FrameStream, store: TransitionStore) -> None:
        super().__init__()
        self.stream, self.store = stream, store
        self.pending = Resizable(tf.int32)
        self.waiting, self.unbroken, self.seen = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )
        self.ended = tf.Variable(False, trainable=False)

    def add(self, frames: Frames, batch: tr.Transition, longest: tf.Tensor) -> Frames:
        """Stores `batch`, which `stream` found in `frames`. Returns those, once that is done.

        An episode counts as ended after `longest` steps.
        """
        rows = self.store.add(batch)
        with tf.control_dependencies([rows]):  # A full store must leave everything as it was.
            frames = tf.nest.map_structure(tf.identity, frames)
        self.note(rows)
        self.waiting.assign_add(tf.math.count_nonzero(frames.acted))
        unbroken = self.unbroken + tf.shape(frames.reward, tf.int64)[1]
        ends = tf.reduce_any(frames.ends_episode) | (unbroken >= longest)
        self.unbroken.assign(tf.where(ends, tf.zeros_like(unbroken), unbroken))
        self.ended.assign(self.ended | ends)
        when(self.stream.misses_a_start(frames), lambda: tf.print(LOST_FRAMES))
        self.stream.advance(frames)
        return frames

    def note(self, rows: tf.Tensor) -> None:
        """Takes note of the rows of transitions that were added to the store."""
        self.pending.assign(tf.concat([self.pending.read(), rows], 0))
        self.seen.assign_add(tf.size(rows, tf.int64))

    def clear_pending(self) -> None:
        self.pending.assign(tf.zeros([0], tf.int32))
        self.waiting.assign(0)
        self.ended.assign(False)

    def view(self, by_position: bool, is_log: bool = False) -> "View":
        read, ended = self.store._reader(by_position), self.ended | is_log
        return View(self.store, read, self.pending.read(), self.seen.value(), ended, is_log)


class View(NamedTuple):
    """The data as a posterior reads them during one update.

    Attributes:
      store: Everything.
      read: Gives the transitions in some rows, in the store's cheapest form.
      pending: The row of each transition that is new since the last update.
      seen: How many transitions have come in all.
      ended: Whether an episode has ended since the last update.
      is_log: Whether they are all that there will be for now, so that nothing can be tried out.
    """

    store: TransitionStore
    read: Reader
    pending: tf.Tensor
    seen: tf.Tensor
    ended: tf.Tensor
    is_log: bool

    def rows(self, seed: tf.Tensor) -> Rows:
        """All rows, or a random part of a large store."""
        return self.store._rows(ROWS_PER_FIT, self.read, seed)

    def sample(self, limit: int, seed: tf.Tensor) -> tr.Transition:
        """All transitions, or a random `limit` of them, each row as often as it was seen."""
        edges = tf.cumsum(self.store._count.gather(tf.range(self.store.size)))
        chosen, _ = subsample(tf.cast(edges[-1], tf.int32), limit, seed)
        return self.read(tf.searchsorted(edges, tf.cast(chosen, tf.int64), side="right"))

    def in_blocks(
        self, ids: tf.Tensor, counts: tf.Tensor, size: int, use: Callable[..., Any]
    ) -> None:
        """Calls `use(transitions, counts)` on at most `size` of these rows at a time."""

        def block(i: tf.Tensor) -> None:
            part = slice(i * size, (i + 1) * size)
            use(self.read(ids[part]), counts[part])

        repeat((tf.size(ids) + size - 1) // size, block)
