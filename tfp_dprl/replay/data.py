"""An agent's data: frames in, and a view of the store out."""

from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import Completed, FrameStream
from tfp_dprl.replay.repeats import Repeats
from tfp_dprl.replay.sampling import View
from tfp_dprl.replay.store import TransitionStore

_LONGEST_WAIT = 1000


class Data(tf.Module):
    """Stores a stream of frames, and keeps count of what has not been learnt from.

    Args:
      prior: How many of the first rows are a prior's, and for how many transitions each counts.

    Attributes:
      seen: How many transitions have come in all.
      new: How many have come since the last `take_view`.
      ended: Whether an episode has ended since then.
      unbroken: Steps of each environment since one last did.
    """

    def __init__(
        self,
        spec: Any,
        action_spec: tf.TensorSpec,
        prior: tuple[int, float] = (0, 1.0),
        **room: Any,
    ) -> None:
        super().__init__()
        self._prior_rows, self._prior_worth = prior
        self.store = TransitionStore(spec, action_spec=action_spec, **room)
        self.stream, self.repeats = FrameStream(spec, action_spec), Repeats()
        self.seen, self.new, self.unbroken = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )
        self.ended = tf.Variable(False, trainable=False)

    def add(self, completed: Completed, longest: tf.Tensor) -> tf.Tensor:
        """Returns the new rows. An episode counts as ended after `longest` steps."""
        rows = self.stream.store(completed, self.store)
        with tf.control_dependencies([rows]):  # A full store must leave everything as it was.
            ends = tf.identity(completed.frames.ends_episode[:, 1:])
        unbroken = self.unbroken + tf.shape(ends, tf.int64)[1]
        has_ended = tf.reduce_any(ends) | (unbroken >= longest)
        self.unbroken.assign(tf.where(has_ended, tf.zeros_like(unbroken), unbroken))
        self._count(rows, has_ended)
        return rows

    def add_log(self, batch: tr.Transition) -> tf.Tensor:
        """Adds transitions that are in no order, and returns their rows."""
        rows = self.store.add(batch)
        self.stream.unlink()
        self._count(rows, True)
        return rows

    def worth(self, ids: tf.Tensor) -> tf.Tensor:
        """For how many transitions each of these rows counts."""
        if not self._prior_rows:
            return tf.ones_like(ids, tf.float32)
        is_prior = self.seen - tf.cast(self.store.age(ids), tf.int64) <= self._prior_rows
        return tf.where(is_prior, self._prior_worth, 1.0)

    def is_due(self, period: int) -> tf.Tensor:
        """Whether an episode has ended or `period` steps have come, and they are worth an update.

        An update reads a number for each row. Waiting for a share of them keeps its cost flat.
        """
        enough = tf.cast(self.store.size, tf.float32) * constants.UPDATE_SHARE
        is_enough = tf.cast(self.new, tf.float32) > tf.minimum(enough, _LONGEST_WAIT)
        return is_enough & (self.ended | (self.new >= period))

    def take_view(self, by_position: bool, is_log: bool = False) -> View:
        """The data for an update. From here on, none are new."""
        new, ended = tf.cast(self.new, tf.int32), self.ended | is_log
        self.new.assign(0)
        self.ended.assign(False)
        return View(self.store, by_position, new, self.seen.read_value(), ended, is_log, self.worth)

    def _count(self, rows: tf.Tensor, has_ended: Any) -> None:
        for counter in (self.seen, self.new):
            counter.assign_add(tf.size(rows, tf.int64))
        self.ended.assign(self.ended | has_ended)
