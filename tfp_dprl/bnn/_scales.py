"""A centre and a scale for a column of numbers, whatever its offset and its tails."""

import numpy as np

_HEAVY = 6.0  # Robust deviations. A column with a value beyond so many has heavy tails.


def of_column(values: np.ndarray, *, may_tame: bool) -> tuple[float, float, bool]:
    """The mean and deviation; or robust ones and True, if the column is to go through asinh."""
    center = float(np.median(values))
    offsets = values - center
    # Whole numbers are exact. Others may have been through float32.
    was_single = np.array_equal(values, values.astype(np.float32)) and np.any(values % 1)
    if np.ptp(values) <= (3e-7 if was_single else 1e-14) * abs(center):
        return center, abs(center) or 1.0, False  # A constant has only its size to offer.
    spread = robust_spread(offsets)
    if may_tame and abs(offsets).max() > _HEAVY * spread:
        return center, spread, True
    return center + float(offsets.mean()), float(offsets.std()), False


def robust_spread(offsets: np.ndarray) -> float:
    """For a normal, its deviation. Offsets of 0 do not count, since they may be most."""
    sizes = abs(offsets[offsets != 0])
    return float(np.quantile(sizes, 0.75)) / 1.15 if len(sizes) else 1.0


def needs_double(center: list[float], scale: list[float]) -> bool:
    """Whether float32 would round by over a thousandth of a scale, or overflow in a square."""
    sizes = np.array(scale)
    return bool(np.any((np.abs(center) > 1e4 * sizes) | (abs(np.log10(sizes)) > 15)))
