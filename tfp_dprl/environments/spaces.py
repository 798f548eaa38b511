"""The spaces of Gymnasium and Gym as TF-Agents specs."""

from typing import Any

import numpy as np
from tf_agents import specs


def action_spec(space: Any) -> Any:
    found = spec(space, "action")
    if not isinstance(found, specs.ArraySpec):
        raise ValueError(
            f"The action space must be a single array, got {space}. Wrap the environment so that "
            "its actions are one Discrete, MultiDiscrete, MultiBinary or Box space."
        )
    return found


def conform(spec: Any, value: Any) -> Any:
    """`value` as a nest of arrays with the spec's dtypes."""
    if isinstance(spec, dict):
        return {key: conform(part, value[key]) for key, part in spec.items()}
    if isinstance(spec, tuple):
        return tuple(conform(*pair) for pair in zip(spec, value, strict=True))
    # A copy, since some simulators write every observation into one array.
    return np.array(value, spec.dtype)


def spec(space: Any, name: str) -> Any:
    # By class name, because Gym and Gymnasium each define their own spaces.
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in kinds:
        return {key: spec(part, f"{name}/{key}") for key, part in space.spaces.items()}
    if "Tuple" in kinds:
        return tuple(spec(part, f"{name}/{i}") for i, part in enumerate(space.spaces))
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
