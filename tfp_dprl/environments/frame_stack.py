"""An environment that shows its last few observations at once."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment, wrappers
from tf_agents.trajectories import time_step as ts

from tfp_dprl._checks import check_count
from tfp_dprl.replay import history

MAX_FRAMES = 64


def stack_frames(environment: Any, frames: int) -> py_environment.PyEnvironment:
    """Gives every leaf of an observation a new first axis, with its last `frames` values.

    The oldest comes first, and an episode's first observation fills the places before it. An agent
    treats the frames as it would one, and its export records their number. With 1 frame,
    `environment` is returned as it is.

    Args:
      environment: An unbatched `PyEnvironment`, such as that of `from_gym`.
      frames: From 1 to 64.
    """
    check_count("frame_stack", frames, high=MAX_FRAMES)
    if not isinstance(environment, py_environment.PyEnvironment) or environment.batched:
        raise ValueError(
            f"stack_frames needs an unbatched PyEnvironment, got {type(environment).__name__}. "
            "Apply it after from_gym, and before TFPyEnvironment or any batching."
        )
    return _FrameStack(environment, frames) if frames > 1 else environment


class _FrameStack(wrappers.PyEnvironmentBaseWrapper):
    def __init__(self, environment: py_environment.PyEnvironment, frames: int) -> None:
        super().__init__(environment, handle_auto_reset=True)
        self._frames = frames
        self._spec = tf.nest.map_structure(
            lambda s: s.replace(shape=(frames, *s.shape), name=history.name(frames, s.name)),
            environment.observation_spec(),
        )

    def observation_spec(self) -> Any:
        return self._spec

    def time_step_spec(self) -> ts.TimeStep:
        return self._env.time_step_spec()._replace(observation=self._spec)

    def get_state(self) -> dict[str, Any]:
        step = self._current_time_step
        leaves = step and [leaf.tolist() for leaf in tf.nest.flatten(step.observation)]
        return {"environment": self._env.get_state(), "frames": leaves}

    def set_state(self, state: dict[str, Any]) -> None:
        self._env.set_state(state["environment"])
        step = None if state["frames"] is None else self._env.current_time_step()
        if step is None or step.is_first():
            self._current_time_step = step and self._filled(step)
            return
        pairs = zip(state["frames"], tf.nest.flatten(self._spec), strict=True)
        stacks = tf.nest.pack_sequence_as(self._spec, [np.array(x, s.dtype) for x, s in pairs])
        self._current_time_step = step._replace(observation=stacks)

    def _reset(self) -> ts.TimeStep:
        return self._filled(self._env.reset())

    def _filled(self, step: ts.TimeStep) -> ts.TimeStep:
        stacks = tf.nest.map_structure(lambda x: np.stack([x] * self._frames), step.observation)
        return step._replace(observation=stacks)

    def _step(self, action: Any) -> ts.TimeStep:
        earlier, step = self.current_time_step().observation, self._env.step(action)
        stacks = tf.nest.map_structure(
            lambda stack, x: np.concatenate([stack[1:], [x]]), earlier, step.observation
        )
        return step._replace(observation=stacks)
