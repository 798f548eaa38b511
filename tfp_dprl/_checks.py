"""Checks of plain arguments. Each raises a ValueError that names the argument."""

import math
import numbers
from typing import Any

MAX_VALUES = 2**28


def check_number(
    name: str,
    value: Any,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    positive: bool = False,
) -> None:
    """Raises a ValueError unless `value` is a finite number in the given range."""
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    if positive and value <= 0:
        raise ValueError(f"{name} must be above 0, got {value!r}.")
    if not low <= float(value) <= high:
        limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {limits}, got {value!r}.")


def check_count(name: str, value: Any, *, low: int = 1, high: float = 2**31 - 1) -> None:
    """Raises a ValueError unless `value` is a whole number in the given range."""
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}.")


def check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")


def check_size(members: int, each: int, what: str) -> None:
    """Refuses an array of `members * each` numbers before it is made."""
    if members * each > MAX_VALUES:
        raise ValueError(
            f"{members:,} members of {each:,} {what} each is over the limit of {MAX_VALUES:,} "
            f"numbers. Use fewer members or fewer {what}."
        )


def check_lengths(x: Any, y: Any) -> None:
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows and y has {len(y)}: their lengths must match.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raises a ValueError unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
