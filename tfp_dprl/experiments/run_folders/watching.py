"""Keeping an eye on a run: signs that it has gone wrong."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import _progress, _seeds
from tfp_dprl.environments import masks
from tfp_dprl.experiments.loops import playing
from tfp_dprl.experiments.loops.trainer import Row
from tfp_dprl.experiments.run_folders import config
from tfp_dprl.experiments.run_folders.training import Training
from tfp_dprl.values import action_spaces

_COMPARED_EPISODES = 20
_MOST_RANDOM_STEPS = 5000
_FEWEST_STEPS = 500  # Before them, an untrained network's values say nothing.
_FAR_ABOVE = 10.0  # The default prior's value is up to 6 times what the rewards reach.


class Watch:
    """Nothing here changes what the run learns.

    Attributes:
      warnings: Those given so far, by their kind.
    """

    def __init__(self, description: Mapping[str, Any], training: Training) -> None:
        self._description, self._training = description, training
        self.warnings: dict[str, str] = {}

    def check_values(self, rows: Sequence[Row], steps: int) -> None:
        """Warns if the latest states' values are far above what any episode could be worth."""
        training, chunk = self._training, self._training.last_chunk
        reach = max(*map(training.reach, training.under_way), 0, *(r.get("reach", 0) for r in rows))
        if chunk is None or steps < _FEWEST_STEPS or not reach:
            return
        observation = tf.nest.map_structure(lambda x: x[0, :32], chunk.observation)
        reach *= abs(self._description["settings"]["reward_scale_factor"])
        value = float(np.mean(training.agent._best_values(observation)))
        if not value <= _FAR_ABOVE * reach:
            self._warn(
                "values",
                f"At step {steps:,} the agent's values, about {value:.3g}, stand far above any "
                f"return seen, at most {reach:.3g} in size. Unless you asked for so much optimism, "
                "they are running away: lower learning_rate or gamma.",
            )

    def check_returns(self, rows: Sequence[Row], steps: int) -> None:
        """If the returns have not clearly risen, compares the latest with those of random play."""
        count = min(len(rows) // 2, _COMPARED_EPISODES)
        first, last = ([row["return"] for row in part] for part in (rows[:count], rows[-count:]))
        if count < 5 or steps < _FEWEST_STEPS or _is_above(last, first):
            return
        try:
            random = self._random_returns(min(steps, _MOST_RANDOM_STEPS))
        except Exception as error:  # The run itself is whole.
            self._warn("returns", f"Random play, to compare this run with, failed: {error}")
            return
        if len(random) > 1 and _is_above(random, last):
            self._warn(
                "returns",
                f"The run does worse than random play: {np.mean(last):.4g} over its last {count} "
                f"episodes, against {np.mean(random):.4g}. If it is still exploring, play on; "
                "otherwise check the rewards' signs, and undo any changed settings.",
            )

    def _random_returns(self, steps: int) -> list[float]:
        mask, found = self._description["mask"], list[float]()
        with self.environment() as environment:
            act = _random_play(environment, mask)
            while steps > 0 and len(found) < _COMPARED_EPISODES:
                episode = playing.play(environment, act, steps)
                found += [] if episode.is_cut else [episode.total]
                steps -= episode.steps
        return found

    def environment(self) -> Any:
        """A copy that training never sees."""
        return playing.environment(config.task_of(self._description), self._description, 0)

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self.warnings:
            self.warnings[kind] = text
            warnings.warn(text, _progress.Notice, stacklevel=1)


def _random_play(environment: Any, mask: str | None) -> playing.Act:
    """Uniform over the allowed actions."""
    spec, action_spec = tensor_spec.from_spec(
        (environment.observation_spec(), environment.action_spec())
    )
    space = action_spaces.from_spec(
        action_spec, spec, masks.splitter(mask, spec) if mask else None, 3
    )
    seeds = _seeds.Stream(0)
    draw = tf.function(
        lambda seen: space.in_spec(space.sample(seen, seeds()), [1]), autograph=False
    )
    return lambda step: draw(tf.nest.map_structure(lambda x: x[None], step.observation)).numpy()[0]


def _is_above(some: Sequence[float], others: Sequence[float]) -> bool:
    """By three standard errors."""
    (high, one), (low, other) = map(playing.mean_and_error, (some, others))
    return high - low > 3 * math.hypot(one or 0, other or 0)
