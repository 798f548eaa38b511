"""Checks of the settings that every fitting function shares."""

import math
import numbers
from typing import Any

MAX_VALUES = 2**28


def counts(minimum: int = 1, **settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Integral) or not minimum <= int(value) < 2**31:
            raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def positive(*, or_zero: bool = False, **settings: Any) -> None:
    for name, value in settings.items():
        is_number = isinstance(value, numbers.Real) and math.isfinite(value)
        if not is_number or value < 0 or (value == 0 and not or_zero):
            wanted = "at least 0" if or_zero else "above 0"
            raise ValueError(f"{name} must be a finite number {wanted}, got {value!r}.")


def fraction(**settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
            raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")


def size(members: int, each: int, what: str) -> None:
    """Refuses an array of `members * each` numbers before it is made."""
    if members * each > MAX_VALUES:
        raise ValueError(
            f"{members:,} members of {each:,} {what} each is over the limit of {MAX_VALUES:,} "
            f"numbers. Use fewer members or fewer {what}."
        )
