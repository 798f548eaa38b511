"""From a user's table and weights to the rows that the sampler sees."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tfp_dprl import _tables

MAX_PRODUCTS = 2**27
_MAX_SPREADS = 1e5  # From the centre. The sums of squares must keep a cluster's width beside it.


@dataclasses.dataclass(frozen=True)
class Units:
    """The sampler sees (x - centre) / spread, with x as each column's reader gives it."""

    columns: list[str] | None
    centre: np.ndarray
    spread: np.ndarray
    readers: list[_tables.Reader]

    def vectors(self, x: Any) -> np.ndarray:
        """(1, x) for each row. A DataFrame's columns are matched by name."""
        table = _tables.as_frame(_tables.select(x, self.columns))
        if table is None or table.shape[1:] != self.centre.shape:
            raise ValueError(
                f"x must have shape [rows, {len(self.centre)}] as it had when fitted; "
                f"got {list(np.shape(x))}."
            )
        return self.vectors_of(_values(table, self.readers))

    def vectors_of(self, values: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(values)), (values - self.centre) / self.spread]


def read(
    x: Any, sample_weight: Any, num_chains: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[_tables.Reader]]:
    """The values, `[rows, columns]`, how many times each row counts, and the columns' readers."""
    table = _tables.as_frame(x)
    if table is None:
        raise ValueError(f"x must be [rows] or [rows, columns], got shape {list(np.shape(x))}.")
    weights = _tables.as_weights(sample_weight, len(table))
    most = MAX_PRODUCTS // ((table.shape[1] + 1) * (table.shape[1] + 2) // 2 + 16)
    if weights.sum() > most:
        raise ValueError(
            f"With {table.shape[1]:,} columns the limit is {most:,} rows, and x counts for "
            f"{weights.sum():,.0f}. Use fewer rows or columns, or scale sample_weight down."
        )
    if weights.sum() < 2:
        raise ValueError(
            f"x must count for at least 2 rows, and counts for {weights.sum():g}. A weight is a "
            "number of rows, so do not normalise sample_weight."
        )
    # Systematic rounding: each count is right on average, and whole weights are kept.
    counts = np.diff(np.floor(np.r_[0, np.cumsum(weights)] + rng.random())).astype(int)
    readers = [_reader(column) for _, column in table.items()]
    values = _values(table, readers)
    if np.isnan(values).any() and counts.sum() * num_chains > 4 * most:
        raise ValueError(
            f"With gaps each chain holds its own rows, and the limit is "
            f"{4 * most // num_chains:,}. Use fewer rows or chains."
        )
    return values, counts, readers


def _reader(column: pd.Series) -> _tables.Reader:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    reader = _tables.recognise(column)
    if isinstance(reader, _tables.Date):
        return dataclasses.replace(reader, cycles=())
    if isinstance(reader, _tables.Category):
        raise ValueError(
            f"x has text or other labels in column {column.name!r}, such as "
            f"{column.iloc[0]!s:.40}. Convert the column to numbers or drop it."
        )
    return _tables.Number() if isinstance(reader, _tables.Empty) else reader


def _values(table: pd.DataFrame, readers: list[_tables.Reader]) -> np.ndarray:
    """A date is its instant, which is the first of its reader's two numbers."""
    pairs = zip(readers, table.items(), strict=True)
    parts = [reader.read(column).reshape(len(table), -1)[:, 0] for reader, (_, column) in pairs]
    values = pd.DataFrame(np.stack(parts, 1), columns=table.columns)
    return np.where(values.isna(), np.nan, _tables.as_numbers(values.fillna(0), "x"))


def units_of(rows: np.ndarray, columns: list[str] | None, readers: list[_tables.Reader]) -> Units:
    """Robust to outliers, as long as the middle 80% of a column is not one value."""
    names = np.array(columns or range(rows.shape[1]))
    if (is_empty := np.isnan(rows).all(0)).any():
        raise ValueError(
            f"x has only missing values in column {names[is_empty][0].item()!r}. Drop it."
        )
    low, centre, high = np.nanquantile(rows, [0.1, 0.5, 0.9], axis=0)
    spread = np.where(high - low > 1e-12 * abs(centre), (high - low) / 2.56, np.nanstd(rows, 0))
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
    return Units(columns, centre, spread, readers)
