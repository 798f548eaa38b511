"""Rules that pick the next temperature."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from tfp_dprl._checks import check_choice, check_count
from tfp_dprl.smc import weights
from tfp_dprl.smc.diagnostics import Info

MAX_STAGES = 100_000
_SMALLEST_STEP = 1e-30
_GRID_POINTS = 16
_GRID_ROUNDS = 4
_LEAST_EASE = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveSchedule:
    """Takes the longest step that keeps the conditional ESS at a target.

    Attributes:
      target_ess: the fraction of the sample to keep effective at each stage.
      max_stages: the cap. A run that is short of temperature 1 by then has failed.
      always_finish: treat the cap as a budget instead: step at least
        `(1 - temperature) / stages left`, and clear `info.met_ess_target` if that costs ESS.
        With "geometric" the least steps have equal ratios. "last" forces only the last stage.
    """

    target_ess: float = 0.5
    max_stages: int = 200
    always_finish: bool | Literal["geometric", "last"] = False

    def __post_init__(self) -> None:
        if not 0 < self.target_ess < 1:
            raise ValueError(f"target_ess is a fraction in (0, 1), got {self.target_ess}.")
        check_count("max_stages", self.max_stages, high=MAX_STAGES)
        check_choice("always_finish", self.always_finish, (False, True, "geometric", "last"))

    def _next_temperature(
        self, info: Info, log_weights: tf.Tensor, log_ratio: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The temperature of the next stage, and whether it meets the ESS target."""
        index, temperature, target = info.num_stages, info.temperature, self._target(info)
        remaining = 1 - temperature
        step = tf.cond(
            weights.conditional_ess(log_weights, remaining * log_ratio) >= target,
            lambda: remaining,
            lambda: self._search(remaining, target, log_weights, log_ratio),
        )
        met_target = tf.constant(True)
        if self.always_finish:
            least = self._least_step(temperature, tf.cast(self.max_stages - index, step.dtype))
            step, met_target = tf.maximum(step, least), step >= least
        finished = step >= remaining
        return tf.where(finished, tf.ones_like(step), temperature + step), met_target

    def _least_step(self, temperature: tf.Tensor, stages_left: tf.Tensor) -> tf.Tensor:
        if self.always_finish == "geometric":
            step = temperature ** (1 - 1 / stages_left) - temperature
        else:
            step = (1 - temperature) / stages_left * (self.always_finish != "last")
        return tf.where(stages_left > 1, step, 1 - temperature)

    def _target(self, info: Info) -> float | tf.Tensor:
        return self.target_ess

    def _search(
        self, remaining: tf.Tensor, target: tf.Tensor, log_weights: tf.Tensor, log_ratio: tf.Tensor
    ) -> tf.Tensor:
        """Finds the step to 0.1%, by refining a grid over its logarithm.

        A first step can be many orders of magnitude below 1, and a few wide rounds cost a graph
        less than many rounds of bisection.
        """
        offsets = tf.constant(np.arange(1, _GRID_POINTS), remaining.dtype)

        def refine(low: tf.Tensor, width: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            width /= _GRID_POINTS
            steps = remaining * tf.exp(low + width * offsets)
            kept = weights.conditional_ess(log_weights, steps[:, None] * log_ratio)
            return low + width * tf.reduce_sum(tf.cast(kept >= target, low.dtype)), width

        span = -math.log(_SMALLEST_STEP)
        low, _ = tf.while_loop(
            lambda _, width: width > 2 * span / _GRID_POINTS**_GRID_ROUNDS,
            refine,
            (tf.constant(-span, remaining.dtype), tf.constant(span, remaining.dtype)),
        )
        return remaining * tf.exp(low)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cautious(AdaptiveSchedule):
    """Gives up less ESS after a stage that needed more than `easy_moves`.

    A density that is slow to mix is far from normal. The next one's mass may then lie in its thin
    tails, where a long step finds too few particles, and the evidence comes out low.
    """

    easy_moves: float

    def _target(self, info: Info) -> tf.Tensor:
        last = tf.gather(info.num_moves, tf.maximum(info.num_stages - 1, 0))
        ease = self.easy_moves / tf.cast(last, info.temperature.dtype)
        ease = tf.where(info.num_stages < self.max_stages // 2, ease, 1)  # Or it might not finish.
        return 1 - (1 - self.target_ess) * tf.clip_by_value(ease, _LEAST_EASE, 1)


@dataclasses.dataclass(frozen=True)
class FixedSchedule:
    """Visits the given temperatures, which rise to exactly 1. A leading 0 is ignored."""

    temperatures: Sequence[float]

    def __post_init__(self) -> None:
        values = np.asarray(self.temperatures, np.float64)
        if values.ndim == 1 and values.size and values[0] == 0:
            values = values[1:]
        rising = values.ndim == 1 and values.size and np.all(np.diff(values, prepend=0) > 0)
        if not rising or values[-1] != 1:
            raise ValueError(
                f"temperatures must rise strictly from 0 and end at 1, got {self.temperatures}."
            )
        check_count("The number of temperatures", values.size, high=MAX_STAGES)
        object.__setattr__(self, "temperatures", tuple(values.tolist()))

    @property
    def max_stages(self) -> int:
        """The number of temperatures."""
        return len(self.temperatures)

    def _next_temperature(
        self, info: Info, log_weights: tf.Tensor, log_ratio: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The temperature of the next stage. There is no ESS target to miss."""
        temperatures = tf.constant(self.temperatures, info.temperature.dtype)
        return tf.gather(temperatures, info.num_stages), tf.constant(True)
