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
        value = _with_sortable_keys(value)
        return {key: conform(part, value[key]) for key, part in spec.items()}
    if isinstance(spec, tuple):
        return tuple(conform(*pair) for pair in zip(spec, value, strict=True))
    # A copy, since some simulators write every observation into one array.
    return np.array(value, spec.dtype)


def rewards(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One float32 for each environment, even if each came in an array of its own."""
    found = np.asarray(value, np.float32)
    if found.size != np.prod(shape):
        raise ValueError(f"A reward must be one number, got {value!r:.80}. Add up its parts.")
    return found.reshape(shape)


def spec(space: Any, name: str) -> Any:
    # By class name, because Gym and Gymnasium each define their own spaces.
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in kinds:
        return {
            key: spec(part, f"{name}/{key}")
            for key, part in _with_sortable_keys(space.spaces).items()
        }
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
    dtype = np.int8 if space.dtype == bool else space.dtype  # A bounded spec cannot be boolean.
    return specs.BoundedArraySpec(space.shape, dtype, low, high, name)


def _with_sortable_keys(parts: Any) -> Any:
    """TensorFlow sorts a dict's keys, so keys of mixed types become text."""
    if len({str if isinstance(key, str) else type(key) for key in parts}) < 2:
        return parts
    renamed = {str(key): part for key, part in parts.items()}
    if len(renamed) < len(parts):
        raise ValueError(f"Two of the keys {list(parts)} are the same as text. Rename one.")
    return renamed
