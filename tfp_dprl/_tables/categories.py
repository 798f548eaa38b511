"""Labels and codes, as the index of a fitted level."""

import collections
import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl._tables.cells import FEW, SPACES, Cells, Reader, Rules, Strings

_MOST_LEVELS = 100
_SEVERAL = -1.0
_POINT_ZERO = (r"^(-?\d+)\.0$", r"\1")
# What typing, or a trip through a CSV reader, does to a label without making it another.
_LOOSELY: Rules = [
    *SPACES,
    (r"^\+?(-?)0*(\d+(?:\.\d*)?)$", r"\1\2"),
    (r"^(-?\d+\.\d*?)0*$", r"\1"),
    (r"(.)\.$", r"\1"),
    ("^true$", "1"),
    ("^false$", "0"),
    ("[t ]00:00:00$", ""),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Category(Reader):
    """One of the commonest levels, or NaN. A gap is the level "".

    A value that is no level is taken for the one that it spells differently, as 7 does "007".

    Attributes:
      num_rare: How many other levels the fitted rows had.
    """

    kind: ClassVar[str] = "category"
    levels: Sequence[str]
    num_rare: int

    @classmethod
    def of(cls, cells: Cells) -> "Category":
        strings = cells.strings
        text = np.array([unicodedata.normalize("NFC", value) for value in cells.text], object)
        is_whole = strings.matches(text, _POINT_ZERO[0])
        text[is_whole] = strings.rewrite(text[is_whole], [_POINT_ZERO])
        counts = pd.Series(text[cells.rows]).value_counts().sort_index(ascending=False)
        counts = counts.sort_values(ascending=False, kind="stable")
        # A word that is spelt another way just once is a slip. Letters and codes may be meant.
        spellings = counts.index.to_numpy(object)
        is_slip = pd.Index(_keys(spellings, strings)).duplicated() & (counts == 1).to_numpy()
        counts = counts[~(is_slip & strings.matches(spellings, r"\D{3,}"))].sort_index()
        counts = counts.sort_values(ascending=False, kind="stable")
        kept = counts if len(counts) <= FEW else counts[counts > 1][:_MOST_LEVELS]
        return cls(levels=tuple(sorted(kept.index)) or ("",), num_rare=len(counts) - len(kept))

    def read(self, column: pd.Series) -> np.ndarray:
        cells = Cells.of(column)
        strings, text, is_number = cells.strings, cells.text, cells.is_number
        indices = self.parse(text, strings)
        if is_number.any():
            levels = np.array(self.levels, object)
            mend = "Read the column as text, with read_csv's dtype=str"
            is_padded = strings.matches(levels, r"0\d+")
            is_unclear = strings.look_up(_keys(text, strings), self._loose()) == _SEVERAL
            is_rounded = [isinstance(v, float) and abs(v) > 2**53 for v in cells.values]
            wrong = is_number & (is_unclear & is_padded.any() | is_rounded & np.isnan(indices))
            strings.refuse(wrong, text, "a number that may be one of several codes", mend)
            if not self.num_rare and not strings.matches(_keys(levels, strings), r"-?[\d.]+").any():
                mend = f"It held labels such as {self.levels[-1]!r:.40} when fitted"
                strings.refuse(is_number, text, "a number", mend)
        return indices[cells.rows]

    def parse(self, text: Any, strings: Strings) -> Any:
        spellings = {
            spelling: index
            for index, level in enumerate(self.levels)
            for spelling in (
                unicodedata.normalize("NFD", level),
                unicodedata.normalize("NFC", level),
            )
        }
        exact = strings.look_up(text, spellings | {v: i for i, v in enumerate(self.levels)})
        loose = strings.look_up(_keys(text, strings), self._loose())
        indices = strings.where(strings.is_nan(exact), loose, exact)
        is_unclear = indices == _SEVERAL
        what = "a code that may be one of several"
        wrong = is_unclear & strings.matches(text, r"[-+\d.]+")
        strings.refuse(wrong, text, what, "Write it as it was fitted, with any leading zeros")
        return strings.where(is_unclear, np.nan, indices)

    def _loose(self) -> dict[str, float]:
        keys = _keys(np.array(self.levels, object), Strings(None))
        counts = collections.Counter(keys)
        return {key: _SEVERAL if counts[key] > 1 else index for index, key in enumerate(keys)}


def _keys(text: Any, strings: Strings) -> Any:
    return strings.rewrite(strings.lower(text), _LOOSELY)
