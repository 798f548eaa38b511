"""Which draw each environment follows, and what its episodes have found."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.learning.optimism import Optimism
from tfp_dprl.replay.frames import FIRST, LAST, MID
from tfp_dprl.replay.resizable import Resizable
from tfp_dprl.replay.transitions import select


class State(NamedTuple):
    """Of each environment's episode.

    Attributes:
      age: Its steps so far.
      draw: The number of its draw.
      has_found: Whether it has taken an action that had never been tried there.
      began_last: Whether it began at a LAST step. In a bandit that is an episode; elsewhere a FIRST
        follows, and the action is ignored.
      trail: Its last steps; see `trail.repeated_share`.
    """

    age: tf.Tensor
    draw: tf.Tensor
    has_found: tf.Tensor
    began_last: tf.Tensor
    trail: tf.Tensor


class Episodes(tf.Module):
    """The collect policy's memory.

    Attributes:
      calls: How often it has acted.
      period: An episode gets another draw every so many steps: `redraw_period`, or twice the
        longest finished episode if that is more.
      yields: Those of the `Optimism`, which it keeps up to date.
      finished: How many episodes there have been.
      states_given: With `memory`, the last `policy_state` that it gave, of `memory_size`.
    """

    def __init__(
        self,
        redraw_period: int,
        optimism: Optimism | None,
        seed: _seeds.Seed | None,
        memory_size: int = 0,
    ) -> None:
        super().__init__()
        self.seeds, self.states = _seeds.Stream(seed), Resizable(tf.int32, [4])
        self._trail_shape: tuple[int, ...] = (0,)
        if optimism is not None:
            parts, probes = optimism.ahead.function.actions.parts, optimism.counts.probes.shape[2]
            self._trail_shape = parts, constants.TRAIL, probes
        self.trails = Resizable(tf.float32, self._trail_shape)
        self.states_given = Resizable(tf.float32, [memory_size]) if memory_size else None
        self.calls, self.period = (
            tf.Variable(value, dtype=tf.int64, trainable=False) for value in (0, redraw_period)
        )
        self.yields = None if optimism is None else optimism.yields
        self.finished = tf.Variable(0.0, trainable=False) if optimism is None else optimism.finished

    @property
    def num_environments(self) -> tf.Tensor:
        """The size of the last batch acted on; 0 before the first."""
        return self.states.length

    def advance(
        self, step_type: tf.Tensor, members: int, draw: Callable[[tf.Tensor], tf.Tensor]
    ) -> State:
        """The state at this step, to `keep`. Draws from `members` on are optimistic."""
        count = tf.size(step_type)
        table, trails = tf.cond(
            self.num_environments == count,
            lambda: (self.states.read(), self.trails.read()),
            lambda: (tf.zeros([count, 4], tf.int32), tf.zeros([count, *self._trail_shape])),
        )
        age, drawn, has_found, began_last = tf.unstack(table, axis=1)
        state = State(age, drawn, has_found > 0, began_last > 0, trails)
        is_last = step_type == LAST
        longest = tf.cast(tf.reduce_max(tf.where(is_last, state.age, 0)), tf.int64)
        period = self.period.assign(tf.maximum(self.period, 2 * longest))
        age = state.age * tf.cast(step_type == MID, tf.int32)
        redraws = tf.cast(age, tf.int64) % period == 0

        was_ignored = state.began_last & (step_type == FIRST)
        ended = tf.cast(redraws & (state.age > 0) & ~was_ignored, tf.float32)
        self._note_findings(state.draw >= members, state.has_found, ended)
        self.finished.assign_add(tf.reduce_sum(ended))
        self.calls.assign_add(1)
        return State(
            age + 1,
            tf.where(redraws, draw(count), state.draw),
            state.has_found & ~redraws,
            tf.where(redraws, is_last, state.began_last),
            select(redraws, tf.zeros_like(trails), trails),
        )

    def keep(self, state: State) -> None:
        self.states.assign(tf.stack([tf.cast(x, tf.int32) for x in state[:4]], 1))
        self.trails.assign(state.trail)

    def _note_findings(self, is_optimistic: tf.Tensor, found: tf.Tensor, ended: tf.Tensor) -> None:
        if self.yields is not None:
            kinds = tf.one_hot(tf.cast(is_optimistic, tf.int32), 2) * ended[:, None]
            counts = tf.reduce_sum(kinds, 0)
            finds = tf.reduce_sum(kinds * tf.cast(found, tf.float32)[:, None], 0)
            rate = 1 - (1 - constants.YIELD_RATE) ** counts
            self.yields.assign_add(rate * (tf.math.divide_no_nan(finds, counts) - self.yields))
