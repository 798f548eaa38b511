"""The measure: how soon a player's greedy policy meets a goal, and what its training cost."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np

from benchmarks.suite import evaluation
from benchmarks.suite.rows import Row


class Player(Protocol):
    def begin(self, observation: Any) -> None:
        """An episode starts."""

    def act(self) -> Any: ...

    def observe(self, observation: Any, reward: float, terminated: bool, truncated: bool) -> None:
        """Learns from what the last action brought."""

    def greedy(self, observations: Sequence[Any], is_first: bool) -> np.ndarray:
        """The actions to be scored. It must change nothing that training uses."""


# From the training environment, and the most observations that `greedy` will get at once.
MakePlayer = Callable[[gymnasium.Env, int], Player]


@dataclasses.dataclass
class Outcome:
    """What a run showed.

    Attributes:
      status: "finished" at its budget, "stopped" at its goal, "capped" for time, or "failed".
      steps: Until the goal was met; None if it was not. Likewise `episodes`.
      regret: By how much the training episodes fell short of the best return, where 1 is random
        play. An episode weighs as much as it has steps. Only a finished run has one.
      final: The greedy policy's return when the budget or the time ran out: 0 is random, 1 best.
      played: The steps of training.
      cpu_seconds: With building, compiling and evaluating, and without imports.
      evaluation_seconds: The part of them that went on evaluating.
    """

    status: str = "failed"
    steps: int | None = None
    episodes: int | None = None
    regret: float | None = None
    final: float | None = None
    played: int = 0
    cpu_seconds: float = 0.0
    evaluation_seconds: float = 0.0
    error: str | None = None


def evaluation_steps(row: Row) -> Iterator[int]:
    """A hundredth of the budget apart, or a tenth of the steps so far if that is more."""
    least = max(row.budget // 100, 1)
    step = max(least, row.earliest)
    while step < row.budget:
        yield step
        step += max(least, step // 10)
    yield row.budget


def measure(
    row: Row,
    seed: int,
    make_player: MakePlayer,
    *,
    wrap: Callable[[Any], Any] = lambda x: x,
    has_memory: bool = False,
    stop_at_goal: bool = False,
    cpu_cap: float = math.inf,
) -> Outcome:
    """Plays one run. `wrap` is applied to each of its environments."""
    began, outcome, due = time.process_time(), Outcome("finished"), set(evaluation_steps(row))
    scores: list[float] = []
    lengths: list[int] = []

    def timed(evaluate: Callable[[evaluation.Policy], Any]) -> Any:
        start = time.process_time()
        answer = evaluate(player.greedy)
        outcome.evaluation_seconds += time.process_time() - start
        return answer

    with (
        wrap(row.make(seed, training=True)) as environment,
        evaluation.Evaluator(row, seed, wrap, has_memory) as evaluator,
    ):
        player = make_player(environment, evaluator.batch_size)
        for outcome.played, ended in enumerate(_train(player, environment, seed), 1):
            if ended:
                scores.append(evaluator.normalised(ended[0]))
                lengths.append(ended[1])
            if outcome.steps is None and outcome.played in due and timed(evaluator.is_met):
                outcome.steps, outcome.episodes = outcome.played, len(scores)
            if outcome.played == row.budget:
                outcome.regret = 1 - float(np.average(scores, weights=lengths)) if scores else None
            elif stop_at_goal and outcome.steps:
                outcome.status = "stopped"
            elif time.process_time() - began >= cpu_cap:
                outcome.status = "capped"
            else:
                continue
            break
        if outcome.status != "stopped":
            outcome.final = evaluator.normalised(timed(evaluator.mean_return))
    outcome.cpu_seconds = time.process_time() - began
    return outcome


def _train(
    player: Player, environment: gymnasium.Env, seed: int
) -> Iterator[tuple[float, int] | None]:
    """Yields after each step: the episode's plain return and length if it has ended."""
    observation = evaluation.start(environment, seed, 0)
    while True:
        player.begin(observation)
        total, length, is_over = 0.0, 0, False
        while not is_over:
            observation, reward, terminated, truncated, info = environment.step(player.act())
            player.observe(observation, float(reward), terminated, truncated)
            total, length = total + evaluation.plain(reward, info), length + 1
            is_over = terminated or truncated
            yield (total, length) if is_over else None
        observation = environment.reset()[0]
