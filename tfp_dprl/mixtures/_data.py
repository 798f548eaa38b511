"""From a user's table and weights to the rows that the sampler sees."""

import dataclasses
from typing import Any

import numpy as np

from tfp_dprl import _tables

MAX_PRODUCTS = 2**27
_MAX_SPREADS = 1e5  # From the centre. The sums of squares must keep a cluster's width beside it.
_LEAST_BLUR = 1e-5  # In spreads, so that columns which depend on each other exactly can be fitted.


@dataclasses.dataclass(frozen=True)
class Units:
    """The sampler sees (x - centre) / spread."""

    columns: list[str] | None
    centre: np.ndarray
    spread: np.ndarray

    def vectors(self, x: Any) -> np.ndarray:
        """(1, x) for each row. A DataFrame's columns are matched by name."""
        values = _tables.as_numbers(_tables.select(x, self.columns), "x")
        if values.shape[1:] != self.centre.shape:
            raise ValueError(
                f"x must have shape [rows, {len(self.centre)}] as it had when fitted; "
                f"got {list(np.shape(x))}."
            )
        return np.c_[np.ones(len(values)), (values - self.centre) / self.spread]


def read(x: Any, sample_weight: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The values, `[rows, columns]`, and how many times each row counts."""
    values = _tables.as_numbers(x, "x")
    if values.ndim != 2:
        raise ValueError(f"x must be [rows] or [rows, columns], got shape {list(values.shape)}.")
    weights = _tables.as_weights(sample_weight, len(values))
    most = MAX_PRODUCTS // ((values.shape[1] + 1) * (values.shape[1] + 2) // 2 + 16)
    if weights.sum() > most:
        raise ValueError(
            f"With {values.shape[1]:,} columns the limit is {most:,} rows, and x counts for "
            f"{weights.sum():,.0f}. Use fewer rows or columns, or scale sample_weight down."
        )
    if weights.sum() < 2:
        raise ValueError(
            f"x must count for at least 2 rows, and counts for {weights.sum():g}. A weight is a "
            "number of rows, so do not normalise sample_weight."
        )
    # Systematic rounding: each count is right on average, and whole weights are kept.
    return values, np.diff(np.floor(np.r_[0, np.cumsum(weights)] + rng.random())).astype(int)


def units_of(rows: np.ndarray, columns: list[str] | None) -> Units:
    """Robust to outliers, as long as the middle 80% of a column is not one value."""
    low, centre, high = np.quantile(rows, [0.1, 0.5, 0.9], axis=0)
    spread = np.where(high - low > 1e-12 * abs(centre), (high - low) / 2.56, rows.std(0))
    names = np.array(columns or range(rows.shape[1]))
    if (is_constant := spread <= 1e-12 * abs(centre)).any():
        raise ValueError(
            f"A constant column has no density and tells no clusters apart. Drop "
            f"{names[is_constant].tolist()!r:.200} from x."
        )
    if (is_far := abs(rows - centre) > _MAX_SPREADS * spread).any():
        row, column = np.argwhere(is_far)[0]
        raise ValueError(
            f"x has {rows[row, column]:g} in column {names[column].item()!r}, over "
            f"{_MAX_SPREADS:,.0f} spreads from the rest. Drop it, or take the column's logarithm."
        )
    return Units(columns, centre, spread)


def blurred(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads the values of a column with ties over the step that they were rounded to.

    Otherwise the likeliest clusters would be infinitely thin ones on the repeated values.
    """
    steps = np.full(rows.shape[1], _LEAST_BLUR)
    for index, column in enumerate(rows.T):
        gaps = np.diff(np.sort(column))
        if (is_tie := gaps < 1e-9).any():
            step = np.quantile(gaps[~is_tie], 0.25, method="lower")
            steps[index] = max(step, _LEAST_BLUR)
    return rows + steps * rng.uniform(-0.5, 0.5, rows.shape)
