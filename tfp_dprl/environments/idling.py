"""Lets some copies of Gymnasium's sync and async vector environments sit a step out.

Their `step` moves every copy, and has no argument to spare one. So for that call a stand-in takes
the place of the copy, or of the pipe to its process. This leans on the attributes of Gymnasium 1.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np


def is_possible(vector: Any) -> bool:
    from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

    return isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)


@contextlib.contextmanager
def sparing(vector: Any, idle: np.ndarray) -> Iterator[None]:
    """Within it, a copy that is `idle` takes no action, and repeats its observation."""
    from gymnasium.vector import SyncVectorEnv, utils

    inner = vector.unwrapped
    stand_ins: dict[int, Any] = {}
    if isinstance(inner, SyncVectorEnv):
        places = inner.envs
        for i, own in enumerate(places):
            stand_ins[i] = _Idle(inner._env_obs[i]) if idle[i] else _Copying(own)
    else:
        places = inner.parent_pipes
        if idle.any():
            seen = utils.iterate(inner.observation_space, copy.deepcopy(inner.observations))
            stand_ins = {i: _Idle(own) for i, own in enumerate(seen) if idle[i]}
    originals = {i: places[i] for i in stand_ins}
    try:
        for i, stand_in in stand_ins.items():
            places[i] = stand_in
        yield
    finally:
        for i, original in originals.items():
            places[i] = original


class _Idle:
    """Answers as a copy, or as the pipe to one, to which nothing happens."""

    closed = False

    def __init__(self, observation: Any) -> None:
        self._outcome: Any = observation, 0.0, False, False, {}

    def step(self, action: Any) -> Any:
        return self._outcome

    def send(self, command: Any) -> None:
        pass

    def poll(self, timeout: float | None = None) -> bool:
        return True

    def recv(self) -> tuple[Any, bool]:
        return self._outcome, True


class _Copying:
    """Keeps an episode's last observation and mask from a same-step reset that reuses buffers."""

    def __init__(self, environment: Any) -> None:
        self._environment = environment

    def __getattr__(self, name: str) -> Any:
        return getattr(self._environment, name)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self._environment.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
            info = {
                key: copy.deepcopy(value) if isinstance(value, list | tuple) else value
                for key, value in info.items()
            }
        return observation, reward, terminated, truncated, info
