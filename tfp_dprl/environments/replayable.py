"""A Python environment whose state can be saved as plain data, even in mid-episode."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import spaces


class ReplayableEnvironment(py_environment.PyEnvironment):
    """Keeps what the episode began from and the actions since, and restores by replaying them.

    That needs no access to a simulator's insides, and no pickle.
    """

    def __init__(self, observation_spec: Any, action_spec: Any) -> None:
        super().__init__(handle_auto_reset=True)
        self._observation_spec = observation_spec
        self._action_spec = action_spec
        self._episode_origin: Any = None
        self._actions: list[Any] = []

    @abc.abstractmethod
    def _origin(self) -> Any:
        """Plain data that decide everything about the next episode but the actions."""

    @abc.abstractmethod
    def _set_origin(self, origin: Any) -> None:
        """Undoes whatever has happened since `_origin` returned this."""

    @abc.abstractmethod
    def _begin(self) -> Any:
        """Starts an episode and returns its first observation."""

    @abc.abstractmethod
    def _advance(self, action: Any) -> tuple[bool, float, float, Any]:
        """Returns whether the episode is over, the reward, the discount and the observation."""

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def get_state(self) -> dict[str, Any]:
        """The state as numbers, lists and dicts."""
        if self._episode_origin is None:
            return {"origin": _plain(self._origin()), "actions": None}
        return {"origin": _plain(self._episode_origin), "actions": _plain(self._actions)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Continues from the `get_state()` of an environment that was built the same way."""
        self._set_origin(state["origin"])
        self._episode_origin = self._current_time_step = None
        if state["actions"] is not None:
            self.reset()
            for action in state["actions"]:
                self.step(action)

    def _reset(self) -> ts.TimeStep:
        self._episode_origin, self._actions = self._origin(), []
        return self._time_step(ts.StepType.FIRST, 0.0, 1.0, self._begin())

    def _step(self, action: Any) -> ts.TimeStep:
        action = np.array(action, self._action_spec.dtype)
        action = action if action.ndim else action.item()
        self._actions.append(action)
        over, *rest = self._advance(action)
        return self._time_step(ts.StepType.LAST if over else ts.StepType.MID, *rest)

    def _time_step(
        self, step_type: np.ndarray, reward: float, discount: float, observation: Any
    ) -> ts.TimeStep:
        return ts.TimeStep(
            step_type,
            spaces.rewards(reward, ()),
            np.asarray(discount, np.float32),
            spaces.conform(self._observation_spec, observation),
        )


def _plain(nest: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: np.asarray(leaf).tolist(), nest)
