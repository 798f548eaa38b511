"""The kinds of column in a table, and the numbers that each becomes.

pandas reads a column into one array of numbers or text. TensorFlow expands that, so that a fit and
its export share the code. NaN in the result marks a value unlike any that was fitted.
"""

import dataclasses
import numbers
import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import tensorflow as tf
from pandas.tseries.api import guess_datetime_format

from tfp_dprl import _tables

_MOST_LEVELS = 100
_DAY = 86_400.0
_PERIODS = {"day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}
_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number:
    """Itself and, if some were missing, whether it is."""

    kind: ClassVar[str] = "number"
    fill: float | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Number":
        known = values[~np.isnan(values)]
        if len(known) == len(values):
            return cls()
        return cls(fill=float(np.median(known)) if len(known) else 0.0)

    @property
    def flags(self) -> list[bool]:
        """For each of the numbers that it becomes, whether that is only ever 0 or 1."""
        return [False] + [True] * (self.fill is not None)

    def read(self, column: pd.Series) -> np.ndarray:
        if pd.api.types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        if not pd.api.types.is_numeric_dtype(column):
            text = _as_text(column)
            column = pd.to_numeric(text, errors="coerce").fillna(text.str.lower().map(_TRUTHS))
            _refuse(column.isna() & (text != ""), text, "text", "It held numbers when fitted")
        values = column.to_numpy(np.float64, na_value=np.nan)
        _refuse(abs(values) > _tables.LARGEST, column, "infinite values", "Make them NaN")
        return values

    def expand(self, values: tf.Tensor) -> tf.Tensor:
        if self.fill is None:
            return values[:, None]
        is_missing = tf.math.is_nan(values)
        filled = tf.where(is_missing, tf.constant(self.fill, tf.float64), values)
        return tf.stack([filled, tf.cast(is_missing, tf.float64)], 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Date(Number):
    """Seconds since 1970, and how far it is through each cycle that the data repeat."""

    kind: ClassVar[str] = "date"
    layout: str = "ISO8601"
    cycles: tuple[str, ...] = ()

    def fitted(self, column: pd.Series) -> "Date":
        seconds = self.read(column)
        known = seconds[~np.isnan(seconds)]
        cycles = tuple(
            name
            for name, period in _PERIODS.items()
            if len(known) and np.ptp(known) > 1.5 * period and np.ptp(known % period) > 0
        )
        return dataclasses.replace(self, fill=Number.of(seconds).fill, cycles=cycles)

    @property
    def flags(self) -> list[bool]:
        return super().flags + [False] * (2 * len(self.cycles))

    def read(self, column: pd.Series) -> np.ndarray:
        if not pd.api.types.is_datetime64_any_dtype(column):
            text = _as_text(column)
            column = _parse(text, self.layout).fillna(_parse(text, "ISO8601"))
            mend = f"Its dates were fitted as {self.layout}"
            _refuse(column.isna() & (text != ""), text, "text", mend)
        return super().read(pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC"))

    def expand(self, values: tf.Tensor) -> tf.Tensor:
        plain = super().expand(values)
        angles = plain[:, :1] * np.array([2 * np.pi / _PERIODS[name] for name in self.cycles])
        return tf.concat([plain, tf.sin(angles), tf.cos(angles)], 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Category:
    """A flag for each of the commonest levels. A missing value is the level "".

    Attributes:
      num_rare: How many other levels the fitted rows had. They have no flag set.
    """

    kind: ClassVar[str] = "category"
    levels: tuple[str, ...]
    num_rare: int

    @classmethod
    def of(cls, text: pd.Series) -> "Category":
        counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        kept = counts if len(counts) <= _MOST_LEVELS // 10 else counts[counts > 1][:_MOST_LEVELS]
        levels = tuple(sorted(kept.index)) or ("",)
        return cls(levels=levels, num_rare=len(counts) - len(kept))

    @property
    def flags(self) -> list[bool]:
        return [True] * len(self.levels)

    def read(self, column: pd.Series) -> np.ndarray:
        return _as_text(column).to_numpy(object)

    def expand(self, values: tf.Tensor) -> tf.Tensor:
        matches = tf.strings.strip(values)[:, None] == tf.constant(list(self.levels))
        is_known = tf.reduce_any(matches, 1, keepdims=True)
        return tf.where(is_known, tf.cast(matches, tf.float64), tf.constant(np.nan, tf.float64))


Column = Number | Category
KINDS: dict[str, Any] = {Number.kind: Number, Date.kind: Date, Category.kind: Category}


def recognise(column: pd.Series) -> Column:
    """What a column holds, by its dtype or else by its values."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("datetime64", "datetime", "date"):
        return Date().fitted(column)
    is_number = kind in (
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
        "boolean",
        "empty",
    )
    if is_number or kind == "timedelta64":
        return Number.of(Number().read(column))
    if kind == "complex":
        raise ValueError(f"Complex data not supported: split column {column.name!r} in two.")
    text = _as_text(column)
    if kind != "categorical":
        distinct = text[text != ""].drop_duplicates()
        if layout := _date_layout(distinct):
            return Date(layout=layout).fitted(column)
        _tables.refuse_numbers_in_text(
            distinct, f"Column {column.name!r}", 'make it a category with .astype("category")'
        )
    return Category.of(text)


def seconds_of(text: tf.Tensor) -> tf.Tensor:
    """What `Date.read` gives for ISO 8601 text, in a graph."""
    time = r"(?:[T ](\d\d):(\d\d)(?::(\d\d(?:\.\d+)?))?)?(?:Z|([+-])(\d\d):?(\d\d)?)?"
    pattern, text = rf"^(\d{{4}})-(\d\d)-(\d\d){time}$", tf.strings.strip(text)
    is_date = tf.strings.regex_full_match(text, pattern)
    message = "Dates must be ISO 8601, such as 2024-03-31 or 2024-03-31 14:00, or else empty."
    with tf.control_dependencies([tf.Assert(tf.reduce_all(is_date | (text == "")), [message])]):
        text = tf.where(is_date, text, "1970-01-01")
    fields = (r"\1", r"\2", r"\3", r"0\4", r"0\5", r"0\6", r"\70\8", r"\70\9")
    year, month, day, hour, minute, second, zone_hour, zone_minute = (
        tf.strings.to_number(tf.strings.regex_replace(text, pattern, field), tf.float64)
        for field in fields
    )
    # In years that begin in March, a leap day comes last.
    year, month = year + (month - 3) // 12, (month - 3) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day
    seconds = (days - 719_469) * _DAY + 3600 * (hour - zone_hour) + 60 * (minute - zone_minute)
    return tf.where(is_date, seconds + second, tf.constant(np.nan, tf.float64))


def _as_text(column: pd.Series) -> pd.Series:
    """So that 3, 3.0 and "3 " are one level."""

    def name(value: Any) -> str:
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
            return str(int(value))  # type: ignore[call-overload]
        return (value.decode() if isinstance(value, bytes) else str(value)).strip()

    codes, distinct = pd.factorize(column)
    return pd.Series(np.array([*map(name, distinct), ""], object)[codes], name=column.name)


def _parse(text: pd.Series, layout: str) -> pd.Series:
    return pd.to_datetime(text, format=layout, errors="coerce", utc=True)


def _date_layout(distinct: pd.Series) -> str | None:
    """The format in which all of these are dates, if there is one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a date cannot be read in the order asked for.
        guesses = [
            guess_datetime_format(d, dayfirst=f) for d in distinct[:1] for f in (False, True)
        ]
    layouts = [g for g in dict.fromkeys(guesses) if g and "%Y" in g and len(g) > len("%Y%m%d") - 2]
    if not layouts:
        return None
    if layouts[0].startswith("%Y-%m"):
        layouts = ["ISO8601"]
    parsed = {layout: _parse(distinct, layout) for layout in layouts}
    best = max(layouts, key=lambda layout: parsed[layout].count())
    if parsed[best].count() <= len(distinct) / 2:
        return None
    mend = "Convert it with pandas.to_datetime"
    _refuse(parsed[best].isna(), distinct, "text among its dates", mend)
    for other in parsed.values():
        if other.notna().all() and not best.startswith("%Y"):
            what = "dates in which the day or the month may come first"
            _refuse(other != parsed[best], distinct, what, f"{mend} and dayfirst=")
    return best


def _refuse(wrong: Any, column: pd.Series, what: str, mend: str) -> None:
    if np.any(wrong):
        example = column.iloc[np.argmax(wrong)]
        raise ValueError(f"x has {what} in column {column.name!r}: {example!s:.40}. {mend}.")
