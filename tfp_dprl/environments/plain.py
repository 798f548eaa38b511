"""Nests of arrays as data that JSON holds exactly, so that saving them needs no pickle."""

import base64
from typing import Any

import numpy as np

_NUMERIC = "biufc"


def encode(value: Any) -> Any:
    """Raises TypeError for anything but numbers, text, arrays, and lists, tuples and dicts."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in _NUMERIC:
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"array": [value.dtype.str, shape, encode(value.tobytes())]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    raise TypeError(f"a {type(value).__name__} is not plain data")


def decode(data: Any) -> Any:
    """The value that `encode` was given."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind == "bytes":
        return base64.b64decode(content)
    if kind == "array":
        dtype, shape, raw = decode(content)
        flat = np.frombuffer(raw, dtype)  # It refuses a dtype that holds objects.
        return flat[0] if shape is None else flat.reshape(shape).copy()
    return {"tuple": tuple, "dict": dict}[kind](decode(content))
