"""Logged transitions in a .npz, CSV or Parquet file."""

import pathlib
import zipfile
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.experiments.logs.formats import delimited, npz
from tfp_dprl.experiments.logs.formats.fields import Field, Reader, located, plain
from tfp_dprl.replay import transitions as tr

_REAL, _FLAG = np.dtype(np.float32), np.dtype(bool)
_DONE_IS_AMBIGUOUS = (
    "One named 'done' is ambiguous: an episode that a time limit cut has not terminated. "
    "Add a column 'truncated', or if no episode was cut, rename 'done' to 'terminated'."
)


def read(path: str, observation_spec: Any, action_spec: Any) -> tr.Transition:
    """Finds each leaf of a transition by its name, and gives it its spec's shape and dtype."""
    specs = {
        "observation": observation_spec,
        "action": action_spec,
        "reward": tf.TensorSpec([]),
        "next_observation": observation_spec,
    }
    fields = [
        Field(name, tuple(leaf.shape), np.dtype(leaf.dtype.as_numpy_dtype))
        for root, spec in specs.items()
        for name, leaf in zip(tr.leaf_names(spec, root), tf.nest.flatten(spec), strict=True)
    ]
    try:
        arrays, discount = _read_fields(pathlib.Path(path), fields)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    parts = tf.nest.pack_sequence_as(list(specs.values()), arrays)
    return tr.Transition(**dict(zip(specs, parts, strict=True)), discount=discount)


def _read_fields(path: pathlib.Path, fields: list[Field]) -> tuple[list[np.ndarray], np.ndarray]:
    """The fields' arrays, and the discounts."""
    reader = _reader(path)
    located(fields, reader.names)  # A missing observation is the more telling error.
    endings = _ending_fields(set(map(plain, reader.names)))
    arrays = reader.read(located(fields + endings, reader.names))
    if not len(arrays[0]):
        raise ValueError("it has no transitions.")
    shaped = [x.reshape(len(x), *f.shape) for f, x in zip(fields + endings, arrays, strict=True)]
    given = {field.name: x for field, x in zip(endings, shaped[len(fields) :], strict=True)}
    return shaped[: len(fields)], _discount(given)


def _reader(path: pathlib.Path) -> Reader:
    kind = path.suffix.lower()
    if kind in (".csv", ".tsv", ".txt"):
        return delimited.Delimited(path)
    if kind == ".npz":
        return npz.Npz(path)
    if kind == ".parquet":
        from tfp_dprl.experiments.logs.formats import parquet  # PyArrow is optional.

        return parquet.Parquet(path)
    raise ValueError("its name must end in .npz, .csv, .tsv, .txt or .parquet.")


def _ending_fields(names: set[str]) -> list[Field]:
    """The columns that tell where episodes terminate."""
    flags = ["terminated"]
    if "terminated" not in names:
        flags = [name for name in ("done", "truncated") if {"done", name} <= names]
    if "discount" not in names and flags in ([], ["done"]):
        raise ValueError(f"it needs a column 'terminated' or 'discount'. {_DONE_IS_AMBIGUOUS}")
    discount = [Field("discount", (), _REAL)] if "discount" in names else []
    return discount + [Field(name, (), _FLAG) for name in flags]


def _discount(given: dict[str, np.ndarray]) -> np.ndarray:
    """0 where an episode terminated, whatever a column of discounts says there."""
    discount = given.get("discount", np.float32(1))
    if "terminated" in given:
        return np.where(given["terminated"], np.float32(0), discount)
    if "truncated" in given:
        return np.where(given["done"] & ~given["truncated"], np.float32(0), discount)
    if "done" in given and given["done"].any() and np.all(discount):
        raise ValueError(f"no 'discount' is 0, so it needs 'terminated'. {_DONE_IS_AMBIGUOUS}")
    return np.asarray(discount)
