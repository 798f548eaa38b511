"""The arrays that a log must give, and the columns that hold them."""

import collections
import dataclasses
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Protocol

import numpy as np

MOST_BYTES = 4 * 2**30
BLOCK = 2**13  # Numbers converted at a time, so that the temporaries stay small.

_SPELLINGS = {
    r"^next_?(?=obs)": "next_",
    r"^(next_)?(?:obs|observations?)(?![^\W\d_])_?": r"\1observation_",
    r"^(action|reward|discount|done)s?(?![^\W\d_])_?": r"\1_",
    r"^(is_?)?(terminals?|terminations?|terminateds?)$": "terminated",
    r"^(is_?)?(time_?outs?|truncations?|truncateds?|time_?limit_truncated)$": "truncated",
    r"^is_?done$": "done",
}


@dataclasses.dataclass(frozen=True)
class Field:
    """One array of a log.

    Attributes:
      name: Such as `reward`, or `observation_stock` for a leaf of a nest.
      shape: Of one row.
      dtype: What the agent takes.
      columns: Where it is in the file: one column for all of it, or one for each entry.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    columns: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """What one of its columns holds in a row."""
        return self.shape if len(self.columns) == 1 else ()

    def check_cell_shape(self, shape: Sequence[int], column: str) -> None:
        """A cell may be flat, or differ by axes of length 1, but may not be transposed."""
        given, wanted = ([n for n in sizes if n != 1] for sizes in (shape, self.cell_shape))
        if given not in (wanted, [math.prod(wanted)]):
            raise ValueError(
                f"each row of {column!r} must have the shape {list(self.cell_shape)} for this "
                f"environment, and has {list(shape)}."
            )

    def cast(self, values: np.ndarray, describe: Callable[[int], str]) -> np.ndarray:
        """In the field's dtype. `describe` tells of the value at a flat index that does not fit."""
        with np.errstate(all="ignore"):
            cast = values.astype(self.dtype)
        if self.dtype.kind == "f":
            wanted, is_bad = f"a finite {self.dtype}", ~np.isfinite(cast)
        else:
            wanted = "true or false, or 1 or 0"
            if self.dtype.kind != "b":
                wanted = f"a whole number that fits {self.dtype}"
            is_bad = cast != values
            if values.dtype.kind == "f":  # Beyond this, digits have been rounded away.
                is_bad |= abs(values) >= np.float64(2**53)
        if is_bad.any():
            raise ValueError(
                f"{describe(int(is_bad.argmax()))}, and must be {wanted}. Mend or drop that row."
            )
        return cast


class Reader(Protocol):
    """A file with named columns."""

    names: list[str]

    def read(self, fields: Sequence[Field]) -> list[np.ndarray]:
        """An array `[rows, size]` for each field."""


def allocate(fields: Sequence[Field], rows: int) -> list[np.ndarray]:
    check_size(rows * sum(field.size * field.dtype.itemsize for field in fields))
    return [np.empty([rows, field.size], field.dtype) for field in fields]


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError("it holds more than 4 GiB. Give agent.fit a part at a time.")


def plain(name: str) -> str:
    """So "Next Obs[0]" is next_observation_0."""
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")
    for pattern, full in _SPELLINGS.items():
        name = re.sub(pattern, full, name)
    return name.rstrip("_")


def located(fields: Sequence[Field], names: Sequence[str]) -> list[Field]:
    """The fields, with their columns among `names`."""
    loose, exact = _places(map(plain, names)), _places(name.strip() for name in names)
    meanings = collections.Counter(plain(field.name) for field in fields)
    found = []
    for field in fields:
        # Keys such as "x" and "X" are told apart only by their exact spelling.
        is_alone = meanings[plain(field.name)] == 1
        name, places = (plain(field.name), loose) if is_alone else (field.name, exact)
        keys = [name] if name in places else _entries(name, field, places.keys() - meanings.keys())
        if not keys:
            wanted = f", or else '{name}_0' to '{name}_{field.size - 1}'" * (field.size > 1)
            raise ValueError(
                f"for this environment it needs exactly the column {name!r}{wanted}. "
                f"It has: {textwrap.shorten(', '.join(map(repr, names)), 400) or 'none'}"
            )
        for key in keys:
            if len(places[key]) > 1:
                raise ValueError(f"two of its columns mean {key!r}. Drop one.")
        found.append(dataclasses.replace(field, columns=tuple(places[key][0] for key in keys)))
    if len(columns := [c for field in found for c in field.columns]) > len(set(columns)):
        shared = names[collections.Counter(columns).most_common(1)[0][0]]
        raise ValueError(f"{shared!r} could be either of two parts of the observation. Rename one.")
    return found


def _places(names: Iterable[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        places.setdefault(name, []).append(index)
    return places


def _entries(name: str, field: Field, keys: Collection[str]) -> list[str]:
    """A key for each entry in row-major order, if they are numbered from 0 or 1 with no gap."""
    pattern = re.compile(rf"{re.escape(name)}_?(\d+(?:_\d+)*)")
    matches = filter(None, map(pattern.fullmatch, keys))
    numbered = sorted((tuple(map(int, match[1].split("_"))), match[0]) for match in matches)
    for first in (0, 1):
        indices = [tuple(i - first for i in index) for index, _ in numbered]
        for shape in ((field.size,), field.shape, tuple(n for n in field.shape if n != 1)):
            if indices == list(np.ndindex(shape)):
                return [key for _, key in numbered]
    return []
