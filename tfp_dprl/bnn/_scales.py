"""A centre and a scale for a column of numbers, whatever its offset and its tails."""

import numpy as np
from scipy import stats

_HEAVY = 6.0  # Robust deviations. A column with a value beyond so many has heavy tails.
_SKEWED = 1.5


def of_column(values: np.ndarray, *, may_tame: bool) -> tuple[float, float, bool]:
    """The mean and deviation; or robust ones and True, if the column is to go through asinh."""
    center = float(np.median(values))
    offsets = values - center
    # Whole numbers are exact. Others may have been through float32.
    was_single = np.array_equal(values, values.astype(np.float32)) and np.any(values % 1)
    if np.ptp(values) <= (3e-7 if was_single else 1e-14) * abs(center):
        return center, abs(center) or 1.0, False  # A constant has only its size to offer.
    spread = robust_spread(offsets)
    if may_tame and _is_skewed(offsets / spread):
        # Most rows differ only near the least value, where a linear scale would hide it.
        rises = values - values.min()
        return float(values.min()), float(np.quantile(rises[rises > 0], 0.1)), True
    if may_tame and abs(offsets).max() > _HEAVY * spread:
        return center, spread, True
    return center + float(offsets.mean()), float(offsets.std()), False


def _is_skewed(scores: np.ndarray) -> bool:
    """To the right, and not for the sake of a few wild values."""
    clipped = np.clip(scores, *np.quantile(scores, [0.01, 0.99], method="nearest"))
    is_bounded = scores.min() > clipped.min() - 1
    return is_bounded and len(np.unique(clipped)) > 2 and stats.skew(clipped) > _SKEWED


def robust_spread(offsets: np.ndarray) -> float:
    """For a normal, its deviation. Offsets of 0 do not count, since they may be most."""
    sizes = abs(offsets[offsets != 0])
    return float(np.quantile(sizes, 0.75)) / 1.15 if len(sizes) else 1.0


def needs_double(center: list[float], scale: list[float]) -> bool:
    """Whether float32 would round by over a thousandth of a scale, or overflow in a square."""
    sizes = np.array(scale)
    return bool(np.any((np.abs(center) > 1e4 * sizes) | (abs(np.log10(sizes)) > 15)))
