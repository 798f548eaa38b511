"""What the adapters of single Python environments share."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import plain, spaces


class Adapter(py_environment.PyEnvironment):
    """Shares no array with the environment, which may change or reuse any that it holds.

    Attributes:
      is_restorable: Whether `set_state` can go on in the middle of an episode.
    """

    is_restorable = True

    def __init__(self, observation_spec: Any, action_spec: Any) -> None:
        super().__init__(handle_auto_reset=True)
        self._observation_spec = observation_spec
        self._action_spec = action_spec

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
        """The state as numbers, text, lists and dicts."""
        step = self._current_time_step
        return {"step": step and plain.encode(tf.nest.flatten(step))}

    def set_state(self, state: dict[str, Any]) -> None:
        """Continues from the `get_state()` of an environment that was built the same way."""
        leaves = plain.decode(state["step"])
        self._current_time_step = leaves and tf.nest.pack_sequence_as(self.time_step_spec(), leaves)

    def _reset(self) -> ts.TimeStep:
        return self._time_step(ts.StepType.FIRST, 0.0, 1.0, self._begin())

    def _step(self, action: Any) -> ts.TimeStep:
        action = np.array(action, self._action_spec.dtype)
        over, *rest = self._advance(action if action.ndim else action.item())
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
