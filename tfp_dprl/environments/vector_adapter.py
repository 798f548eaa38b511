"""A Gymnasium `VectorEnv` as a batched `PyEnvironment`."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import spaces
from tfp_dprl.environments.masks import Mask


class VectorEnvironment(py_environment.PyEnvironment):
    """After a copy's LAST step, TF-Agents ignores its action and expects its FIRST step.

    That is Gymnasium's autoreset on the next step. In the other two modes a copy cannot sit a step
    out, so it spends that action on an episode that is thrown away, and is then reset.
    """

    def __init__(self, environment: Any, seed: int, mask: str | None) -> None:
        super().__init__(handle_auto_reset=False)
        # Sync and async environments share their metadata with others of the same task.
        mode = getattr(environment.unwrapped, "autoreset_mode", None)
        mode = mode or environment.metadata.get("autoreset_mode")
        if mode is None:
            raise ValueError(
                "This vector environment does not say when it resets. Give it "
                'metadata["autoreset_mode"], as those of Gymnasium 1.1 and later have.'
            )
        self._environment, self._mode = environment, getattr(mode, "value", mode)
        self._seed: int | None = seed
        self._info: dict[str, Any] = {}
        self._action_spec = spaces.action_spec(environment.single_action_space)
        self._raw_spec = spaces.spec(environment.single_observation_space, "observation")
        self._mask = Mask(mask, self._raw_spec, self._action_spec)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._environment.num_envs

    def observation_spec(self) -> Any:
        return self._mask.observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def get_info(self) -> dict[str, Any]:
        """What the last `reset` or `step` gave, in Gymnasium's vector form."""
        return self._info

    def render(self, mode: str = "rgb_array") -> Any:
        return self._environment.render()

    def close(self) -> None:
        self._environment.close()

    def _reset(self) -> ts.TimeStep:
        seed, self._seed = self._seed, None  # Gymnasium adds each copy's number to it.
        zeros = np.zeros(self.batch_size)
        copies = self._copies(*self._environment.reset(seed=seed))
        return self._time_step(zeros + ts.StepType.FIRST, zeros, zeros + 1, copies)

    def _step(self, action: Any) -> ts.TimeStep:
        restarts = self.current_time_step().step_type == ts.StepType.LAST
        if self._mode == "Disabled" and restarts.any():
            self._environment.reset(options={"reset_mask": restarts})
        action = np.asarray(action, self._action_spec.dtype)
        observation, reward, terminated, truncated, info = self._environment.step(action)
        copies = self._copies(observation, info)
        if self._mode != "NextStep" and restarts.any():
            copies = self._restarted(restarts, copies)
        copies = [(own.get("final_obs", seen), own.get("final_info", own)) for seen, own in copies]
        kinds = np.where(terminated | truncated, ts.StepType.LAST, ts.StepType.MID)
        return self._time_step(
            np.where(restarts, ts.StepType.FIRST, kinds),
            np.where(restarts, 0, reward),
            restarts | ~terminated,
            copies,
        )

    def _restarted(self, restarts: np.ndarray, copies: list[Any]) -> list[Any]:
        fresh = self._copies(*self._environment.reset(options={"reset_mask": restarts}))
        others = [
            tf.nest.flatten([side[i][0] for i in np.flatnonzero(~restarts)])
            for side in (copies, fresh)
        ]
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*others, strict=True)):
            raise ValueError(
                'This vector environment reset more copies than options["reset_mask"] named. '
                "Make it heed that option, or autoreset on the next step."
            )
        return [fresh[i] if restart else copies[i] for i, restart in enumerate(restarts)]

    def _copies(self, observation: Any, info: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        """Each copy's own observation and info."""
        observation, self._info = spaces.conform(self._raw_spec, observation), info
        return [
            (tf.nest.map_structure(lambda x, i=i: x[i], observation), _info_of(info, i))
            for i in range(self.batch_size)
        ]

    def _time_step(self, kinds: Any, reward: Any, discount: Any, copies: list[Any]) -> ts.TimeStep:
        spec, are_over = self.observation_spec(), kinds == ts.StepType.LAST
        observations = [
            spaces.conform(spec, self._mask.join(*copy, is_over=is_over))
            for copy, is_over in zip(copies, are_over, strict=True)
        ]
        return ts.TimeStep(
            kinds.astype(np.int32),
            reward.astype(np.float32),
            discount.astype(np.float32),
            tf.nest.map_structure(lambda *x: np.stack(x), *observations),
        )


def _info_of(info: dict[str, Any], copy: int) -> dict[str, Any]:
    """Gymnasium says under "_key" which copies have "key"."""
    return {
        key: _info_of(values, copy) if isinstance(values, dict) else values[copy]
        for key, values in info.items()
        if f"_{key}" in info and info[f"_{key}"][copy]
    }
