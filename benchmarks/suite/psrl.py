"""Exact tabular posterior sampling (PSRL; Osband, Russo and Van Roy, 2013), as a reference."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite import mdp
from benchmarks.suite.tasks.base import Start, Step, Tabular
from benchmarks.suite.tasks.tabular import tables_of

# Of a pair's outcomes in all. Of 0.1, 0.25, 0.5 and 1, it had the least regret on members 0 to 89.
_PSEUDO_COUNT = 0.1


class Indexed(Tabular):
    """A tabular task that shows its state's index, and whose rewards keep only their noise."""

    def __init__(self, environment: gymnasium.Env) -> None:
        if (tables := tables_of(environment)) is None:
            raise ValueError("psrl plays only tabular rows, such as those of the families.")
        self._environment, self._tables, self.mdp = environment, tables, tables.mdp
        self.observation_space, self.action_space = map(spaces.Discrete, self.mdp.rewards.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        self._environment.reset(seed=seed)
        return self._tables.state, {}

    def step(self, action: Any) -> Step:
        _, reward, terminated, truncated, info = self._environment.step(action)
        reward = float(reward) / self._tables.scale - self._tables.shift
        return self._tables.state, reward, terminated, truncated, info


class Psrl:
    """Draws tables from the posterior at each episode's start, and follows their best policy.

    The prior knows the mean and the range of the task's mean rewards, and whether it can
    terminate. Each pair's outcomes are Dirichlet, uniform in the mean. Its mean reward is
    normal, and the noise's variance is pooled over the pairs.
    """

    def __init__(self, task: mdp.Mdp, seed: int) -> None:
        self._rng, self._states = np.random.default_rng(seed), len(task.rewards)
        outcomes = self._states + (not np.allclose(task.transitions.sum(-1), 1))
        self._counts = np.full([*task.rewards.shape, outcomes], _PSEUDO_COUNT / outcomes)
        self._visits, self._means = np.zeros([2, *task.rewards.shape])
        self._prior_mean, self._prior_variance = task.rewards.mean(), np.ptp(task.rewards) ** 2 / 4
        self._squared_errors = 0.0

    def begin(self, observation: Any) -> None:
        weights, (means, variances) = self._rng.gamma(self._counts), self._rewards()
        self._state = observation
        self._actions = self._plan(weights, self._rng.normal(means, np.sqrt(variances)))

    def act(self) -> Any:
        return int(self._actions[self._state])

    def observe(self, observation: Any, reward: float, terminated: bool, truncated: bool) -> None:
        pair, self._state = (self._state, self.act()), observation
        self._counts[pair][-1 if terminated else observation] += 1
        self._visits[pair] += 1
        error = reward - self._means[pair]
        self._means[pair] += error / self._visits[pair]
        self._squared_errors += error * (reward - self._means[pair])

    def greedy(self, observations: Sequence[Any], is_first: bool = True) -> np.ndarray:
        return self._plan(self._counts, self._rewards()[0])[np.array(observations)]

    def _rewards(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior means and variances of the mean rewards."""
        repeats = np.maximum(self._visits - 1, 0).sum()
        noise = (self._squared_errors + self._prior_variance) / (repeats + 1)
        variances = 1 / (1 / self._prior_variance + self._visits / noise)
        shares = variances * self._visits / noise
        return self._prior_mean + shares * (self._means - self._prior_mean), variances

    def _plan(self, weights: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        chances = weights / weights.sum(-1, keepdims=True)
        return mdp.optimal_actions(chances[..., : self._states], rewards)
