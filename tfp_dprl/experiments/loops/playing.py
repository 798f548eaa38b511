"""Whole episodes of a fixed policy, in a copy of a run's environment that training never sees."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import loading, names
from tfp_dprl.replay import history
from tfp_dprl.replay import transitions as tr

MOST_STEPS = 10_000  # Of an episode: a greedy policy may never end one.
MOST_SEEDS = 2**31  # Training's copies have the numbers below this, and evaluation's those above.

Act = Callable[[ts.TimeStep], Any]


@dataclasses.dataclass(frozen=True)
class Episode:
    """One that was played. It `is_cut` if it had not ended by the limit on its steps."""

    total: float
    steps: int
    is_cut: bool


class Check:
    """Passes a time step on, unless an agent would fail on it, or learn nonsense from it."""

    def __init__(self, observation_spec: Any) -> None:
        self._specs = tf.nest.flatten(observation_spec)
        names = [f"An observation ({name})" for name in tr.leaf_names(observation_spec)]
        self._names = names if len(names) > 1 else ["An observation"]
        self._ranks_of_states = [
            int(history.num_frames(spec) > 0) for spec in tensor_spec.from_spec(self._specs)
        ]

    def __call__(self, step: ts.TimeStep) -> ts.TimeStep:
        if not math.isfinite(step.reward):
            raise ValueError(
                f"A reward is NaN or infinite: it is {step.reward}. Mend the environment."
            )
        leaves = tf.nest.flatten(step.observation)
        known = zip(leaves, self._names, self._specs, self._ranks_of_states, strict=True)
        for leaf, name, spec, rank in known:
            if leaf.dtype.kind == "f" and not np.isfinite(leaf).all():
                entry = np.argmin(np.isfinite(leaf))
                what = f"entry {entry}" if leaf.size > 1 else "it"
                raise ValueError(
                    f"{name} is NaN or infinite: {what} is {leaf.flat[entry]}. "
                    "Mend the environment."
                )
            # Such an integer names a state. What follows a termination is never looked up.
            is_state = leaf.dtype.kind in "iu" and leaf.ndim == rank and step.discount
            if is_state and not spec.minimum <= leaf.flat[-1] <= spec.maximum:
                raise ValueError(
                    f"{name} is {leaf.flat[-1]}, but its space runs from {spec.minimum} to "
                    f"{spec.maximum}. Mend the environment or its space."
                )
        return step


def check_seed(seed: int) -> None:
    if type(seed) is not int or not 0 <= seed < MOST_SEEDS:
        raise ValueError(f"seed must be a whole number from 0 to 2**31 - 1, got {seed!r}.")


def environment(task: names.Task, description: Mapping[str, Any], seed: int) -> Any:
    """It shows what the run's did, and has its layout, such as Deep Sea's map, with other noise."""
    frames, mask = description["frame_stack"], description["mask"]
    return loading.build(task, description["seed"], MOST_SEEDS + seed, frames, mask)


def play(
    environment: Any, act: Act, most_steps: int, see: Callable[[], None] = lambda: None
) -> Episode:
    """One episode. `see` is called at its start and after each step."""
    check = Check(environment.observation_spec())
    step, total, steps = check(environment.reset()), 0.0, 0
    see()
    while step.step_type != ts.StepType.LAST and steps < most_steps:
        step, steps = check(environment.step(act(step))), steps + 1
        total += float(step.reward)
        see()
    return Episode(total, steps, bool(step.step_type != ts.StepType.LAST))


def mean_and_error(values: Sequence[float]) -> tuple[float, float | None]:
    """The standard error is None for a single value."""
    return float(np.mean(values)), float(pd.Series(values).sem()) if len(values) > 1 else None
