"""SMC-DQN's transitions: several steps from real-valued observations, and one from others."""

from typing import Any

import tensorflow as tf

from tfp_dprl.rl.frames import Frames, FrameStream


def is_real_valued(observation: Any, outer_rank: int = 1) -> tf.Tensor:
    """Whether each observation holds anything but whole numbers, and so may never repeat."""
    leaves = tf.nest.flatten(observation)
    found = tf.fill(tf.shape(leaves[0])[:outer_rank], False)
    for leaf in leaves:
        if leaf.dtype.is_floating:
            found |= tf.reduce_any(leaf != tf.floor(leaf), list(range(outer_rank, leaf.shape.rank)))
    return found


class RealValuedFrameStream(FrameStream):
    """Takes one step from an observation that holds whole numbers alone."""

    def _joins(self, frames: Frames) -> tf.Tensor:
        is_real = is_real_valued(frames.observation, 2)
        return tf.stack([tf.roll(is_real, lag, 1) for lag in range(1, self._steps + 1)], 2)
