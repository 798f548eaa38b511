"""Recognises tasks in which walking in circles is free, and can never be the best thing to do.

There a wasted step loses only 1 - gamma of the value, which is less than the error in the
values. A greedy agent would spend whole episodes at a wall.
"""

import tensorflow as tf

from tfp_dprl.agents._smc.frames import is_real_valued
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.store import Rows

OPTIMISM_DISCOUNT = 0.9  # For each step, on the part of a value that no reward seen could explain.
GAP_WEIGHT = 0.9  # As `Settings.real_valued_gap`.
REPEAT_DISCOUNT = 0.8  # On an action's value, for each time that the trail holds it.
TRAIL_LENGTH = 128


class MazeDetector(tf.Module):
    """A task is a maze once a step has changed nothing, and until something rules it out.

    A real-valued observation does, and a positive reward before an episode's end, which a
    circle might collect. So does an action with two outcomes, which may be worth repeating.
    """

    def __init__(self) -> None:
        super().__init__()
        self._has_wall = tf.Variable(False, trainable=False)
        self._is_ruled_out = tf.Variable(False, trainable=False)

    @property
    def is_maze(self) -> tf.Tensor:
        return self._has_wall & ~self._is_ruled_out

    def observe(self, batch: tr.Transition) -> None:
        goes_on = batch.discount > 0
        is_unlike = is_real_valued(batch.observation) | (goes_on & (batch.reward > 0))
        stays = tr.state_keys(batch.observation) == tr.state_keys(batch.next_observation)
        self._has_wall.assign(self._has_wall | tf.reduce_any(goes_on & stays))
        self._is_ruled_out.assign(self._is_ruled_out | tf.reduce_any(is_unlike))

    def observe_outcomes(self, rows: Rows, num_actions: int) -> None:
        """Equal transitions share a row, so a second row for an action is a second outcome."""
        pairs, _ = tf.unique(rows.state_key * num_actions + tf.cast(rows.action, tf.int64))
        self._is_ruled_out.assign(self._is_ruled_out | (tf.size(pairs) < tf.size(rows.ids)))
