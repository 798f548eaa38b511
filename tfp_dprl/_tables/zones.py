"""The local clock of a column of times that say where they are."""

import dataclasses
import functools
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_dprl._tables.cells import Strings
from tfp_dprl._tables.durations import DAY, YEAR

_HOUR = 3600.0
_LONGEST_GAP = 28 * DAY  # In a longer one, the clocks may have changed and changed back.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Zone:
    """A named zone or, as text has no name, what the fitted offsets from UTC showed of one.

    Attributes:
      spans: The first and last instant, and the offset, of each stretch in which that was steady.
      offsets: Those that are taken for the local one outside the spans. None is any: the rows
        came from several places, and each has its own clock.
    """

    name: str | None = None
    spans: Sequence[Sequence[float]] = ()
    offsets: Sequence[float] | None = None

    @classmethod
    def of(cls, instants: np.ndarray, offsets: np.ndarray, tzinfos: set[Any]) -> "Zone":
        names = {getattr(tz, "key", None) or getattr(tz, "zone", None) for tz in tzinfos}
        if len(names) == 1 and None not in names:
            return cls(name=names.pop())
        if not offsets.any():
            return cls(name="UTC")
        order = np.argsort(instants)
        instants, offsets = instants[order], offsets[order]
        changes = np.diff(offsets) != 0
        if np.ptp(offsets) > _HOUR or changes.sum() > 2 + 2 * np.ptp(instants) / YEAR:
            return cls()
        ends = np.flatnonzero(np.r_[changes | (np.diff(instants) > _LONGEST_GAP), True])
        starts = np.r_[0, ends[:-1] + 1]
        seen = set(offsets.tolist())
        if len(seen) == 1:  # The clocks may yet change. But an offset of 0 more likely means UTC.
            seen |= {float(offsets[0]) + change for change in (-_HOUR, _HOUR)} - {0.0}
        spans = np.c_[instants[starts], instants[ends], offsets[starts]]
        return cls(spans=spans.tolist(), offsets=sorted(seen))

    def local_offsets(self, instants: Any, written: Any, strings: Strings) -> Any:
        """This zone's offset at instants that were `written` with others. NaN if it is unknown."""
        if self.name == "UTC":
            return 0 * instants
        if self.name:
            return strings.step(instants, *_changes(self.name))
        if self.offsets is None:
            return written
        starts, ends, offsets = np.array(self.spans).T
        is_inside = (instants >= starts[0]) & (instants <= strings.step(instants, starts, ends))
        is_local = functools.reduce(lambda a, b: a | b, [written == o for o in self.offsets])
        outside = strings.where(is_local, written, np.nan)
        return strings.where(is_inside, strings.step(instants, starts, offsets), outside)


def clock_and_offset(times: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Of datetimes: the seconds since 1970 on their own clock, and its lead on UTC, or NaN."""

    def seconds(naive: pd.Series) -> np.ndarray:
        return (naive - pd.Timestamp(0, unit="s")).dt.total_seconds().to_numpy(np.float64)

    if times.dt.tz is None:
        return seconds(times), np.full(len(times), np.nan)
    clock = seconds(times.dt.tz_localize(None))
    return clock, np.round(clock - seconds(times.dt.tz_convert(None)))


@functools.cache
def _changes(name: str) -> tuple[np.ndarray, np.ndarray]:
    """When each of a zone's offsets begins, from 1900 to 2200, and the offsets.

    A graph cannot ask the time zone database, which in turn does not list its changes.
    """

    def offsets_at(instants: np.ndarray) -> np.ndarray:
        times = pd.Series(instants.astype("datetime64[s]")).dt.tz_localize("UTC")
        return clock_and_offset(times.dt.tz_convert(zoneinfo.ZoneInfo(name)))[1]

    weeks = np.arange(-70 * YEAR, 230 * YEAR, 7 * DAY).astype(np.int64)
    offsets = offsets_at(weeks)
    places = np.flatnonzero(np.diff(offsets))
    before, after = weeks[places], weeks[places + 1]
    while np.any(after - before > 1):
        middle = (before + after) // 2
        is_before = offsets_at(middle) == offsets[places]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return np.r_[weeks[0], after].astype(float), offsets[np.r_[0, places + 1]]
