"""What the tasks share."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.mdp import Mdp

Start = tuple[Any, dict[str, Any]]
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Tabular(gymnasium.Env):
    """A task that knows its own tables, so that a policy can be scored exactly.

    A step pays `scale * (plain reward + shift + noise * a standard normal)`.

    Attributes:
      state: The index of the current state.
      has_noisy_view: Whether `observe` is random.
    """

    mdp: Mdp
    state = time = 0
    shift, scale, noise = 0.0, 1.0, 0.0
    has_noisy_view = False

    def observe(self, state: int) -> Any:
        return state

    def restate(self, shift: float, scale: float, noise: float) -> None:
        if not (np.isfinite([shift, scale, noise]).all() and scale > 0 and noise >= 0):
            raise ValueError(
                "shift must be finite, scale above 0 and noise at least 0; "
                f"got {shift!r}, {scale!r} and {noise!r}."
            )
        self.shift, self.scale, self.noise = shift, scale, noise

    def shown(self, reward: float) -> float:
        noise = self.noise and self.noise * self.np_random.normal()
        return float(self.scale * (reward + self.shift + noise))


class Simulated(Tabular):
    """Plays the tables of a task that never terminates, so no shift changes its best policy."""

    def __init__(self, mdp: Mdp) -> None:
        self.mdp, self._cumulative = mdp, mdp.transitions.cumsum(-1)
        self.observation_space, self.action_space = map(spaces.Discrete, mdp.rewards.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.state, self.time = self._draw(self.mdp.start.cumsum()), 0
        return self.observe(self.state), {}

    def step(self, action: Any) -> Step:
        reward = float(self.mdp.rewards[self.state, action])
        self.state, self.time = self._draw(self._cumulative[self.state, action]), self.time + 1
        is_over, info = self.time == self.mdp.horizon, {"plain_reward": reward}
        return self.observe(self.state), self.shown(reward), False, is_over, info

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative.searchsorted(cumulative[-1] * self.np_random.random(), "right"))


def line(size: int, moves: dict[int, float]) -> np.ndarray:
    """`[size, size]` chances of a walk between two walls, from the chance of each stride."""
    places, chances = np.arange(size), np.zeros([size, size])
    for stride, chance in moves.items():
        chances[places, np.clip(places + stride, 0, size - 1)] += chance
    return chances
