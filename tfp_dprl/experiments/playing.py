"""Whole episodes of a fixed policy, in a copy of a run's environment that training never sees."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import loading, names

MOST_STEPS = 10_000  # Of an episode: a greedy policy may never end one.
MOST_SEEDS = 2**31  # Training's copies have the numbers below this, and evaluation's those above.

Act = Callable[[ts.TimeStep], Any]


@dataclasses.dataclass(frozen=True)
class Episode:
    """One that was played. It `is_cut` if it had not ended by the limit on its steps."""

    total: float
    steps: int
    is_cut: bool


def environment(task: names.Task, description: Mapping[str, Any], seed: int) -> Any:
    """It shows what the run's did, and has its layout, such as Deep Sea's map, with other noise."""
    frames, mask = description["frame_stack"], description["mask"]
    return loading.build(task, description["seed"], MOST_SEEDS + seed, frames, mask)


def play(
    environment: Any, act: Act, most_steps: int, see: Callable[[], None] = lambda: None
) -> Episode:
    """One episode. `see` is called at its start and after each step."""
    step, total, steps = environment.reset(), 0.0, 0
    see()
    while step.step_type != ts.StepType.LAST and steps < most_steps:
        step, steps = environment.step(act(step)), steps + 1
        if not math.isfinite(reward := float(step.reward)):
            raise ValueError(
                f"A reward is {reward} at step {steps:,} of an evaluation. Mend the environment."
            )
        total += reward
        see()
    return Episode(total, steps, bool(step.step_type != ts.StepType.LAST))


def mean_and_error(values: Sequence[float]) -> tuple[float, float | None]:
    """The standard error is None for a single value."""
    return float(np.mean(values)), float(pd.Series(values).sem()) if len(values) > 1 else None
