"""Dates, times and periods, as an instant and as the time on the local clock."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl._tables import date_spellings, zones
from tfp_dprl._tables.cells import AS_CATEGORY, TIDY, Cells, Reader, Strings
from tfp_dprl._tables.durations import DAY, YEAR

CYCLES = {"day": DAY, "week": 7 * DAY, "year": YEAR}
# Months and years differ in length, so their starts would seem to move through these cycles.
_COARSEST_STEPS = {"day": 28 * DAY, "week": 28 * DAY, "year": 365 * DAY}
_FIRST_YEAR = 1969  # As in POSIX.
_GLANCE = 200
_PLAIN = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
_CONVERT = "Convert it with pandas.to_datetime"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Date(Reader):
    """It gives `[rows, 2]`: seconds since 1970 in UTC, and on the local clock.

    Attributes:
      order: Of day, month and year in text such as 03/04/21, if such text was fitted.
      first_year: Of the hundred in which years of two digits fall.
      zone: None if the fitted times were naive.
      cycles: Those of `CYCLES` that the fitted times repeat.
      is_fiscal: Whether it was periods of a year that does not end in December. They are read by
        their names, and so cannot be compared with dates.
    """

    kind: ClassVar[str] = "date"
    order: str | None = None
    first_year: int = _FIRST_YEAR
    zone: zones.Zone | None = None
    cycles: Sequence[str] = ()
    is_fiscal: bool = False

    @classmethod
    def of_times(cls, column: pd.Series) -> "Date":
        """For what `as_times` gives."""
        clock, offsets = zones.clock_and_offset(column.dropna())
        return cls()._fitted(clock, offsets, {column.dt.tz})

    @classmethod
    def of(cls, cells: Cells) -> "Date | None":
        """None if most of the values are something else."""
        strings, shown, first = cells.strings, cells.filled(), cells.values[0]
        if not isinstance(first, pd.Period | datetime.date) and not _are_dates(shown, strings):
            return None
        text = date_spellings.arranged(shown, strings)
        order = _order(text, shown, strings)
        reader = cls(
            order=order,
            first_year=_first_year(text, order, strings),
            is_fiscal=bool(re.match("[QYA].*-(?!DEC)", getattr(first, "freqstr", None) or "")),
        )
        clock, offsets = date_spellings.clock_and_offset(text, order, reader.first_year, strings)
        mend = f"{_CONVERT}, or {AS_CATEGORY}"
        strings.refuse(np.isnan(clock), shown, "text among its dates", mend)
        is_naive = np.isnan(offsets)
        what = "a time with no zone among times with one"
        strings.refuse(is_naive & ~is_naive.all(), shown, what, "Give every time its zone")
        tzinfos = {getattr(value, "tzinfo", None) for value in cells.values[:-1]}
        return reader._fitted(clock, offsets, tzinfos)

    def read(self, column: pd.Series) -> np.ndarray:
        if (times := as_times(column)) is not None and not self.is_fiscal:
            return self._placed(*zones.clock_and_offset(times), column, Strings(column.name))
        reader, cells = self, Cells.of(column)
        if self.order is None:
            shown = cells.filled()
            shown = shown[~cells.strings.matches(shown, r"\d{4}-.*")]
            order = _order(date_spellings.arranged(shown, cells.strings), shown, cells.strings)
            reader = dataclasses.replace(self, order=order)
        return reader.parse(cells.text, cells.strings)[cells.rows]

    def parse(self, text: Any, strings: Strings) -> Any:
        tidy = strings.rewrite(text, TIDY)
        if self.is_fiscal:
            wrong = ~strings.matches(tidy, r"(?:\d{4}(?:Q\d)?)?")
            strings.refuse(wrong, text, "a date", "It held fiscal periods: use .dt.to_period")
        clock, offsets = date_spellings.clock_and_offset(
            date_spellings.arranged(tidy, strings), self.order, self.first_year, strings
        )
        mend = "It held dates when fitted: write them as then, or in ISO 8601, like 2024-03-31"
        strings.refuse(strings.is_nan(clock) & (tidy != ""), text, "something else", mend)
        return self._placed(clock, offsets, text, strings)

    def _placed(self, clock: Any, offsets: Any, shown: Any, strings: Strings) -> Any:
        is_time, is_naive = ~strings.is_nan(clock), strings.is_nan(offsets)
        if self.zone is None:
            mend = "The fitted times had none: convert to their zone, then .dt.tz_localize(None)"
            strings.refuse(is_time & ~is_naive, shown, "a time with a zone", mend)
            return strings.stack([clock, clock])
        mend = (
            f"The fitted times had one ({self.zone.name or 'an offset from UTC'}): say where these "
            "are with .dt.tz_localize, or with an offset such as +01:00"
        )
        strings.refuse(is_time & is_naive, shown, "a time with no zone", mend)
        instants = clock - offsets
        if not self.cycles:
            return strings.stack([instants, instants])
        local = self.zone.local_offsets(instants, offsets, strings)
        mend = "Write it in their local time, or fit times in a named zone (.dt.tz_convert)"
        what = "an offset from UTC unlike those of the fitted times"
        strings.refuse(is_time & strings.is_nan(local), shown, what, mend)
        return strings.stack([instants, instants + local])

    def _fitted(self, clock: np.ndarray, offsets: np.ndarray, tzinfos: set[Any]) -> "Date":
        is_naive, times = np.isnan(offsets).all(), np.unique(clock)
        cycles = tuple(
            name
            for name, period in CYCLES.items()
            if np.ptp(times) > 1.5 * period
            and np.ptp(times % period) > 0
            and np.diff(times).min() < _COARSEST_STEPS[name]
        )
        zone = None if is_naive else zones.Zone.of(clock - offsets, offsets, tzinfos)
        return dataclasses.replace(self, zone=zone, cycles=cycles)


def as_times(column: pd.Series) -> pd.Series | None:
    """The column in pandas' own datetime dtype, if it has that or is plain ISO 8601.

    pandas reads such text many times sooner than `Date.parse` does.
    """
    if isinstance(column.dtype, np.dtype | pd.DatetimeTZDtype) and column.dtype.kind == "M":
        return column
    known = column.dropna()
    if pd.api.types.infer_dtype(known) != "string" or not all(map(_PLAIN.fullmatch, known)):
        return None
    times = pd.to_datetime(column, format="ISO8601", errors="coerce")
    return times if times.count() == len(known) else None


def _are_dates(text: np.ndarray, strings: Strings) -> bool:
    some = text[:: len(text) // _GLANCE + 1]
    if strings.matches(some, r"\d+").mean() > 0.5:  # Codes and years, unless all are like 20210314.
        return bool(
            strings.matches(some, r"\d{8,}").all()
            and _are_read(date_spellings.arranged(text, strings), None, strings).all()
        )
    some = date_spellings.arranged(some, strings)
    return np.any([_are_read(some, o, strings) for o in date_spellings.ORDERS], 0).mean() > 0.5


def _are_read(text: np.ndarray, order: str | None, strings: Strings) -> np.ndarray:
    return ~np.isnan(date_spellings.clock_and_offset(text, order, _FIRST_YEAR, strings)[0])


def _order(text: np.ndarray, shown: np.ndarray, strings: Strings) -> str | None:
    """The only order in which the values that need one are dates."""
    needs_order = strings.matches(text, date_spellings.UNORDERED)
    if not needs_order.any():
        return None
    text, shown = text[needs_order], shown[needs_order]
    clocks = {
        order: date_spellings.clock_and_offset(text, order, _FIRST_YEAR, strings)[0]
        for order in date_spellings.ORDERS
    }
    counts = {order: np.isfinite(clock).sum() for order, clock in clocks.items()}
    best, *rivals = (order for order in counts if counts[order] == max(counts.values()))
    firsts, _, lasts = strings.fields(text, r"(\d+)\D+(\d+)\D+(\d+).*")
    # Days take more values than years do, unless they are all the first of a month.
    if len(set(firsts)) > len(set(lasts)) and set(lasts) != {1}:
        rivals = [order for order in rivals if order != "ymd"]
    for rival in rivals:
        first = "the day or the month" if rival == "dmy" else "the year or another part"
        mend = f"{_CONVERT} and format=, or {AS_CATEGORY}"
        differs = abs(clocks[rival] - clocks[best]) > 0
        strings.refuse(differs, shown, f"dates in which {first} may come first", mend)
    return best


def _first_year(text: np.ndarray, order: str | None, strings: Strings) -> int:
    """Centres the century on the years of two digits, so that 68 and 69 stay neighbours."""
    rules = [(date_spellings.UNORDERED, date_spellings.ORDERS[order])] if order else []
    (years,) = strings.fields(strings.rewrite(text, rules), r"@(\d\d)-.*")
    years = np.unique(years[~np.isnan(years)])
    if not len(years):
        return _FIRST_YEAR
    gaps = np.diff(years, prepend=years[-1] - 100)
    middle = int(years[gaps.argmax()] + (100 - gaps.max()) // 2) % 100
    return middle + (1900 if middle >= 50 else 2000) - 50
