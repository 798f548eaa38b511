"""Plays one run of the suite, in memory: no folder, checkpoint, export or plot."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from suite_criteria import Progress, Result
from suite_rows import ROWS, Row

from tfp_dprl import environments, experiments
from tfp_dprl.environments.names import parse_assignment
from tfp_dprl.experiments import config, deep_sea, running
from tfp_dprl.experiments.training import Training


def plan(
    agents: Sequence[str],
    rows: Sequence[str],
    seeds: Sequence[int],
    assignments: Sequence[str],
    preset: str | None,
) -> list[tuple[tuple[str, str, int], dict[str, Any]]]:
    """Checks the options. Returns each run's agent, row and seed, and its description."""
    settings: dict[str, list[Any]] = {}
    for key, value in map(parse_assignment, assignments):
        settings.setdefault(key, []).append(value)
    runs = {}
    for row in (ROWS[name] for name in rows):
        options: dict[str, Any] = {"settings": settings, "preset": preset, **row.criterion.budget}
        for wanted in experiments.grid(agents, [row.environment], seeds=seeds, **options):
            description = config.describe(wanted)
            runs[config.agent_label(description), row.name, wanted.seed] = description
    # A seed at a time, so that an unfinished suite already has every row.
    return sorted(runs.items(), key=lambda run: (run[1]["seed"], agents.index(run[1]["agent"])))


def play(row: Row, description: dict[str, Any], cpu_cap: float) -> Result:
    """Plays to the row's threshold, its budget or the cap. An error becomes a failed result."""
    start, progress = time.process_time(), Progress()
    try:
        with Training(description, summaries=False) as training, running._plain_errors():
            outcome = _train(training, row, description, progress, start + cpu_cap)
            outcome["q_ratio"] = _q_ratio(training.agent, row, description)
    except Exception as error:
        outcome = {"status": "failed", "error": running.describe_error(error)[:300]}
    return Result(
        config.agent_label(description),
        row.name,
        description["seed"],
        episodes=len(progress.returns),
        steps=progress.steps,
        value=row.criterion.value(progress),
        cpu_seconds=round(time.process_time() - start, 1),
        **outcome,
    )


def _train(
    training: Training, row: Row, description: dict[str, Any], progress: Progress, deadline: float
) -> dict[str, Any]:
    milestones, logged_steps = deep_sea.Milestones(description), 0
    most_episodes, most_steps = (description[unit] or math.inf for unit in ("episodes", "steps"))
    while len(progress.returns) < most_episodes and progress.steps < most_steps:
        if time.process_time() >= deadline:
            return {"status": "capped"}
        steps_left = description["steps"] - progress.steps if description["steps"] else None
        episode = training.advance(steps_left)
        logged_steps += episode["steps"] if episode else 0
        progress.steps = logged_steps + training.episode["steps"]
        if episode:
            progress.returns.append(episode["return"])
            milestones.add(episode["totals"])
            progress.solved_episode = milestones.reached.get("solved_episode")
            if reached := row.criterion.reached(progress):
                return {"status": "finished", "reached": reached}
    return {"status": "finished"}


def _q_ratio(agent: Any, row: Row, description: dict[str, Any]) -> float | None:
    gamma = description["settings"]["gamma"]
    # Undiscounted, a task that never terminates has no finite value.
    if row.true_value is None or not hasattr(agent, "q_values") or gamma == 1:
        return None
    with environments.load_py(row.environment) as environment:
        first = tf.nest.map_structure(lambda x: x[None], environment.reset().observation)
    return float(np.mean(agent.q_values(first), 0).max()) / row.true_value(gamma)
