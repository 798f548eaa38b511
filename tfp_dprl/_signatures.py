"""Names for the inputs of a SavedModel's signature."""

import re
from collections.abc import Iterable


def input_names(names: Iterable[str]) -> list[str]:
    """With "_" for each character that TensorFlow refuses, and distinct whatever their case."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"^(?![A-Za-z])", "x_", re.sub(r"[^\w./-]", "_", name, flags=re.ASCII))
        while key.lower() in keys:
            key += "_"
        keys[key.lower()] = key
    return list(keys.values())
