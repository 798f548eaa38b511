"""Names for the inputs of a SavedModel's signature."""

import re
from collections.abc import Iterable


def input_names(names: Iterable[str]) -> list[str]:
    """With "_" for each character that TensorFlow refuses, and distinct whatever their case."""
    keys: list[str] = []
    folded, identifiers = set[str](), set[str]()
    for name in names:
        key = re.sub(r"^(?![A-Za-z])", "x_", re.sub(r"[^\w./-]", "_", name, flags=re.ASCII))
        # TensorFlow keeps ".", "/" and "-" in a name, yet wants no two to differ in those alone.
        while key.lower() in folded or as_identifier(key) in identifiers:
            key += "_"
        keys.append(key)
        folded.add(key.lower())
        identifiers.add(as_identifier(key))
    return keys


def as_identifier(key: str) -> str:
    """How a signature that is loaded in Python declares that input. It takes either name."""
    return re.sub(r"\W", "_", key)
