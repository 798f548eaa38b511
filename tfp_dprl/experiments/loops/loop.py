"""The training loop of both `run` and `train`: a budget, evaluations and callbacks."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _progress
from tfp_dprl.experiments.loops import collecting, playing
from tfp_dprl.experiments.loops.trainer import Row, Trainer

EVALUATION_EPISODES = 10


class Progress(NamedTuple):
    """What a callback is shown, after each episode or each `refit_period` steps of a long one.

    Attributes:
      steps: So far.
      episodes: Finished so far.
      episode: One that has just ended, with its `return`, `steps` and `seconds`; or None.
      evaluation: One that has just been made, with its `mean_return` and `standard_error`; or None.
    """

    agent: Any
    steps: int
    episodes: int
    episode: Row | None
    evaluation: Row | None


Callback = Callable[[Progress], Any]


class Evaluator:
    """Plays the greedy policy every so many steps. That changes nothing that the agent learns.

    Args:
      environment: Gives a context with a `PyEnvironment` that training never sees.
      keep: Is given the policy whenever it is the best so far.

    Attributes:
      evaluations: Each with its `step`, `episode`, `mean_return` and `standard_error`.
    """

    def __init__(
        self,
        every: int | None,
        environment: Callable[[], contextlib.AbstractContextManager[Any]],
        keep: Callable[[Any], None],
        evaluations: Sequence[Row] = (),
        episodes: int = EVALUATION_EPISODES,
    ) -> None:
        self._every, self._environment, self._keep = every, environment, keep
        self.evaluations, self._episodes = list(evaluations), episodes
        self._act: Any = None

    @property
    def best(self) -> Row | None:
        """Of equal ones, the latest."""
        ranked = sorted(self.evaluations, key=lambda row: row["mean_return"])
        return ranked[-1] if ranked else None

    def if_due(self, policy: Any, before: int, steps: int, episodes: int) -> Row | None:
        """Is called whenever training has gone from `before` to `steps` steps."""
        if not self._every or steps // self._every == before // self._every:
            return None
        self._act = self._act or collecting.actor(policy, 1)
        with self._environment() as environment:
            found = [
                playing.play(environment, lambda step: self._act([step])[0], playing.MOST_STEPS)
                for _ in range(self._episodes)
            ]
        mean, error = playing.mean_and_error([episode.total for episode in found])
        row = {"step": steps, "episode": episodes, "mean_return": mean, "standard_error": error}
        if self.best is None or mean >= self.best["mean_return"]:
            self._keep(policy)
        self.evaluations.append(row)  # Only now, or a failed export would pass for this policy.
        if tf.summary.should_record_summaries():
            tf.summary.scalar("Evaluation/return", mean, step=steps)
        return row


class Loop:
    """Trains until it has spent the `episodes` or the `steps` of `limits`, or `is_solved`.

    Args:
      rows: The episodes of earlier sessions.
      record: Is given each new one.
    """

    def __init__(
        self,
        trainer: Trainer,
        limits: Mapping[str, Any],
        evaluator: Evaluator,
        rows: Sequence[Row] = (),
        record: Callable[[Row], None] = lambda row: None,
        is_solved: Callable[[], bool] = lambda: False,
    ) -> None:
        self._trainer, self._evaluator, self.rows = trainer, evaluator, list(rows)
        self._limits = {unit: limits[unit] for unit in ("episodes", "steps")}
        self._tell, self._is_solved = record, is_solved
        self._logged_steps = sum(row["steps"] for row in rows)

    def played(self) -> dict[str, int]:
        steps = self._logged_steps + self._trainer.episode["steps"]
        return {"episodes": len(self.rows), "steps": steps}

    def is_complete(self) -> bool:
        played = self.played()
        if self._trainer.ended:  # Their steps have been played, so they are logged too.
            played["steps"] = -1
        limits = ((unit, most) for unit, most in self._limits.items() if most is not None)
        return self._is_solved() or any(played[unit] >= most for unit, most in limits)

    def play(
        self, callbacks: Sequence[Callback], is_stopped: Callable[[], bool], bar: bool
    ) -> None:
        budget, agent = self._limits["steps"], self._trainer.agent
        unit = "episodes" if budget is None else "steps"
        with _progress.bar(
            bar,
            total=max(self._limits[unit], self.played()[unit]),
            initial=self.played()[unit],
            unit=f" {unit}",
            dynamic_ncols=True,
            mininterval=0.5,
        ) as shown:
            while not self.is_complete() and not is_stopped():
                before = self.played()
                row = self._trainer.advance(budget - before["steps"] if budget else None)
                if row:
                    self._record(row)
                    shown.set_postfix_str(f"return {row['return']:.3g}", refresh=False)
                now = self.played()
                shown.update(now[unit] - before[unit])
                counts = now["steps"], now["episodes"]
                evaluation = self._evaluator.if_due(agent.policy, before["steps"], *counts)
                for callback in callbacks:
                    callback(Progress(agent, *counts, row, evaluation))
        self.pause()

    def pause(self) -> None:
        """Readies the trainer for a stop, and records the episodes that it then hands over."""
        self._trainer.pause(flush=self.played()["steps"] >= (self._limits["steps"] or math.inf))
        while self._trainer.ended and not self.is_complete():
            self._record(self._trainer.ended.pop(0))

    def _record(self, row: Row) -> None:
        self.rows.append(row)
        self._logged_steps += row["steps"]
        self._tell(row)
        if tf.summary.should_record_summaries():
            for name in ("return", "steps"):
                tf.summary.scalar(f"Episode/{name}", row[name], step=len(self.rows))
