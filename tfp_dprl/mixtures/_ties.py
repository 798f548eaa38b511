"""Gives repeated values a width. Otherwise the likeliest clusters would be infinitely thin."""

import numpy as np

_LEAST_BLUR = 1e-5  # In spreads, so that columns which depend on each other exactly can be fitted.
_TIE = 1e-9
_MOST_POINTS = 10
_POINT_WIDTH = 0.02  # Of the least gap between points.


def blurred(rows: np.ndarray, spreads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads rounded values over their step, and separate points only slightly.

    Args:
      rows: `[rows, columns]`, in spreads.
      spreads: `[columns]`, in the data's units.
      rng: Draws the offsets.
    """
    offsets = rng.uniform(-0.5, 0.5, rows.shape)
    levels = [_levels(column[~np.isnan(column)]) for column in rows.T]
    has_continuum = any(len(counts) > _MOST_POINTS for _, counts in levels)
    for index, (gaps, counts) in enumerate(levels):
        if counts.max() == 1:
            offsets[:, index] *= _LEAST_BLUR
        elif _is_rounded(gaps * spreads[index], counts, has_continuum):
            offsets[:, index] *= max(np.quantile(gaps, 0.25, method="lower"), _LEAST_BLUR)
        else:
            # Normal, since a flat block of many rows would take several clusters.
            width = max(_POINT_WIDTH * gaps.min(), _LEAST_BLUR)
            offsets[:, index] = rng.normal(0, width, len(rows))
    return rows + offsets


def _levels(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gaps between the distinct values, and how many rows have each value."""
    gaps = np.diff(np.sort(column))
    is_step = gaps >= _TIE
    return gaps[is_step], np.diff(np.flatnonzero(np.r_[True, is_step, True]))


def _is_rounded(gaps: np.ndarray, counts: np.ndarray, has_continuum: bool) -> bool:
    """Whether the values look like a smooth density on a grid, and not like a few points."""
    if len(counts) > _MOST_POINTS or np.median(counts) < 3:
        return True
    if np.isclose(
        gaps.min(), 1
    ):  # A score. Or a flag, which should not split the others' clusters.
        return len(counts) > 2 or has_continuum
    multiples = gaps / gaps.min()
    is_grid = np.allclose(multiples, multiples.round(), rtol=0, atol=0.02)
    return bool(is_grid and len(counts) > 2 and counts[1:-1].max() > 1.5 * counts[[0, -1]].max())
