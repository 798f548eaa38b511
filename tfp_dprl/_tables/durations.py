"""Lengths of time, and times of day, in seconds."""

import dataclasses
import datetime
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl._tables.cells import AS_CATEGORY, TIDY, Cells, Reader, Rules, Strings

DAY = 86_400.0
YEAR = 365.2425 * DAY
_UNITS = {
    "y|yrs?|years?": YEAR,
    "mos?|months?": YEAR / 12,
    "w|wks?|weeks?": 7 * DAY,
    "d|days?": DAY,
    "h|hrs?|hours?": 3600.0,
    "m|mins?|minutes?": 60.0,
    "s|secs?|seconds?": 1.0,
    "ms|milliseconds?": 1e-3,
    "ns|nanoseconds?": 1e-9,
}
_PARTS = "[-~]?" + "".join(rf"(?:(\d+(?:\.\d+)?) ?(?:{unit})\.?,? ?(?:and )?)?" for unit in _UNITS)
_SHORT = r"-?\d+:[0-5]\d"
_TO_PARTS: Rules = [
    (r"^(-?)p([\d.wd]*)t([\d.hms]+)$", r"\1\2\3"),
    (r"^(-?)p([\d.wd]+)$", r"\1\2"),
    # Python and pandas print a negative duration as negative days and a positive rest.
    (r"^-(\d+) days?,? \+?(\d+:)", r"~\1d \2"),
    (r"^(\d\d?) ?([ap])\.?m\.?$", r"\1:00\2m"),
    (r"^(\d\d?:\d\d) ?([ap])\.?m\.?$", r"\1:00\2m"),
    (r"^12(:.*m\.?)$", r"0\1"),
    (r"^(\d\d?:.*\d) ?a\.?m\.?$", r"\1"),
    (r"^(\d\d?:.*\d) ?p\.?m\.?$", r"0.5d \1"),
    (r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$", r"\1h\2m\3s"),
    (r"^(-?\d+):([0-5]\d\.\d+)$", r"\1m\2s"),
    (r"^([-~])$", r"\1?"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Duration(Reader):
    """A `timedelta`, a `time`, or text such as "1 day, 7:00:00", "PT90M", "1h 30m" or "2:30 pm".

    Attributes:
      was_text: Whether it was fitted as text.
      has_short: Whether 12:30 is read, as hours and minutes.
      only_short: Whether nothing else is, since the fitted ones may be minutes and seconds.
    """

    kind: ClassVar[str] = "duration"
    was_text: bool = False
    has_short: bool = False
    only_short: bool = False

    @classmethod
    def of(cls, cells: Cells) -> "Duration | None":
        """None if most of the values are something else."""
        strings, text = cells.strings, cells.filled()
        if all(isinstance(v, datetime.timedelta | np.timedelta64) for v in cells.values[:-1]):
            return cls()
        seconds = cls(has_short=True)._seconds(text, strings)
        is_read, is_short = ~np.isnan(seconds), strings.matches(text, _SHORT)
        # "5 m" may be metres, "3D" and "2W" are labels, and ages are better left in years.
        others = r"-?[\d.]+ ?(?:m|[A-Z]|MS|y|yrs?|years?)"
        if is_read.mean() <= 0.5 or strings.matches(text[is_read], others).all():
            return None
        if not is_read.all() and cells.are_levels:
            return None
        mend = f"Convert it with pandas.to_timedelta, or {AS_CATEGORY}"
        strings.refuse(~is_read, text, "text among its durations", mend)
        what = "a time that may be hours and minutes, or minutes and seconds,"
        strings.refuse(is_short & ~is_short.all(), text, what, "Write them all as h:mm:ss")
        is_clock = isinstance(cells.values[0], datetime.time)
        return cls(
            was_text=True,
            has_short=bool(is_short.any() or is_clock),
            only_short=bool(is_short.any() and seconds.max() > DAY),
        )

    @property
    def takes_numbers(self) -> bool:
        return not self.was_text

    def read(self, column: pd.Series) -> np.ndarray:
        if pd.api.types.is_timedelta64_dtype(column) and not self.only_short:
            return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        return super().read(column)

    def parse(self, text: Any, strings: Strings) -> Any:
        tidy = strings.rewrite(text, TIDY)
        seconds = self._seconds(tidy, strings)
        example = "12:30" if self.only_short else "1:30:00 or 90 min"
        mend = f"It held durations or times of day when fitted: write them like {example}"
        strings.refuse(strings.is_nan(seconds) & (tidy != ""), text, "something else", mend)
        return seconds

    def _seconds(self, text: Any, strings: Strings) -> Any:
        is_allowed = strings.matches(text, _SHORT if self.only_short else ".+")
        rules = [(f"^({_SHORT})$", r"\1:00")] * self.has_short + [*_TO_PARTS]
        text = strings.rewrite(strings.lower(text), rules)
        parts = zip(strings.fields(text, _PARTS), _UNITS.values(), strict=True)
        terms = [part * size for part, size in parts]
        days, rest = sum(terms[:4]), sum(terms[4:])
        days = strings.where(strings.matches(text, "[-~].*"), -days, days)
        rest = strings.where(strings.matches(text, "-.*"), -rest, rest)
        return strings.where(is_allowed, days + rest, np.nan)
