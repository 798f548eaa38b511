"""Frames that are handed in again, as `Learner.run(iterations=4)` or an uncleared buffer does."""

import tensorflow as tf

from tfp_dprl._graph import when
from tfp_dprl.replay.frames import Frames
from tfp_dprl.replay.transitions import fingerprint

SKIPPED = (
    "tfp_dprl: train got frames that it already has, and did not store them again. Hand in each "
    "frame once: clear the buffer after each call, and run a Learner with iterations=1."
)
STORED = (
    "tfp_dprl: train got the same frames twice in a row, and stored both. That is right if they "
    "happened twice. Otherwise hand in each frame once, or the agent will be too sure of them."
)


class Repeats(tf.Module):
    """Tells a repeat from an equal episode by the number of times that the collect policy acted.

    If another policy collects, nothing can tell them apart, so both are stored. Either way one
    notice is printed.

    Attributes:
      key, length: Of the last chunk.
      calls: How often the collect policy had acted by then.
      was_collected: Whether that chunk's new frames were just those of its calls.
    """

    def __init__(self) -> None:
        super().__init__()
        self.key, self.length, self.calls = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )
        self.was_collected, self.has_told = (tf.Variable(False, trainable=False) for _ in range(2))

    def without(self, frames: Frames, calls: tf.Tensor) -> tuple[Frames, tf.Tensor, tf.Tensor]:
        """The frames that are no repeats, how many were, and a key for each start of the chunk."""
        shape = tf.shape(frames.reward, tf.int64)
        each = fingerprint(
            tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), frames)
        )
        by_time = tf.reduce_sum(tf.reshape(each, shape), 0) * (2 * tf.range(shape[1]) + 1)
        keys = tf.cumsum(tf.pad(by_time, [[1, 0]]))
        starts_alike = tf.gather(keys, tf.minimum(self.length, shape[1])) == self.key
        is_repeat = starts_alike & self.was_collected
        is_repeat &= shape[1] - self.length == calls - self.calls
        repeated = self.length * tf.cast(is_repeat, tf.int64)
        return tf.nest.map_structure(lambda x: x[:, repeated:], frames), repeated, keys

    def note(self, repeated: tf.Tensor, keys: tf.Tensor, calls: tf.Tensor) -> None:
        """Takes note of the chunk for which `without` gave these."""
        length, made = tf.size(keys, tf.int64) - 1, calls - self.calls
        is_alike = (length > 0) & (keys[-1] == self.key) & (made == 0) & ~self.was_collected

        def tell() -> None:
            tf.print(tf.where(repeated > 0, SKIPPED, STORED))
            self.has_told.assign(True)

        when(((repeated > 0) | is_alike) & ~self.has_told, tell)
        self.was_collected.assign(length - repeated == made)
        self.key.assign(keys[-1])
        self.length.assign(length)
        self.calls.assign(calls)
