"""When a run of the suite stops, what is noted of it, and whether that is good enough."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Literal, Protocol


@dataclasses.dataclass
class Progress:
    """A run so far. `solved_episode` is the library's own, on bsuite's Deep Sea."""

    returns: list[float] = dataclasses.field(default_factory=list)
    steps: int = 0
    solved_episode: int | None = None


@dataclasses.dataclass(frozen=True)
class Result:
    """One run, and one line of results.csv.

    Attributes:
      agent: With its preset and changed settings.
      status: "finished", "capped" if its CPU time ran out, or "failed" with an `error`.
      reached: The episode or step at which it met its threshold and stopped.
      value: Where it stood at the end: its recent mean return, goal rate or mistakes.
      q_ratio: The start state's Q over its true value, where the row has one.
      cpu_seconds: With building and compiling, and without imports.
    """

    agent: str
    row: str
    seed: int
    status: str
    episodes: int = 0
    steps: int = 0
    reached: int | None = None
    value: float | None = None
    q_ratio: float | None = None
    cpu_seconds: float = 0.0
    error: str | None = None


class Criterion(Protocol):
    """Turns a run into a cost. A row is met if the median cost is at most `bar`."""

    @property
    def bar(self) -> float: ...

    @property
    def budget(self) -> dict[str, int]:
        """The most `episodes` or `steps` to play."""

    def reached(self, progress: Progress) -> int | None:
        """Asked after each episode. A run stops at the first answer."""

    def value(self, progress: Progress) -> float | None: ...

    def cost(self, result: Result) -> float:
        """Of a finished run. For a capped one, the least that it could have come to."""

    def show_cost(self, cost: float) -> str: ...

    def show_value(self, value: float) -> str: ...

    def show_target(self) -> str: ...


def _recent_mean(values: Sequence[float], window: int) -> float | None:
    return statistics.fmean(values[-window:]) if values else None


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _time_taken(result: Result, unit: str) -> float:
    if result.reached is not None:
        return result.reached
    return getattr(result, unit) + 1 if result.status == "capped" else math.inf


@dataclasses.dataclass(frozen=True)
class ReturnBy:
    """The mean return of the last `window` episodes is at least `level`, within `bar` units.

    A run goes on for half as long again, so that a near miss has a figure.
    """

    level: float
    bar: int
    unit: Literal["episodes", "steps"]
    window: int = 50

    @property
    def budget(self) -> dict[str, int]:
        return {self.unit: 3 * self.bar // 2}

    def reached(self, progress: Progress) -> int | None:
        returns = progress.returns
        if len(returns) < self.window or statistics.fmean(returns[-self.window :]) < self.level:
            return None
        return {"episodes": len(returns), "steps": progress.steps}[self.unit]

    def value(self, progress: Progress) -> float | None:
        return _recent_mean(progress.returns, self.window)

    def cost(self, result: Result) -> float:
        return _time_taken(result, self.unit)

    def show_cost(self, cost: float) -> str:
        return f"{_number(cost)} {self.unit}"

    def show_value(self, value: float) -> str:
        return f"return {_number(value)}"

    def show_target(self) -> str:
        return f"return {self.level:g} by {self.bar:,} {self.unit}"


@dataclasses.dataclass(frozen=True)
class SolvedWithin:
    """40 of the last 50 episodes reach a sea's goal, within `bar` episodes.

    A run goes on to `most` episodes, by default twice `bar`, so that a near miss has a figure.
    """

    bar: int
    most: int | None = None

    @property
    def budget(self) -> dict[str, int]:
        return {"episodes": self.most or 2 * self.bar}

    def reached(self, progress: Progress) -> int | None:
        goals = self._recent_goals(progress)
        return len(progress.returns) if len(goals) == 50 and sum(goals) >= 40 else None

    def value(self, progress: Progress) -> float | None:
        return _recent_mean(self._recent_goals(progress), 50)

    def cost(self, result: Result) -> float:
        return _time_taken(result, "episodes")

    def show_cost(self, cost: float) -> str:
        return f"{_number(cost)} episodes"

    def show_value(self, value: float) -> str:
        return f"goal rate {value:.2f}"

    def show_target(self) -> str:
        return f"solved within {self.bar:,} episodes"

    def _recent_goals(self, progress: Progress) -> list[bool]:
        # The goal pays 1, and all the moves of an episode cost 0.01 at most.
        return [total > 0.5 for total in progress.returns[-50:]]


class DeepSeaSolvedWithin(SolvedWithin):
    """By the library's `solved_episode`, which sees through the stochastic sea's noisy rewards."""

    def reached(self, progress: Progress) -> int | None:
        return progress.solved_episode

    def value(self, progress: Progress) -> float | None:
        return _recent_mean(progress.returns, 50)

    def show_value(self, value: float) -> str:
        return f"return {value:.2f}"


@dataclasses.dataclass(frozen=True)
class FinalReturn:
    """The mean return of the last `window` of `episodes` episodes is at least `level`."""

    level: float
    episodes: int
    window: int = 50

    @property
    def bar(self) -> float:
        return -self.level

    @property
    def budget(self) -> dict[str, int]:
        return {"episodes": self.episodes}

    def reached(self, progress: Progress) -> None:
        return None

    def value(self, progress: Progress) -> float | None:
        return _recent_mean(progress.returns, self.window)

    def cost(self, result: Result) -> float:
        return -math.inf if result.status == "capped" or result.value is None else -result.value

    def show_cost(self, cost: float) -> str:
        return self.show_value(-cost)

    def show_value(self, value: float) -> str:
        return f"return {_number(value)}"

    def show_target(self) -> str:
        first = self.episodes - self.window + 1
        return f"return {self.level:g} over episodes {first:,}-{self.episodes:,}"


@dataclasses.dataclass(frozen=True)
class Mistakes:
    """A bandit that pays 1 for a right answer gets at most `bar` of `steps` wrong."""

    bar: int
    steps: int

    @property
    def budget(self) -> dict[str, int]:
        return {"steps": self.steps}

    def reached(self, progress: Progress) -> None:
        return None

    def value(self, progress: Progress) -> float:
        return len(progress.returns) - sum(progress.returns)

    def cost(self, result: Result) -> float:
        return result.value or 0.0

    def show_cost(self, cost: float) -> str:
        return self.show_value(cost)

    def show_value(self, value: float) -> str:
        return f"{_number(value)} mistakes"

    def show_target(self) -> str:
        return f"at most {self.bar} mistakes in {self.steps:,} steps"
