"""Data and tasks of other packages, each of which is imported when it is needed."""

import functools
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.tasks.base import Start, Step


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise ImportError("Digits needs scikit-learn: pip install scikit-learn") from None
    return load_digits(return_X_y=True)


class Digits(gymnasium.Env):
    """A contextual bandit: scikit-learn's 1,797 digits in a random order, 1 for the right label.

    Args:
      divide_by: Divides the pixels, which run from 0 to 16.
    """

    def __init__(self, divide_by: float = 1) -> None:
        if not divide_by > 0:
            raise ValueError(f"Digits' divide_by must be positive, got {divide_by!r}.")
        images, self.labels = _digits()
        self.images = (images / divide_by).astype(np.float32)
        self.queue: list[int] = []
        self.action_space = spaces.Discrete(10)
        self.observation_space = spaces.Box(0, 16 / divide_by, (64,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.queue = self.queue or list(self.np_random.permutation(len(self.labels)))
        self.index = self.queue.pop()
        return self.images[self.index], {}

    def step(self, action: Any) -> Step:
        return self.images[self.index], float(action == self.labels[self.index]), True, False, {}


class MinAtar(gymnasium.Env):
    """A game of MinAtar (Young and Tian, 2019), with its minimal actions, which are sticky."""

    def __init__(self, game: str = "breakout") -> None:
        import minatar

        self.game = minatar.Environment(game)
        self.actions = self.game.minimal_action_set()
        self.action_space = spaces.Discrete(len(self.actions))
        self.observation_space = spaces.Box(0, 1, tuple(self.game.state_shape()), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        if seed is not None:
            self.game.seed(seed % 2**32)
        self.game.reset()
        self.game.last_action = 0  # Or an episode would depend on how the one before it ended.
        return self.game.state().astype(np.uint8), {}

    def step(self, action: Any) -> Step:
        reward, is_over = self.game.act(self.actions[int(action)])
        return self.game.state().astype(np.uint8), float(reward), bool(is_over), False, {}


class Bsuite(gymnasium.Env):
    """One of bsuite's own environments. `layout` seeds Deep Sea's map of actions."""

    def __init__(self, task: str = "deep_sea", layout: int = 0, **arguments: Any) -> None:
        from bsuite.environments import deep_sea
        from bsuite.experiments.cartpole_swingup import cartpole_swingup

        self._make = {
            "deep_sea": functools.partial(deep_sea.DeepSea, mapping_seed=layout, **arguments),
            "cartpole_swingup": functools.partial(cartpole_swingup.CartpoleSwingup, **arguments),
        }[task]
        self._inner = self._make(seed=0)
        shape = self._inner.observation_spec().shape
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = spaces.Discrete(self._inner.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        if seed is not None:
            self._inner = self._make(seed=seed % 2**32)
        return self._inner.reset().observation, {}

    def step(self, action: Any) -> Step:
        before, step = self._goals(), self._inner.step(int(action))
        # The stochastic sea's rewards are noisy, so a sea is scored by its goals.
        info = {} if before is None else {"plain_reward": self._goals() - before}
        return step.observation, float(step.reward), step.last(), False, info

    def _goals(self) -> Any:
        return self._inner.bsuite_info().get("denoised_return")


def grid(task: str = "DoorKey-5x5") -> gymnasium.Env:
    """A task of MiniGrid (Chevalier-Boisvert et al., 2023), through its 7x7x3 partial view."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(f"MiniGrid-{task}-v0"))


def control(
    domain: str = "cartpole", task: str = "swingup_sparse", repeat: int = 1
) -> gymnasium.Env:
    """A task of the DeepMind Control Suite (Tassa et al., 2018), from its state, through Shimmy.

    Each action is taken `repeat` times.
    """
    os.environ.setdefault("MUJOCO_GL", "disable")  # Nothing is drawn, so no display is needed.
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    return _Repeated(DmControlCompatibilityV0(suite.load(domain, task)), repeat)


class _Repeated(gymnasium.Wrapper):
    def __init__(self, inner: gymnasium.Env, times: int) -> None:
        super().__init__(inner)
        self._times = times

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._times):
            seen, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return seen, total, terminated, truncated, info
