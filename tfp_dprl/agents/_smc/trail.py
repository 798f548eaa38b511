"""The latest steps of each episode, so that a policy can leave a circle."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl.agents._smc import mazes
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.transitions import flat_rows


class Trail(tf.Module):
    """Hashes of the states and actions that each environment has just been through."""

    def __init__(self) -> None:
        super().__init__()
        self._marks = Resizable(tf.int32, [mazes.TRAIL_LENGTH])

    def choose(
        self,
        values: tf.Tensor,
        observation: Any,
        best: Callable[[tf.Tensor], tf.Tensor],
        *,
        is_maze: tf.Tensor,
        goes_on: tf.Tensor,
    ) -> tf.Tensor:
        """`best(values)`, where in a maze the actions that have led back here count for less.

        Args:
          values: `[environments, actions]`.
          observation: One for each environment.
          best: Maps values to the index of an action.
          is_maze: Whether to heed and extend the trail.
          goes_on: For each environment, whether its last step was in the same episode.
        """
        empty = tf.zeros([tf.shape(values)[0], mazes.TRAIL_LENGTH], tf.int32)
        marks = tf.cond(self._marks.length == tf.shape(values)[0], self._marks.read, lambda: empty)

        def in_maze() -> tuple[tf.Tensor, tf.Tensor]:
            trail = tf.where(goes_on[:, None], marks, 0)
            first = _hash(observation)[:, None] + 1  # 0 is an empty place.
            repeats = tf.reduce_sum(tf.one_hot(trail - first, values.shape[1]), 1)
            index = best(tf.minimum(values, values * mazes.REPEAT_DISCOUNT**repeats))
            return index, tf.concat([trail[:, 1:], first + index[:, None]], 1)

        index, marks = tf.cond(is_maze, in_maze, lambda: (best(values), empty))
        self._marks.assign(marks)
        return index


def _hash(observation: Any) -> tf.Tensor:
    """Of whole numbers. The store's fingerprints do not compile under XLA."""
    leaves = [flat_rows(tf.cast(leaf, tf.int32)) for leaf in tf.nest.flatten(observation)]
    numbers = tf.concat(leaves, 1)
    factors = tf.random.stateless_uniform(
        tf.shape(numbers)[1:], (0, 0), None, None, tf.int32, alg="philox"
    )
    return tf.reduce_sum(numbers * factors, 1)
