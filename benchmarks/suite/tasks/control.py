"""Small tasks with continuous states."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.tasks.base import Start, Step


class Reach(gymnasium.Env):
    """Walk to the middle and stay, for 20 steps. The best return is about 18.6, and random 4.

    Args:
      bad_reward_at: The step, counted from 1 over all episodes, whose reward is `outlier`.
      bad_observation_at: Likewise for the observation.
      outlier: The bad value.
    """

    def __init__(
        self, bad_reward_at: int = -1, bad_observation_at: int = -1, outlier: float = 1e6
    ) -> None:
        self.bad_reward_at, self.bad_observation_at = bad_reward_at, bad_observation_at
        self.outlier, self.steps = float(outlier), 0
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-1, 1), 0
        return np.array([self.x], np.float32), {}

    def step(self, action: Any) -> Step:
        self.steps, self.time = self.steps + 1, self.time + 1
        self.x = float(np.clip(self.x + 0.2 * (action - 1) + self.np_random.normal(0, 0.02), -1, 1))
        shown = self.outlier if self.steps == self.bad_observation_at else self.x
        plain = float(abs(self.x) < 0.2)
        reward = self.outlier if self.steps == self.bad_reward_at else plain
        info = {"plain_reward": plain}
        return np.array([shown], np.float32), reward, False, self.time == 20, info


class Hover(gymnasium.Env):
    """Six thrusters hold a craft at the origin against gusts. Each pushes along every axis.

    A step pays 1 less the squared distance after the thrust. Every gust can be undone exactly, so
    the best return of the 20 steps is 20. Doing nothing gets about 8.

    Args:
      once: End each episode after its first step, which makes it a bandit whose best return is 1.
    """

    AXES, STEPS, REACH = 6, 20, 0.5
    THRUST = 1.5 * (np.eye(AXES) - 2 / AXES)

    def __init__(self, once: bool = False) -> None:
        self.once = once
        self.action_space = spaces.Box(-1, 1, (self.AXES,), np.float32)
        self.observation_space = spaces.Box(-self.REACH, self.REACH, (self.AXES,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.time = 0
        return self._blown(np.zeros(self.AXES)), {}

    def step(self, action: Any) -> Step:
        self.time += 1
        position = self.position + self.THRUST @ action
        reward = 1 - float(position @ position)
        return self._blown(position), reward, self.once, self.time == self.STEPS, {}

    def _blown(self, position: np.ndarray) -> np.ndarray:
        gust = self.np_random.uniform(-self.REACH, self.REACH, self.AXES)
        self.position = np.clip(position / 2 + gust, -self.REACH, self.REACH).astype(np.float32)
        return self.position


class Swingup(gymnasium.Env):
    """A weak motor on a hanging pendulum, for 200 steps.

    Each push costs 0.1, and a slow step near the top pays 1. So doing nothing beats random play.
    """

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-8, 8, (3,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.angle, self.speed, self.time = math.pi + self.np_random.uniform(-0.05, 0.05), 0.0, 0
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        push = int(action) - 1
        acceleration = 15 * math.sin(self.angle) + 3 * push - 0.1 * self.speed
        self.speed = min(max(self.speed + 0.05 * acceleration, -8), 8)
        self.angle, self.time = self.angle + 0.05 * self.speed, self.time + 1
        reward = (math.cos(self.angle) > 0.95 and abs(self.speed) < 1.5) - 0.1 * abs(push)
        return self._observe(), reward, False, self.time == 200, {}

    def _observe(self) -> np.ndarray:
        return np.array([math.cos(self.angle), math.sin(self.angle), self.speed], np.float32)
