"""Gymnasium and Gym environments as TF-Agents `PyEnvironment`s."""

from typing import Any

import gym
import numpy as np
from tf_agents import specs
from tf_agents.environments import py_environment

from tfp_dprl import _seeds
from tfp_dprl.environments.replayable import ReplayableEnvironment


def from_gym(environment: Any, *, seed: _seeds.Seed | None = 0) -> py_environment.PyEnvironment:
    """Adapts an environment of Gymnasium or of Gym.

    A truncated episode ends in a LAST step with discount 1, so agents still bootstrap from
    it; a terminated one ends with discount 0. Each episode is reset with its own seed,
    derived from `seed` and the episode's number. Wrap the result in TF-Agents'
    `TFPyEnvironment` for a loop that runs in TensorFlow.
    """
    return _GymEnvironment(environment, _seeds.as_pair(seed).numpy().view(np.uint32).tolist())


def make(arguments: dict[str, Any]) -> Any:
    """Builds the environment with Gymnasium, or with Gym if only Gym knows its id."""
    try:
        import gymnasium
    except ImportError:
        raise ImportError("gym: environments need Gymnasium: pip install gymnasium") from None
    try:
        try:
            return gymnasium.make(**arguments)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv):
            if arguments["id"].rpartition(":")[2] not in gym.envs.registry.env_specs:
                raise
            return gym.make(**arguments)
    except (gymnasium.error.Error, gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"Cannot make gym:{arguments['id']}: {error}") from error


class _GymEnvironment(ReplayableEnvironment):
    def __init__(self, environment: Any, entropy: list[int]) -> None:
        action_spec = _spec(environment.action_space, "action")
        if not isinstance(action_spec, specs.ArraySpec):
            raise ValueError(
                f"The action space must be a single array, got {environment.action_space}. "
                "Wrap the environment so that its actions are one Discrete, MultiDiscrete, "
                "MultiBinary or Box space."
            )
        super().__init__(_spec(environment.observation_space, "observation"), action_spec)
        self._environment = environment
        self._is_gym = isinstance(environment, gym.Env)
        self._entropy = entropy
        self._episodes = 0

    def render(self, mode: str = "rgb_array") -> Any:
        return self._environment.render(mode) if self._is_gym else self._environment.render()

    def close(self) -> None:
        self._environment.close()

    def _origin(self) -> Any:
        return self._episodes

    def _set_origin(self, origin: Any) -> None:
        self._episodes = origin

    def _begin(self) -> Any:
        seed = int(np.random.SeedSequence([*self._entropy, self._episodes]).generate_state(1)[0])
        self._episodes += 1
        if self._is_gym:
            # Many Gym environments predate `reset(seed=...)`.
            self._environment.seed(seed)
            return self._environment.reset()
        return self._environment.reset(seed=seed)[0]

    def _advance(self, action: Any) -> tuple[bool, float, float, Any]:
        if self._is_gym:
            observation, reward, over, info = self._environment.step(action)
            terminated = over and not info.get("TimeLimit.truncated", False)
        else:
            observation, reward, terminated, truncated, _ = self._environment.step(action)
            over = terminated or truncated
        return over, reward, 0.0 if terminated else 1.0, observation


def _spec(space: Any, name: str) -> Any:
    # By class name, because Gym and Gymnasium each define their own spaces.
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in kinds:
        return {key: _spec(part, f"{name}/{key}") for key, part in space.spaces.items()}
    if "Tuple" in kinds:
        return tuple(_spec(part, f"{name}/{i}") for i, part in enumerate(space.spaces))
    start = getattr(space, "start", 0)
    if "Discrete" in kinds:
        low, high = start, start + space.n - 1
    elif "MultiDiscrete" in kinds:
        low, high = start, start + space.nvec - 1
    elif "MultiBinary" in kinds:
        low, high = 0, 1
    elif "Box" in kinds:
        low, high = space.low, space.high
    else:
        raise ValueError(
            f"The {name} space {space} has no fixed numeric shape. Wrap the environment so that "
            "it uses Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Dict or Tuple "
            "of them."
        )
    return specs.BoundedArraySpec(space.shape, space.dtype, low, high, name)
