"""A column as text, and the operations in which every spelling is read.

A reader's `parse` uses only `Strings` and arithmetic, so an export runs the same code in a graph.
Its patterns must therefore mean the same to `re` and to RE2: no look-around, at most nine groups,
and nothing that matches a line break.
"""

import dataclasses
import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

Rules = Sequence[tuple[str, str]]

FEW = 10  # So many distinct values may well be labels, whatever they look like.
AS_CATEGORY = 'make it a category with .astype("category")'
SPACES: Rules = [("[ \t\r\u00a0\u2009\u202f\u3000]+", " "), ("^ | $", "")]
# A quantity's gaps are those of `pandas.read_csv`, and what pandas itself prints for one.
TIDY: Rules = [*SPACES, ("\u2212", "-"), ("^(?i:nan|nat|n/a|#n/a|na|<na>|null|none)$", "")]
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


class Strings:
    """Operations on the vector of one column's text, in NumPy."""

    def __init__(self, name: Any) -> None:
        self.name = name

    def rewrite(self, text: Any, rules: Rules) -> Any:
        """Replaces every match of each pattern in turn."""
        if not len(text):
            return text
        # One pass over all the lines is many times quicker than a call for each.
        lines = "\n".join(value.replace("\n", " ") for value in text).translate(_NARROW)
        for pattern, replacement in rules:
            replacement = re.sub(r"\\(\d)", r"\\g<\1>", replacement)
            lines = re.sub(pattern, replacement, lines, flags=re.ASCII | re.MULTILINE)
        return np.array(lines.split("\n"), object)

    def lower(self, text: Any) -> Any:
        return np.array([unicodedata.normalize("NFC", value).lower() for value in text], object)

    def matches(self, text: Any, pattern: str) -> Any:
        match = re.compile(pattern, re.ASCII).fullmatch
        return np.array([match(value) is not None for value in text], bool)

    def fields(self, text: Any, pattern: str) -> Any:
        """A vector of numbers for each group: 0 if it is absent, and NaN if there is no match."""
        compiled = re.compile(pattern, re.ASCII)
        unmatched = ("nan",) * compiled.groups
        rows = [m.groups("0") if (m := compiled.fullmatch(value)) else unmatched for value in text]
        return np.array(rows, object).astype(float).reshape(-1, compiled.groups).T

    def look_up(self, text: Any, table: Mapping[str, float]) -> Any:
        """NaN for what is not in the table."""
        return np.array([table.get(value, np.nan) for value in text], float)

    def step(self, values: Any, edges: np.ndarray, heights: np.ndarray) -> Any:
        """The height at the last of the edges that each value has reached, or the first."""
        return heights[np.searchsorted(edges[1:], values, "right")]

    def is_nan(self, values: Any) -> Any:
        return np.isnan(values)

    def where(self, condition: Any, first: Any, second: Any) -> Any:
        return np.where(condition, first, second)

    def stack(self, columns: list[Any]) -> Any:
        return np.stack(columns, 1)

    def refuse(self, wrong: Any, shown: Any, what: str, mend: str) -> None:
        if np.any(wrong):
            example = pd.Series(shown).iloc[np.argmax(wrong)]
            raise ValueError(f"x has {what} in column {self.name!r}: {example!s:.40}. {mend}.")


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column's distinct values, the last of which stands for a gap.

    Attributes:
      rows: Each row's index among them.
      text: Such that 3, 3.0 and "3 " are the same.
    """

    rows: np.ndarray
    values: list[Any]
    text: np.ndarray
    strings: Strings

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        try:
            rows, distinct = pd.factorize(column)
        except TypeError:
            raise TypeError(
                f"Column {column.name!r} holds lists or other containers. Each cell of this "
                "argument must be a string, a number or a time: give each part its own column."
            ) from None
        values = [*distinct, ""]
        return cls(rows, values, np.array([*map(_spelt, values)], object), Strings(column.name))

    @property
    def is_number(self) -> np.ndarray:
        """Which of the values are numbers, and not text that spells one."""
        return np.array([_is_number(value) for value in self.values])

    @property
    def are_levels(self) -> bool:
        """Whether a few values repeat so often that a category learns each of them well."""
        count = len(self.values) - 1
        return count <= 3 * FEW and len(self.rows) >= count * (2 if count <= FEW else 10)

    def filled(self) -> np.ndarray:
        """The tidied text of those that are not gaps, each once."""
        text = self.strings.rewrite(self.text, TIDY)
        return pd.unique(text[text != ""])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader:
    """What a column meant when it was fitted. It gives float64, with NaN for a gap."""

    kind: ClassVar[str]

    @property
    def takes_numbers(self) -> bool:
        """Whether an export is given this column as numbers, and not as text."""
        return False

    def read(self, column: pd.Series) -> np.ndarray:
        cells = Cells.of(column)
        return self.parse(cells.text, cells.strings)[cells.rows]

    def parse(self, text: Any, strings: Strings) -> Any:
        raise NotImplementedError


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if _is_number(value) and value % 1 == 0:
        return str(int(value))
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()
