"""Scores a greedy policy, apart from training."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from benchmarks.suite.rows import Row
from benchmarks.suite.tasks.tabular import tables_of

# From observations, and whether they start their episodes, to actions.
Policy = Callable[[Sequence[Any], bool], np.ndarray]

_SHARE_OF_THE_WAY = 0.9
_VIEWS_OF_A_STATE = 8  # Where observations are noisy.
_MOST_COPIES = 100


def plain(reward: Any, info: dict[str, Any]) -> float:
    return float(info.get("plain_reward", reward))


class Evaluator(contextlib.AbstractContextManager["Evaluator"]):
    """Knows a row's goal, and whether a policy meets it.

    Args:
      has_memory: Whether the policy has, so that no table can score it.

    Attributes:
      batch_size: The most observations that a policy is asked about at once.
    """

    def __init__(
        self,
        row: Row,
        seed: int,
        wrap: Callable[[Any], Any] = lambda x: x,
        has_memory: bool = False,
    ) -> None:
        self._copies = [wrap(row.make(seed, training=False))]
        self._tables, self._episodes = tables_of(self._copies[0]), row.episodes
        if self._tables is None:
            if row.random is None or row.best is None:
                raise ValueError(f"{row.name} is not tabular, so it needs `random` and `best`.")
            self.random, self.best = row.random, row.best
        else:
            mdp = self._tables.mdp
            self.random, self.best = mdp.random_return(), mdp.best_return()
            views = _VIEWS_OF_A_STATE if self._tables.has_noisy_view else 1
            self.batch_size, self._episodes = views * len(mdp.start), _MOST_COPIES
        if self._tables is None or has_memory:
            self._tables, self.batch_size = None, min(self._episodes, _MOST_COPIES)
            self._copies += [
                wrap(row.make(seed, training=False)) for _ in range(self.batch_size - 1)
            ]
        usual = self.random + _SHARE_OF_THE_WAY * (self.best - self.random)
        self.goal = usual if row.goal is None else row.goal
        for number, copy in enumerate(self._copies, 1):  # Training's copy is number 0.
            start(copy, seed, number)

    def __exit__(self, *exception: Any) -> None:
        for copy in self._copies:
            copy.close()

    def normalised(self, value: float) -> float:
        """0 for the random policy's return, and 1 for the best."""
        return (value - self.random) / (self.best - self.random)

    def is_met(self, policy: Policy) -> bool:
        """Without tables, a short evaluation has to meet the goal, and then a full, fresh one.

        That is cheap while the policy is poor, and one lucky evaluation is not enough.
        """
        if self._tables is None and self._play(policy, -(-self._episodes // 4)) < self.goal:
            return False
        return self.mean_return(policy) >= self.goal

    def mean_return(self, policy: Policy) -> float:
        if self._tables is None:
            return self._play(policy, self._episodes)
        states, actions = self._tables.mdp.rewards.shape
        seen = [self._tables.observe(number % states) for number in range(self.batch_size)]
        chosen = np.eye(actions)[policy(seen, True)].reshape(-1, states, actions)
        return self._tables.mdp.mean_return(chosen.mean(0))

    def _play(self, policy: Policy, episodes: int) -> float:
        total = 0.0
        for played in range(0, episodes, self.batch_size):
            seen = [copy.reset()[0] for copy in self._copies[: episodes - played]]
            live, is_first = list(range(len(seen))), True
            while live:  # Each episode keeps its place in the batch, as a policy's state does.
                actions, is_first = policy(seen, is_first), False
                for i in list(live):
                    seen[i], reward, terminated, truncated, info = self._copies[i].step(actions[i])
                    total += plain(reward, info)
                    if terminated or truncated:
                        live.remove(i)
        return total / episodes


def start(environment: gymnasium.Env, seed: int, copy: int) -> Any:
    """Gives one of a run's environments noise of its own, and returns its first observation."""
    own = np.random.SeedSequence([seed, copy]).generate_state(1)[0]
    return environment.reset(seed=int(own))[0]
