"""An agent and an environment, advanced a chunk at a time."""

import math
import time
from typing import Any

import numpy as np
from tf_agents.trajectories import time_step as ts

from tfp_dprl.experiments.loops import collecting

Row = dict[str, Any]


class Trainer:
    """Hands what a collector plays in `count` environments to an agent, and follows the episodes.

    An episode is a row with its `steps`, `return` and `seconds`, and the `reach` of its rewards:
    the most that they could be worth in all, whatever their signs.

    Attributes:
      under_way: Each environment's episode so far.
      abandoned: The `steps` and `seconds` of episodes that a stop cut short, which get no row.
      ended: Episodes that `advance` has still to hand over.
      refused: The chunk that the agent last failed to take, and its totals. It is offered again.
      last_chunk: The one that the agent took last, if any.
      is_torn: Whether the agent failed in the middle of an update.
    """

    def __init__(
        self, agent: Any, collector: collecting.Collector, count: int, gamma: float
    ) -> None:
        self.agent, self._collector = agent, collector
        self.under_way = [new_episode() for _ in range(count)]
        self.abandoned: Row = {"steps": 0, "seconds": 0.0}
        self.ended: list[Row] = []
        self.refused: Any = None
        self.last_chunk: Any = None
        self.is_torn, self._bad_step, self._gamma = False, 0, gamma
        self._period = getattr(getattr(self.agent, "settings", None), "refit_period", None)

    @property
    def episode(self) -> Row:
        """The `steps` and `seconds` of all that is not handed over, and the first `return`."""
        rows = [*self.under_way, *self.ended, self.abandoned]
        sums = {key: sum(row[key] for row in rows) for key in ("steps", "seconds")}
        return rows[0] | sums | {"steps": sums["steps"] + self._collector.held}

    @property
    def steps_into_failure(self) -> int:
        """After `advance` has failed: the steps up to the one at fault that `episode` lacks."""
        return self._bad_step or self._collector.failed_steps

    def start(self) -> None:
        """Resets the environments now, and not at the first `advance`."""
        self._collector.start()

    def advance(self, limit: int | None = None) -> Row | None:
        """Collects up to `limit` steps and trains on them. Returns the row of an ended episode.

        While `ended` has any, it only hands over the next. An agent with a `refit_period` gets its
        experience whenever a lone episode's length reaches a multiple of it.
        """
        if not self.ended:
            start, count = time.perf_counter(), len(self.under_way)
            if self._period:
                into_period = self.under_way[0]["steps"] % self._period if count == 1 else 0
                ahead = max(self._collector.lag - self._collector.held, 0)
                until_refit = count * self._period - into_period + ahead
                limit = until_refit if limit is None else min(limit, until_refit)
            self._learn(self.refused or self._collector.collect(limit), start)
        return self.ended.pop(0) if self.ended else None

    def pause(self, *, flush: bool = False) -> None:
        """Readies the run for a stop. That may add to `ended`.

        If an environment has failed, or cannot be restored, open episodes end as truncated and the
        agent gets every step. Otherwise it gets the newest only with `flush`.
        """
        if not self.refused:
            self._learn(self._collector.pause(flush=flush), time.perf_counter())

    def _learn(self, collected: collecting.Collected | None, start: float) -> None:
        if collected:
            self._train(*collected)
            self._count(*collected, time.perf_counter() - start)

    def _train(self, chunk: Any, totals: Any) -> None:
        self.refused, taken = None, int(self.agent.train_step_counter)
        try:
            self.agent.train(chunk)
        except Exception:
            self._bad_step = int(np.sum(chunk.step_type.numpy() != ts.StepType.LAST))
            self.is_torn = int(self.agent.train_step_counter) != taken
            self.refused = None if self.is_torn else (chunk, totals)
            raise
        self.last_chunk = chunk

    def _count(self, chunk: Any, totals: Any, seconds: float) -> None:
        acted, left = chunk.step_type.numpy() != ts.StepType.LAST, iter(totals)
        rewards, discounts = chunk.reward.numpy().tolist(), chunk.discount.numpy().tolist()
        ends, each = chunk.next_step_type.numpy() == ts.StepType.LAST, seconds / max(acted.sum(), 1)
        starts = chunk.step_type.numpy() == ts.StepType.FIRST
        for now, copy in np.argwhere(acted.T).tolist():
            row, reward = self.under_way[copy], rewards[copy][now]
            if starts[copy, now] and row["steps"]:
                self.abandoned = {key: total + row[key] for key, total in self.abandoned.items()}
                row = self.under_way[copy] = new_episode()
            row["steps"] += 1
            row["return"] += reward
            row["reach"] += abs(reward)
            row["seconds"] += float(each)
            if ends[copy, now] and (after := next(left)) is not None:
                reach = self.reach(row, discounts[copy][now])
                self.ended.append(row | {"reach": reach, "totals": after})
                self.under_way[copy] = new_episode()

    def reach(self, row: Row, discount: float = 1.0) -> float:
        """Of an episode under way, or one that ended with this discount, repeated for ever."""
        counted = 1 - discount * math.pow(self._gamma, row["steps"])
        return row["reach"] / (counted or 1)


def new_episode() -> dict[str, Any]:
    return {"steps": 0, "return": 0.0, "seconds": 0.0, "reach": 0.0}
