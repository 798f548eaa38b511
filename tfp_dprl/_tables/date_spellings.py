"""From the ways in which dates are written to seconds since 1970."""

from typing import Any

import numpy as np

from tfp_dprl._tables.cells import Rules, Strings
from tfp_dprl._tables.durations import DAY

ORDERS = {"mdy": r"@\3-\1-\2\4", "dmy": r"@\3-\2-\1\4", "ymd": r"@\1-\2-\3\4"}
MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:tember|t)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_WEEKDAY = r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b\.?"
_YEAR, _GAP, _MARK, _REST = r"((?:1[5-9]|2[0-2])\d\d)", "[-/., ]*", "[-/.] ?", r"\.?([t ,_].*)?$"
UNORDERED = rf"^(\d\d?){_MARK}(\d\d?){_MARK}(\d{{4}}|\d\d){_REST}"

# They leave "@year-month-day" and the rest, where the order of the parts is beyond doubt.
_DAYS: Rules = [
    (f"{_WEEKDAY},? |,? {_WEEKDAY}$", ""),
    (r"(\d)(?:st|nd|rd|th)\b(?: of)?", r"\1"),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
    *((rf"{name}\.?", f"<{number}>") for number, name in enumerate(MONTHS, 1)),
    (r"^(<\d+> \d+) (\d+:[\d:]+)( utc| gmt| [+-]\d{4})? (\d{4})$", r"\1 \4 \2\3"),
    (r"(/\d{4}):", r"\1 "),
    (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\d\d)?(z|[+-]\d{4})?$", r"\1 \2:\3:0\4\5"),
    (rf"^(\d{{4}}){_MARK}(\d\d?){_MARK}(\d\d?){_REST}", ORDERS["ymd"]),
    (rf"^{_YEAR}(\d\d)(\d\d){_REST}", ORDERS["ymd"]),
    (rf"^(\d{{4}}){_GAP}<(\d+)>{_GAP}(\d\d?){_REST}", ORDERS["ymd"]),
    (rf"^(\d\d?){_GAP}<(\d+)>{_GAP}'?(\d{{4}}|\d\d){_REST}", ORDERS["dmy"]),
    (rf"^<(\d+)>{_GAP}(\d\d?)[-/., ]+'?(\d{{4}}|\d\d){_REST}", ORDERS["mdy"]),
    # A month, a quarter or a year stands for its first day.
    (rf"^<(\d+)>{_GAP}(?:(\d{{4}})|'(\d\d))$", r"@\2\3-\1-1"),
    (rf"^{_YEAR}(?:{_GAP}<(\d+)>|[-/m年](\d\d?)月?)$", r"@\1-\2\3-1"),
    (rf"^(\d\d?)[-/]{_YEAR}$", r"@\2-\1-1"),
    (r"^q([1-4])[-/ ]?(\d{4})$", r"\2q\1"),
    *((rf"^(\d{{4}})[-/ ]?q{q + 1}$", rf"@\1-{3 * q + 1}-1") for q in range(4)),
    (f"^{_YEAR}$", r"@\1-1-1"),
]
# They leave "p12" for the hours that an afternoon adds, and "z" before an offset from UTC.
_TIMES: Rules = [
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(\d) ?([ap])\.?m\b\.?", r"\1\2"),
    (r"[t ]12((?::[\d:.]+)?[ap])", r" 0\1"),
    (r"(\d)p", r"\1p12"),
    (r" ?(?:utc|gmt|z)$", "z0:0"),
    (r"(:[\d.]+(?:a|p12)?) ?(?:utc|gmt)? ?([+-])(\d\d?):?(\d\d)?$", r"\1z\2\3:\20\4"),
]
_FIELDS = (
    r"@(\d{4})-(\d\d?)-(\d\d?)(?:(?:[t_]|,? (?:at |- )?)(\d\d?)"
    r"(?::([0-5]\d)(?::(0?[0-5]?\d(?:\.\d+)?))?)?(?:a|p(12))?)?(?:z([+-]?\d+):([+-]?\d+))?"
)


def arranged(text: Any, strings: Strings) -> Any:
    """All that can be done to tidy text without knowing the order of day, month and year."""
    return strings.rewrite(strings.lower(text), _DAYS)


def clock_and_offset(
    text: Any, order: str | None, first_year: int, strings: Strings
) -> tuple[Any, Any]:
    """Of `arranged` text: the seconds on its own clock, and that clock's lead on UTC, or NaN.

    Years of two digits fall in the hundred from `first_year`.
    """
    century, first = divmod(first_year, 100)
    earlier = "|".join(f"{year:02}" for year in range(first, 100))
    rules = [(UNORDERED, ORDERS[order])] if order else []
    rules += [(f"^@({earlier})-", rf"@{century}\1-"), (r"^@(\d\d)-", rf"@{century + 1}\1-")]
    text = strings.rewrite(text, [*rules, *_TIMES])
    year, month, day, hour, minute, second, noon, *lead = strings.fields(text, _FIELDS)
    days = _days_before(year, month) + day - 1
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (days < _days_before(year, month + 1))
    clock = days * DAY + 3600 * (hour + noon) + 60 * minute + second
    offset = strings.where(strings.matches(text, ".*z.*"), 3600 * lead[0] + 60 * lead[1], np.nan)
    return strings.where(is_real & (hour + noon <= 24), clock, np.nan), offset


def _days_before(year: Any, month: Any) -> Any:
    # In years that begin in March, a leap day comes last.
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468
