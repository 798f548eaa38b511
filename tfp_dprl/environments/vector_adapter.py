"""A Gymnasium `VectorEnv` as a batched `PyEnvironment`."""

import contextlib
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl.environments import idling, spaces
from tfp_dprl.environments.masks import Mask

Seen: TypeAlias = tuple[Any, dict[str, Any]]  # One copy's observation and info.


class VectorEnvironment(py_environment.PyEnvironment):
    """After a copy's LAST step, TF-Agents ignores its action and expects its FIRST step.

    That is Gymnasium's autoreset on the next step. In the other two modes the copy has been reset
    by then, and sits that step out.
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
        self._idles = self._mode != "NextStep" and idling.is_possible(environment)
        if self._mode != "NextStep" and not self._idles and environment.num_envs > 1:
            raise ValueError(
                f"{type(environment.unwrapped).__name__} has the autoreset mode {self._mode}, in "
                "which a finished copy would take a step that the agent did not choose. Make it "
                "autoreset on the next step, or use a SyncVectorEnv or an AsyncVectorEnv."
            )
        self._seed: int | None = seed
        self._latest: list[Seen] = []  # After a same-step reset, these are of the new episodes.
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
        self._finish_autoresets()
        seed, self._seed = self._seed, None  # Gymnasium adds each copy's number to it.
        zeros = np.zeros(self.batch_size)
        self._latest = self._copies(*self._environment.reset(seed=seed))
        return self._time_step(zeros + ts.StepType.FIRST, zeros, zeros + 1, self._latest)

    def _step(self, action: Any) -> ts.TimeStep:
        restarts = self.current_time_step().step_type == ts.StepType.LAST
        idle = restarts & (self._mode != "NextStep")
        if self._mode == "Disabled" and idle.any():
            self._restart(idle)
        reward, terminated, truncated = np.zeros([3, self.batch_size], bool)
        if not idle.all():
            reward, terminated, truncated = self._move(action, idle)
        ends = (terminated | truncated) & ~restarts
        copies = list(self._latest)
        if self._mode == "SameStep":
            for i in np.flatnonzero(ends):
                copies[i] = _final(copies[i], terminated[i])
        kinds = np.where(ends, ts.StepType.LAST, ts.StepType.MID)
        return self._time_step(
            np.where(restarts, ts.StepType.FIRST, kinds),
            np.where(restarts, 0, reward),
            restarts | ~terminated,
            copies,
        )

    def _finish_autoresets(self) -> None:
        """Without shared memory, an async copy would autoreset in place of a step after `reset`."""
        step, inner = self._current_time_step, self._environment.unwrapped
        if step and self._mode == "NextStep" and not getattr(inner, "shared_memory", True):
            with idling.sparing(self._environment, step.step_type != ts.StepType.LAST):
                self._environment.step(self._environment.action_space.sample())  # None takes it.

    def _move(self, action: Any, idle: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Steps the copies that are not idle. Returns rewards, terminations and truncations."""
        action = np.array(action, self._action_spec.dtype)  # A copy, which they may change.
        with idling.sparing(self._environment, idle) if self._idles else contextlib.nullcontext():
            observation, reward, terminated, truncated, info = self._environment.step(action)
        self._update(~idle, self._copies(observation, info))
        reward = spaces.rewards(reward, idle.shape)
        return reward, np.array(terminated, bool), np.array(truncated, bool)

    def _restart(self, chosen: np.ndarray) -> None:
        fresh = self._copies(*self._environment.reset(options={"reset_mask": chosen.copy()}))
        others = [
            tf.nest.flatten([side[i][0] for i in np.flatnonzero(~chosen)])
            for side in (self._latest, fresh)
        ]
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*others, strict=True)):
            raise ValueError(
                'This vector environment reset more copies than options["reset_mask"] named. '
                "Make it heed that option, or autoreset on the next step."
            )
        self._update(chosen, fresh)

    def _update(self, chosen: np.ndarray, copies: list[Seen]) -> None:
        for i in np.flatnonzero(chosen):
            self._latest[i] = copies[i]

    def _copies(self, observation: Any, info: dict[str, Any]) -> list[Seen]:
        count = self.batch_size
        observation, self._info = spaces.conform(self._raw_spec, observation, (count,)), info
        return [
            (tf.nest.map_structure(lambda x, i=i: x[i], observation), _info_of(info, i, count))
            for i in range(count)
        ]

    def _time_step(self, kinds: Any, reward: Any, discount: Any, copies: list[Seen]) -> ts.TimeStep:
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


def _final(seen: Seen, is_terminal: bool) -> Seen:
    """The end of the episode that a same-step reset has left behind."""
    observation, info = seen
    final = info.get("final_obs")
    if final is None and not is_terminal:  # Nothing is learnt from what follows a termination.
        raise ValueError(
            "This vector environment truncated an episode and gave no last observation. Put that "
            'in info["final_obs"], or autoreset on the next step.'
        )
    return observation if final is None else final, info.get("final_info") or {}


def _info_of(info: Any, copy: int, count: int) -> dict[str, Any]:
    """Gymnasium may say under "_key" which copies have "key". DictInfoToList gives a list."""
    if isinstance(info, list):
        return info[copy]
    found = {}
    for key, values in info.items():
        if f"_{key}" in info and not info[f"_{key}"][copy]:
            continue
        if isinstance(values, dict):
            found[key] = _info_of(values, copy, count)
        elif (isinstance(values, list | tuple) or np.ndim(values)) and len(values) == count:
            found[key] = values[copy]
    return found
