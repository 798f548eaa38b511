"""One file of arrays and a JSON header, with a format version and no code in it."""

import json
import os
import pathlib
import zipfile
from typing import Any

import numpy as np

from tfp_dprl import _atomic

_UNREADABLE = (
    zipfile.BadZipFile,
    AttributeError,
    EOFError,
    IsADirectoryError,
    KeyError,
    TypeError,
    ValueError,
)


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Replaces the file whole or not at all."""
    text = json.dumps(header, default=lambda number: number.item())
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _atomic.replacing(path) as file:
        np.savez(file, header=text, **arrays)


def read(
    path: str | os.PathLike[str], writer: str, mark: str, newest: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the arrays of a file from `writer`, whose headers have the key `mark`."""
    foreign = ValueError(f"{path} is not a file written by {writer}, or is damaged.")
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            is_newer = header["format_version"] > newest
            arrays = {name: archive[name] for name in archive if name != "header"}
    except _UNREADABLE as error:
        raise foreign from error
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and {writer} here writes "
            f"version {newest}. Upgrade tfp-dprl."
        )
    if mark not in header:
        raise foreign
    return header, arrays
