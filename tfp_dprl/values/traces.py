"""A linear recurrence over an episode's observations and actions, with fixed poles.

Each entry passes through a chain of moving averages, from one that holds the last step to one that
holds the first. A linear map of the inputs commutes with such filters, so a layer that is trained
on them gets the gradient through the whole episode. They do not change as it learns, so they are
stored with each row, and counted.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values import inputs
from tfp_dprl.values.actions import Actions


class Traces:
    """Stages are `[batch, stages, channels]`, and a signal `[batch, channels]`.

    Attributes:
      shape: Of one episode's stages.
      size: Their number in all.
    """

    def __init__(self, actions: Actions) -> None:
        self._actions, self._specs = actions, tf.nest.flatten(actions.input_spec)
        sizes = [*map(inputs.vector_size, self._specs), actions.vector_size]
        *seen, self._done = (min(size, constants.CHANNELS) for size in sizes)
        self._rates = np.array(constants.TRACE_RATES, np.float32)[:, None]
        self.shape = len(self._rates), sum(seen) + self._done
        self.size = int(np.prod(self.shape))

    def seen(self, observation: Any) -> tf.Tensor:
        """The signal before the action is known."""
        leaves = tf.nest.flatten(self._actions.network_input(observation))
        pairs = zip(leaves, self._specs, strict=True)
        channels = [_sketch(inputs.flattened([leaf], [spec])) for leaf, spec in pairs]
        return tf.pad(tf.concat(channels, 1), [[0, 0], [0, self._done]])

    def done(self, stored: tf.Tensor) -> tf.Tensor:
        """What an action adds to that."""
        channels = _sketch(self._actions.as_vector(stored))
        return tf.pad(channels, [[0, 0], [self.shape[1] - self._done, 0]])

    def begun(self, stages: tf.Tensor, seen: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
        """An episode starts as if its first observation had always been there."""
        return tr.select(is_first, seen[:, None] + 0 * self._rates, stages)

    def moved(self, stages: tf.Tensor, signal: tf.Tensor) -> tf.Tensor:
        """The stages after a step."""
        return stages + self._rates * _gaps(stages, signal)

    def history(self, stages: tf.Tensor, seen: tf.Tensor) -> tf.Tensor:
        """`[batch, size]` changes from each stage to the next, which no offset reaches."""
        return tf.reshape(_gaps(stages, seen), [-1, self.size])


def _gaps(stages: tf.Tensor, signal: tf.Tensor) -> tf.Tensor:
    return tf.concat([signal[:, None], stages[:, :-1]], 1) - stages


def _sketch(vectors: tf.Tensor) -> tf.Tensor:
    """Entries beyond `CHANNELS` share them, with random signs (Charikar et al., 2002)."""
    size, width = vectors.shape[1], constants.CHANNELS
    if size <= width:
        return vectors
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), size)
    padded = tf.pad(signs * vectors, [[0, 0], [0, -size % width]])
    return tf.reduce_sum(tf.reshape(padded, [-1, padded.shape[1] // width, width]), 1)
