"""Keeping an eye on a run: scores of its greedy policy, and signs that it has gone wrong."""

import math
import pathlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import _progress, _seeds
from tfp_dprl.environments import masks
from tfp_dprl.experiments import artifacts, collecting, config, files, folders, playing
from tfp_dprl.experiments.training import Row, Training
from tfp_dprl.values import actions

_EVALUATION_EPISODES = 10
_COMPARED_EPISODES = 20
_MOST_RANDOM_STEPS = 5000
_FEWEST_STEPS = 500  # Before them, an untrained network's values say nothing.
_FAR_ABOVE = 10.0  # The default prior's value is up to 6 times what the rewards reach.


class Watch:
    """Nothing here changes what the run learns.

    Attributes:
      evaluations: Each with its `step`, `episode`, `mean_return` and `standard_error`.
      warnings: Those given so far, by their kind.
    """

    def __init__(
        self,
        folder: pathlib.Path,
        description: Mapping[str, Any],
        training: Training,
        evaluations: list[Row],
    ) -> None:
        self._folder, self._description, self._training = folder, description, training
        self.evaluations = evaluations
        self.warnings: dict[str, str] = {}
        self._act: Any = None
        if evaluations:  # Without any that came after the checkpoint.
            self._write()

    @property
    def best(self) -> Row | None:
        """Of equal ones, the latest."""
        ranked = sorted(self.evaluations, key=lambda row: row["mean_return"])
        return ranked[-1] if ranked else None

    def evaluate_if_due(self, before: int, steps: int, episodes: int) -> None:
        """Is called whenever the run has gone from `before` to `steps` steps."""
        every = self._description["evaluate_every"]
        if not every or steps // every == before // every:
            return
        policy = self._training.agent.policy
        self._act = self._act or collecting.actor(policy, 1)
        with self._environment() as environment:
            found = [
                playing.play(environment, lambda step: self._act([step])[0], playing.MOST_STEPS)
                for _ in range(_EVALUATION_EPISODES)
            ]
        mean, error = playing.mean_and_error([episode.total for episode in found])
        row = {"step": steps, "episode": episodes, "mean_return": mean, "standard_error": error}
        if self.best is None or mean >= self.best["mean_return"]:
            artifacts.write_policy(policy, self._folder / folders.BEST_POLICY)
        self.evaluations.append(row)  # Only now, or a failed export would pass for this policy.
        self._write()
        if tf.summary.should_record_summaries():
            tf.summary.scalar("Evaluation/return", mean, step=steps)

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
        with self._environment() as environment:
            act = _random_play(environment, mask)
            while steps > 0 and len(found) < _COMPARED_EPISODES:
                episode = playing.play(environment, act, steps)
                found += [] if episode.is_cut else [episode.total]
                steps -= episode.steps
        return found

    def _environment(self) -> Any:
        return playing.environment(config.task_of(self._description), self._description, 0)

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self.warnings:
            self.warnings[kind] = text
            warnings.warn(text, _progress.Notice, stacklevel=1)

    def _write(self) -> None:
        table = pd.DataFrame(self.evaluations).to_csv(index=False, float_format="%.7g")
        files.write(self._folder / folders.EVALUATIONS, table.encode())


def _random_play(environment: Any, mask: str | None) -> playing.Act:
    """Uniform over the allowed actions."""
    spec, action_spec = tensor_spec.from_spec(
        (environment.observation_spec(), environment.action_spec())
    )
    space = actions.from_spec(action_spec, spec, masks.splitter(mask, spec) if mask else None, 3)
    seeds = _seeds.Stream(0)
    draw = tf.function(
        lambda seen: space.in_spec(space.sample(seen, seeds()), [1]), autograph=False
    )
    return lambda step: draw(tf.nest.map_structure(lambda x: x[None], step.observation)).numpy()[0]


def _is_above(some: Sequence[float], others: Sequence[float]) -> bool:
    """By three standard errors."""
    (high, one), (low, other) = map(playing.mean_and_error, (some, others))
    return high - low > 3 * math.hypot(one or 0, other or 0)
