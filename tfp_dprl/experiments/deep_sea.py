"""Bookkeeping on Deep Sea: when it was solved, where the agent went, and where it is unsure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

FAMILIES = ("deep_sea", "deep_sea_stochastic")
MILESTONES = ("first_goal_episode", "solved_episode", "bsuite_solved_episode")

# The map of uncertainty passes size ** 2 pictures of size ** 2 pixels through the network.
MAX_MAP_SIZE = 128


def meets_bsuite_criterion(episode: Any, bad_episodes: Any, *, deterministic: bool) -> Any:
    """Whether few enough of all episodes so far left the diagonal by choice."""
    if deterministic:
        return bad_episodes / episode < 0.9
    return (bad_episodes / episode < 0.8) & (episode >= 100)


def best_goal_rate(arguments: Mapping[str, Any]) -> float:
    """The share of episodes in which the best policy reaches the goal."""
    size = arguments["size"]
    return 1.0 if arguments["deterministic"] else (1 - 1 / size) ** (size - 1)


class Milestones:
    """Notes the first episode at which each criterion holds.

    Attributes:
      reached: The episode of each of `MILESTONES`, or None. Empty on any other environment.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.reached: dict[str, int | None] = {}
        if description["environment_family"] not in FAMILIES:
            return
        self.reached = dict.fromkeys(MILESTONES)
        arguments = description["environment_arguments"]
        self._deterministic = arguments["deterministic"]
        self._window = 50 if self._deterministic else 200
        self._needed = 0.8 * self._window * best_goal_rate(arguments)
        self._goals = [0.0]

    def add(self, totals: Mapping[str, float]) -> None:
        """Takes bsuite's running totals after one more episode."""
        if not self.reached:
            return
        episode, goals = len(self._goals), totals["denoised_return"]
        self._goals.append(goals)
        holds = (
            goals > 0,
            episode >= self._window and goals - self._goals[episode - self._window] >= self._needed,
            meets_bsuite_criterion(
                episode, totals["total_bad_episodes"], deterministic=self._deterministic
            ),
        )
        for name, is_met in zip(MILESTONES, holds, strict=True):
            if is_met and self.reached[name] is None:
                self.reached[name] = episode


def uncertainty(agent: Any, size: int) -> dict[str, np.ndarray]:
    """The members' standard deviation in each cell: of Q, averaged over actions, and of its max."""

    def in_row(row: tf.Tensor) -> tf.Tensor:
        pictures = tf.reshape(tf.one_hot(row * size + tf.range(size), size**2), [size] * 3)
        values = agent.q_values(pictures)
        of_each = tf.reduce_mean(tf.math.reduce_std(values, 0), -1)
        return tf.stack([of_each, tf.math.reduce_std(tf.reduce_max(values, -1), 0)])

    compiled = tf.function(in_row, autograph=False)
    of_each, of_max = np.stack([compiled(tf.constant(row)).numpy() for row in range(size)], 1)
    return {"uncertainty": of_each, "uncertainty_of_max": of_max}
