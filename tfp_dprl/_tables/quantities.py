"""Numbers, with the separators, signs and units that people write around them."""

import collections
import dataclasses
import re
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl._tables.arrays import LARGEST
from tfp_dprl._tables.cells import AS_CATEGORY, FEW, TIDY, Cells, Reader, Rules, Strings

_CURRENCY = (
    r"[A-Z]{0,3}[$€£¥￥₹₩₽₺₪₫₦฿₱]|(?:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|INR"
    r"|BRL|MXN|ZAR|KRW|SGD|HKD|Rs|Rp|kr|Fr)\.?"
)
# They leave the sign first and the unit last.
_ARRANGE: Rules = [
    ("^(?i:true)$", "1"),
    ("^(?i:false)$", "0"),
    (rf"^({_CURRENCY})? ?\((.*\d.*)\)$", r"-\1\2"),
    (r"^(.*\d)-$", r"-\1"),
    ("^\u2013", "-"),
    (rf"^([+-]?) ?({_CURRENCY}) ?([+-]?[\d.,].*)$", r"\1\3 \2"),
]
_UNIT = r"[^\d\n .,+()/:#_-][^\d\n ]{0,11}[23]?(?: [^\d\n ]{1,6})?"
# Without one of these, a number may be on another scale: 12% is 12 or 0.12.
_MULTIPLIER = r"(?i)(?:%|‰|percent|pct|[kmb]|bn|mn|thousand|million|billion)(?: .*)?"
_GROUPERS = {".": "[, '\u2019]", ",": "[. '\u2019]"}
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_CONVERT = "Convert it with pandas.to_numeric or read_csv's na_values, decimal and thousands"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Reader):
    """A number or a truth value.

    Attributes:
      decimal: The decimal mark, if the column was fitted as text.
      unit: What stood beside each number. No unit is converted to another.
    """

    kind: ClassVar[str] = "number"
    decimal: str | None = None
    unit: str = ""

    @classmethod
    def of(cls, cells: Cells) -> "Number | None":
        """None if this text is labels. An error if it is not plainly labels or numbers."""
        strings, filled = cells.strings, cells.filled()
        text = strings.rewrite(filled, _ARRANGE)
        split = re.compile(rf"(?:{_digits('.')}|{_digits(',')}) ?({_UNIT})?", re.ASCII).fullmatch
        parts = [split(value) for value in text]
        units = collections.Counter(_singular(part[1] or "") for part in parts if part)
        is_few = len(text) <= FEW
        if units.total() <= len(text) / 2:
            return None
        if sum(count for _, count in units.most_common(3)) < 0.8 * units.total():
            return None  # Addresses, seats and the like.
        is_code = strings.matches(filled, r"\d+(?:\.0)?[A-Za-z]*" + r"|\d+-" * is_few) | [
            not p for p in parts
        ]
        if is_code.all() and (is_few or strings.matches(filled, r"0\d+[A-Za-z]*").any()):
            return None
        unit = units.most_common(1)[0][0]
        reader = cls(decimal=_decimal_mark(text, unit, strings), unit=unit)
        is_stray = np.isnan(reader._numbers(text, strings))
        if is_stray.any() and cells.are_levels and (is_few or unit):
            return None
        if is_stray.any() or (is_code.all() and not unit):
            raise ValueError(
                f"Column {strings.name!r} is text, such as {filled[is_stray.argmax()]!r:.40}, but "
                f"mostly reads as numbers{unit and f' in {unit!r}'}. {_CONVERT}, or {AS_CATEGORY}."
            )
        return reader

    @property
    def takes_numbers(self) -> bool:
        return self.decimal is None

    def read(self, column: pd.Series) -> np.ndarray:
        strings = Strings(column.name)
        if holds_numbers(column):
            values = column.to_numpy(np.float64, na_value=np.nan)
            wrong = ~np.isnan(values) & self._needs_unit
            strings.refuse(wrong, column, "a bare number", self._mend)
        else:
            cells = Cells.of(column)
            text = strings.rewrite(cells.filled(), _ARRANGE)
            decimal = self.decimal or _decimal_mark(text, self.unit, strings)
            pairs = zip(cells.text, cells.is_number, strict=True)
            text = np.array([t.replace(".", decimal) if own else t for t, own in pairs], object)
            values = dataclasses.replace(self, decimal=decimal).parse(text, strings)[cells.rows]
        strings.refuse(abs(values) > LARGEST, column, "infinite values", "Make them NaN")
        return values

    def parse(self, text: Any, strings: Strings) -> Any:
        tidy = strings.rewrite(text, [*TIDY, *_ARRANGE])
        values = self._numbers(tidy, strings)
        strings.refuse(strings.is_nan(values) & (tidy != ""), text, "text", self._mend)
        return values

    @property
    def _needs_unit(self) -> bool:
        return bool(re.fullmatch(_MULTIPLIER, self.unit))

    @property
    def _mend(self) -> str:
        example = f"1234{self.decimal or '.'}5 {self.unit}".strip()
        return f"It held numbers when fitted: write them like {example}"

    def _numbers(self, text: Any, strings: Strings) -> Any:
        decimal = self.decimal or "."
        unit = re.escape(self.unit) + "s?" * (len(self.unit) > 2)
        pattern = f"({_digits(decimal)}) ?(?:{unit})" + "?" * (not self._needs_unit)
        rules = [(f"^{pattern}$", r"\1"), (_GROUPERS[decimal], ""), (",", ".")]
        (values,) = strings.fields(strings.rewrite(text, rules), f"({_digits('.', grouped=False)})")
        return strings.where(strings.matches(text, pattern), values, np.nan)


def holds_numbers(column: pd.Series) -> bool:
    """Whether its values are real numbers or truth values, and not text that spells them."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: split column {column.name!r} in two.")
    return kind in _NUMBER_KINDS


def _digits(decimal: str, *, grouped: bool = True) -> str:
    mark, grouper = re.escape(decimal), _GROUPERS[decimal]
    # In India, groups before the last have two digits.
    groups = rf"|[1-9]\d{{0,2}}(?:{grouper}\d{{3}})+" + r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (
        decimal == "."
    )
    return rf"[+-]?(?:(?:\d+{groups * grouped})(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?"


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 3 else unit


def _decimal_mark(text: np.ndarray, unit: str, strings: Strings) -> str:
    """The one with which more of the values are numbers."""
    point, comma = (strings.matches(text, f"{_digits(mark)} ?(?:{_UNIT})?") for mark in ".,")
    if point.sum() != comma.sum() or (point != comma).any():
        return "." if point.sum() >= comma.sum() else ","
    # Three digits follow every mark. Decimals of a fixed length would be on every value.
    has_point, has_comma = (point & strings.matches(text, rf"[^A-Za-z]*\d[{m}]\d.*") for m in ".,")
    is_bare = point & ~has_point & ~has_comma
    is_unclear = has_point & is_bare.any() & bool(unit)
    if not is_bare.any() or has_point.any():
        is_unclear |= has_comma & (unit not in ("$", "£", "¥"))
    what = "a mark that may part thousands or decimals"
    strings.refuse(is_unclear, text, what, _CONVERT)
    return "."
