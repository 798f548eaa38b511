"""Gymnasium and Gym environments as TF-Agents `PyEnvironment`s."""

import itertools
import multiprocessing
import os
import sys
import warnings
from typing import Any, Literal

import gym
import numpy as np
from tf_agents.environments import py_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _progress, _seeds
from tfp_dprl.environments import gym_state, names, plain, spaces
from tfp_dprl.environments.adapter import Adapter
from tfp_dprl.environments.masks import Mask
from tfp_dprl.environments.vector_adapter import VectorEnvironment

_UNSEEDED = itertools.count()


def from_gym(
    environment: Any,
    *,
    seed: _seeds.Seed | Literal["auto"] | None = "auto",
    mask: str | None = None,
) -> py_environment.PyEnvironment:
    """Adapts an environment of Gymnasium or of Gym. A Gymnasium `VectorEnv` gives a batched one.

    A truncated episode ends in a LAST step with discount 1, so agents still bootstrap from
    it; a terminated one ends with discount 0. Wrap the result in TF-Agents' `TFPyEnvironment`
    for a loop that runs in TensorFlow.

    Args:
      environment: What to adapt. A `SyncVectorEnv` or `AsyncVectorEnv` may have any autoreset mode.
        Any other `VectorEnv` of several copies must reset on the next step.
      seed: Decides the seed of each episode, or the first of each copy in a `VectorEnv`. "auto"
        counts such calls from 0, so that copies differ and a program still repeats itself. None
        takes one from the system.
      mask: The key of an action mask in a Dict observation or in `info`. From `info` it joins the
        observation, which becomes `{"state": observation, mask: flags}` unless it is a Dict.
    """
    worker: list[int] = []
    if isinstance(seed, str) and seed == "auto":
        seed = next(_UNSEEDED)
        if multiprocessing.parent_process():  # Each worker of a parallel environment counts anew.
            worker = list(multiprocessing.current_process().name.encode())
    entropy = _seeds.as_pair(seed).numpy().view(np.uint32).tolist() + worker
    if hasattr(environment, "single_action_space"):
        return VectorEnvironment(environment, names.mix(*entropy), mask)
    return _GymEnvironment(environment, entropy, mask)


def make(arguments: dict[str, Any]) -> Any:
    """Builds the environment with Gymnasium, or with Gym if only Gym knows its id."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("gym: environments need Gymnasium: pip install gymnasium") from None
    if ":" in arguments["id"] and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # Last, so that the user's files hide no library.
    try:
        try:
            return gymnasium.make(**arguments)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv):
            if arguments["id"].rpartition(":")[2] not in gym.envs.registry.env_specs:
                raise
            return gym.make(**arguments)
    except Exception as error:
        given = ", ".join(f"{key}={value!r}" for key, value in arguments.items() if key != "id")
        is_unknown = isinstance(error, gymnasium.error.NameNotFound) and ":" not in arguments["id"]
        hint = " If a module of yours registers it, name it as gym:MODULE:ID." * is_unknown
        raise ValueError(
            f"Cannot make gym:{arguments['id']}{given and ' with '}{given}. "
            f"{type(error).__name__}: {error}{hint}"
        ) from error


class _GymEnvironment(Adapter):
    def __init__(self, environment: Any, entropy: list[int], mask: str | None) -> None:
        action_spec = spaces.action_spec(environment.action_space)
        observation_spec = spaces.spec(environment.observation_space, "observation")
        self._mask = Mask(mask, observation_spec, action_spec)
        super().__init__(self._mask.observation_spec, action_spec)
        self._environment = environment
        self._is_gym = isinstance(environment, gym.Env)
        self._entropy = entropy
        self._episodes = 0
        self._info: dict[str, Any] = {}
        self._is_sound = False  # It has been reset, and has not failed since.
        self.is_restorable = gym_state.is_offered(environment)

    @property
    def metadata(self) -> dict[str, Any]:
        return self._environment.metadata

    def get_info(self) -> dict[str, Any]:
        """What the last `reset` or `step` gave."""
        return self._info

    def get_state(self) -> dict[str, Any]:
        own = None
        if self.is_restorable and self._is_sound:
            try:
                own = plain.encode(gym_state.read(self._environment))
            except Exception as error:  # The run's own state is still worth saving.
                self._do_without_state("saved", error)
        counters = {"entropy": self._entropy, "episodes": self._episodes}
        return super().get_state() | counters | {"own": own}

    def set_state(self, state: dict[str, Any]) -> None:
        """Without the environment's own state, an open episode ends where it was, as truncated."""
        self._entropy = state.get("entropy", self._entropy)  # 0.1.0 saved none.
        if "origin" in state:  # Up to 0.2.0: the episode's number and its actions.
            self._episodes = state["origin"] + bool(state["actions"])
            self.reset()
            return
        super().set_state(state)
        self._episodes, step = state["episodes"], self._current_time_step
        if step is None or self._restored(state["own"]):
            return
        if step.is_first():  # Nothing has happened in that episode, so it begins again.
            self._episodes -= 1
            self.reset()
        elif step.is_mid():
            self._current_time_step = step._replace(step_type=ts.StepType.LAST)

    def _restored(self, own: Any) -> bool:
        if own is None or not self.is_restorable:
            return False
        self._start(self._episodes)
        try:
            gym_state.write(self._environment, plain.decode(own))
        except Exception as error:  # It may have changed since, and that must not strand a run.
            self._do_without_state("restored", error)
            return False
        self._is_sound = True
        return True

    def _do_without_state(self, verb: str, error: Exception) -> None:
        self.is_restorable = False
        warnings.warn(
            f"The environment's state cannot be {verb} ({type(error).__name__}: {error!s:.200}), "
            "so resuming starts a new episode. get_state() must return numbers, text, arrays, "
            "lists, tuples and dicts, and set_state() must take them.",
            _progress.Notice,
            stacklevel=1,
        )

    def render(self, mode: str = "rgb_array") -> Any:
        return self._environment.render(mode) if self._is_gym else self._environment.render()

    def close(self) -> None:
        self._environment.close()

    def _reset(self) -> ts.TimeStep:
        self._is_sound = False
        step, self._is_sound = super()._reset(), True
        return step

    def _step(self, action: Any) -> ts.TimeStep:
        self._is_sound = False
        step, self._is_sound = super()._step(action), True
        return step

    def _begin(self) -> Any:
        self._episodes += 1
        return self._mask.join(self._start(self._episodes - 1), self._info)

    def _start(self, episode: int) -> Any:
        seed = names.mix(*self._entropy, episode)
        if self._is_gym:
            # Many Gym environments predate `reset(seed=...)`.
            self._environment.seed(seed)
            observation, self._info = self._environment.reset(), {}
        else:
            observation, self._info = self._environment.reset(seed=seed)
        return observation

    def _advance(self, action: Any) -> tuple[bool, float, float, Any]:
        if self._is_gym:
            observation, reward, over, info = self._environment.step(action)
            terminated = over and not info.get("TimeLimit.truncated", False)
        else:
            observation, reward, terminated, truncated, info = self._environment.step(action)
            over = terminated or truncated
        observation, self._info = self._mask.join(observation, info, is_over=over), info
        return over, reward, 0.0 if terminated else 1.0, observation
