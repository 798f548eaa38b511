"""The spaces of Gymnasium and Gym as TF-Agents specs."""

from collections.abc import Mapping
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


def conform(spec: Any, value: Any, outer: tuple[int, ...] = (), name: str = "observation") -> Any:
    """A copy of an observation, as a nest of arrays with the spec's dtypes and shapes.

    It is a copy since some simulators write every observation into one array.
    """

    def misfit(found: str, wanted: str) -> ValueError:
        return ValueError(
            f"The {name} {found}, but its space has {wanted}. Mend the environment or its space."
        )

    if isinstance(spec, dict):
        value = _with_sortable_keys(value) if isinstance(value, Mapping) else {}
        if missing := [key for key in spec if key not in value]:
            raise misfit(f"lacks the key {missing[0]!r}", "it")
        return {k: conform(part, value[k], outer, f"{name}[{k!r}]") for k, part in spec.items()}
    if isinstance(spec, tuple):
        value = tuple(value) if np.iterable(value) else (value,)
        if len(value) != len(spec):
            raise misfit(f"is {value!r:.60}", f"{len(spec)} parts")
        return tuple(conform(part, value[i], outer, f"{name}[{i}]") for i, part in enumerate(spec))
    shape = (*outer, *spec.shape)
    try:
        given = np.asarray(value)
        with np.errstate(invalid="ignore", over="ignore"):
            found = given.astype(spec.dtype)
    except (TypeError, ValueError, OverflowError):
        raise misfit(f"is {value!r:.60}", f"numbers in the shape {shape}") from None
    if found.shape != shape and not found.size == np.prod(shape) == 1:
        raise misfit(f"has the shape {found.shape}", str(shape))
    if found.dtype.kind in "iu" and found.dtype != given.dtype and (found != given).any():
        raise misfit(f"holds {given[found != given][0]}", f"the type {found.dtype}")
    return found.reshape(shape)


def rewards(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One float32 for each environment, even if each came in an array of its own."""
    found = np.array(value, np.float32)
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
