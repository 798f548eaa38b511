"""Logged transitions in a .npz, CSV or Parquet file."""

import csv
import pathlib
import re
import textwrap
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_dprl.replay import transitions as tr

_MOST_BYTES = 4 * 2**30
_SHORT_NAMES = {
    r"^(next_)?(obs|observations)(?=_|$)": r"\1observation",
    r"^(action|reward|discount)s(?=_|$)": r"\1",
    r"^(terminals?|terminations)$": "terminated",
}


def read(path: str, observation_spec: Any, action_spec: Any) -> tr.Transition:
    """Finds each leaf of a transition by its name; `fit` then checks the values."""
    try:
        columns = _columns(pathlib.Path(path))
    except (ValueError, zipfile.BadZipFile, EOFError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error

    def field(root: str, spec: Any) -> Any:
        leaves = zip(tr.leaf_names(spec, root), tf.nest.flatten(spec), strict=True)
        found = [_leaf(columns, _plain(name), leaf.shape, path) for name, leaf in leaves]
        return tf.nest.pack_sequence_as(spec, found)

    real = tf.TensorSpec([])
    parts = {"observation": observation_spec, "action": action_spec, "reward": real}
    found = {name: field(name, spec) for name, spec in parts.items()}
    found["next_observation"] = field("next_observation", observation_spec)
    if "discount" in columns:
        return tr.Transition(**found, discount=field("discount", real))
    if "terminated" not in columns:
        raise ValueError(
            f"{path} needs a column 'terminated' or 'discount'. One named 'done' is ambiguous: "
            "an episode that a time limit cut has not terminated. If there is none such, rename it."
        )
    ended = field("terminated", real)
    if len(odd := np.flatnonzero((ended != 0) & (ended != 1))):
        raise ValueError(
            f"In {path}, 'terminated' must be true or false, or 1 or 0, and is "
            f"{ended.flat[odd[0]]} in row {odd[0]}, counting from 0."
        )
    return tr.Transition(**found, discount=1.0 - ended)


def _columns(path: pathlib.Path) -> dict[str, np.ndarray]:
    kind, size = path.suffix.lower(), path.stat().st_size
    if kind not in (".npz", ".csv", ".tsv", ".parquet"):
        raise ValueError("its name must end in .npz, .csv, .tsv or .parquet.")
    if kind == ".npz":
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > _MOST_BYTES:
        raise ValueError("it holds more than 4 GiB. Give agent.fit a part at a time.")
    if kind == ".npz":
        with np.load(path) as arrays:
            named = list(arrays.items())
    else:
        table = (
            pd.read_parquet(path)
            if kind == ".parquet"
            else pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", index_col=False)
        ).dropna(how="all")
        named = [(name, column.to_numpy()) for name, column in table.items()]
    columns: dict[str, np.ndarray] = {}
    for name, values in named:
        if columns.setdefault(_plain(name), values) is not values:
            raise ValueError(f"two of its columns mean {_plain(name)!r}. Drop one.")
    return columns


def _plain(name: Any) -> str:
    """So "Next Obs[0]" is next_observation_0."""
    name = re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")
    for pattern, full in _SHORT_NAMES.items():
        name = re.sub(pattern, full, name)
    return name


def _leaf(columns: Mapping[str, np.ndarray], name: str, shape: Any, path: str) -> np.ndarray:
    """From one column of that name, or from one for each entry, numbered from 0."""
    size = shape.num_elements()
    given = {key for key in columns if re.fullmatch(rf"{re.escape(name)}(_\d+)?", key)}
    if given == {name}:
        return _numbers(columns[name], name, path)
    entries = [f"{name}_{i}" for i in range(size)]
    if given != set(entries):
        wanted = f"{name!r}" + f", or else {entries[0]!r} to {entries[-1]!r}" * (size > 1)
        raise ValueError(
            f"For this environment {path} needs exactly the column {wanted}. "
            f"It has: {textwrap.shorten(', '.join(columns), 400)}"
        )
    return np.stack([_numbers(columns[key], key, path) for key in entries], 1).reshape(-1, *shape)


def _numbers(values: np.ndarray, name: str, path: str) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return values
    if len(values) and isinstance(values.flat[0], np.ndarray):  # A Parquet column of lists.
        return np.stack(list(values))
    cells = pd.Series(values.ravel(), dtype=object)
    words = cells.astype(str).str.strip().str.lower().replace({"true": "1", "false": "0"})
    numbers = pd.to_numeric(words, errors="coerce")
    if len(odd := np.flatnonzero(numbers.isna())):
        raise ValueError(
            f"In {path}, {name!r} is {cells[odd[0]]!r} in row {odd[0]}, counting from 0. "
            "Write one plain number in each cell, with a point for decimals."
        )
    return numbers.to_numpy().reshape(values.shape)
