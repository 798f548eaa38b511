"""Tasks whose observation is not enough to act on."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.tasks.base import Start, Step
from benchmarks.suite.tasks.tabular import Sea


def hidden(task: str = "CartPole-v1", shown: tuple[int, ...] = (0, 2)) -> gymnasium.Env:
    """A Gymnasium task of which only these entries are seen. By default, no velocity is."""
    inner, kept = gymnasium.make(task, disable_env_checker=True), list(shown)
    space: Any = inner.observation_space
    return gymnasium.wrappers.TransformObservation(
        inner, lambda seen: seen[kept], spaces.Box(space.low[kept], space.high[kept])
    )


class TMaze(gymnasium.Env):
    """Bakker's (2001): a sign at the start of a corridor tells which way to turn at its end.

    The actions are north, east, south and west. The right turn pays 4. The wrong one, or a step
    into a wall, costs 0.1. An episode is cut off after four times the corridor's length.
    """

    def __init__(self, length: int = 30) -> None:
        self.length = length
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 1, (3,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.place, self.time, self.turn = 0, 0, 2 * int(self.np_random.integers(2))
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.time += 1
        if self.place == self.length and action in (0, 2):
            return self._observe(), 4.0 if action == self.turn else -0.1, True, False, {}
        before = self.place
        self.place = min(max(before + {1: 1, 3: -1}.get(int(action), 0), 0), self.length)
        reward = -0.1 * (self.place == before)
        return self._observe(), reward, False, self.time == 4 * self.length, {}

    def _observe(self) -> np.ndarray:
        views = {0: [0, 1, 1] if self.turn else [1, 1, 0], self.length: [0, 1, 0]}
        return np.array(views.get(self.place, [1, 0, 1]), np.float32)


class CuedSea(gymnasium.Env):
    """Deep Sea whose last action must repeat a cue, which only the first observation shows.

    The cue is one more entry, -1 or 1. In the far corner the action that it names pays 1.
    """

    def __init__(self, size: int = 10, layout: int = 0) -> None:
        self.sea = Sea(size, layout=layout)
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(-1, 1, (size**2 + 1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.sea.right[self.sea.size - 1, -1] = cue = self.np_random.integers(2)
        return np.append(self.sea.reset()[0], np.float32(2 * cue - 1)), {}

    def step(self, action: Any) -> Step:
        seen, *rest = self.sea.step(action)
        return np.append(seen, np.float32(0)), *rest  # type: ignore[return-value]
