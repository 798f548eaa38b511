"""Reading arrays, pandas objects and tensors, and saying what is wrong with them."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

LARGEST = float(np.finfo(np.float32).max)


def column_names(table: Any) -> list[str] | None:
    return [str(name) for name in table.columns] if isinstance(table, pd.DataFrame) else None


def as_array(table: Any, name: str) -> np.ndarray:
    """An array with at least one row, of whatever dtype."""
    if hasattr(table, "toarray"):
        raise ValueError(f"{name} is a sparse matrix: pass {name}.toarray().")
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise ValueError(f"The rows of {name} have different lengths.") from error
    if array.dtype.kind in "US" and not isinstance(table, np.ndarray):
        array = np.asarray(table, object)  # Or the numbers among text would become text too.
    if array.ndim == 0:
        raise ValueError(f"{name} must have one row for each example, got {table!r:.60}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    return array


def as_numbers(table: Any, name: str) -> np.ndarray:
    """Finite float64 values, `[rows, columns, ...]`. A vector is one column."""
    array = as_array(table, name)
    array = array[:, None] if array.ndim == 1 else array

    def refuse(wrong: np.ndarray, what: str, mend: str) -> None:
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0])
            column = repr(names[index[1]]) if (names := column_names(table)) else index[1]
            raise ValueError(
                f"{name} has {what} in column {column}, first in row {index[0]}: "
                f"{array[index]!s:.40}. {mend}."
            )

    refuse(pd.isna(array), "NaN or missing values", "Drop those rows or fill them in")
    if array.dtype.kind not in "biuf":
        is_number = np.vectorize(lambda v: isinstance(v, numbers.Real | np.bool_), otypes=[bool])
        wrong = ~is_number(array) if array.dtype == object else np.ones(array.shape, bool)
        refuse(
            wrong,
            "text or other non-numeric values",
            "Convert the column to numbers (pandas.get_dummies does so for categories) or drop it",
        )
    values = array.astype(np.float64)
    refuse(abs(values) > LARGEST, "values that are infinite in float32", "Drop or rescale them")
    return values


def as_labels(table: Any) -> np.ndarray:
    """Class labels, `[rows]`: all text or all numbers."""
    labels = as_array(table, "y")
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(
            f"For classification y needs one label in each row, got shape {labels.shape}. "
            "If it is one-hot, pass y.argmax(-1)."
        )
    missing = pd.isna(labels)
    if missing.any():
        raise ValueError(
            f"y has NaN or missing labels, first in row {missing.argmax()}. Drop them."
        )
    values = [v.decode() if isinstance(v, bytes) else v for v in labels.tolist()]
    is_text = np.array([isinstance(value, str) for value in values])
    if is_text.all():
        return np.array(values, object)
    as_numbers(labels, "y")
    return np.array(values)


def as_frame(table: Any) -> pd.DataFrame | None:
    """x as columns, or None if its rows have more than one axis."""
    if isinstance(table, pd.Series | pd.Index | pd.Categorical):
        table = pd.Series(table).to_frame()
    if isinstance(table, pd.DataFrame) and table.size:
        return table
    array = as_array(table, "x")
    return pd.DataFrame(array) if array.ndim <= 2 else None


def select(table: Any, columns: list[str] | None) -> Any:
    """A DataFrame's `columns`, by name and in that order. Anything else is left as it is."""
    names = column_names(table)
    if not names or not columns or names == columns:
        return table
    places = [_places(name, names, columns) for name in columns]
    if unmatched := [name for name, own in zip(columns, places, strict=True) if len(own) != 1]:
        raise ValueError(
            f"x must have each fitted column once, but lacks {unmatched}. It has {names!r:.200}."
        )
    return table.iloc[:, [place for (place,) in places]]


def _places(name: str, names: list[str], fitted: list[str]) -> list[int]:
    """Where it is among `names`: as it stands, or else but for letter case and outer spaces."""
    if name in names:
        return [place for place, other in enumerate(names) if other == name]
    key = name.strip().casefold()
    return [i for i, n in enumerate(names) if n.strip().casefold() == key and n not in fitted]


def take(table: Any, rows: np.ndarray) -> Any:
    """Those rows, with a pandas object's dtypes kept."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table.iloc[rows]
    return table[rows] if isinstance(table, pd.Categorical) else as_array(table, "x")[rows]


def as_weights(sample_weight: Any, num_rows: int) -> np.ndarray:
    """`[rows]`, not negative and not all 0. None is 1 for each."""
    if sample_weight is None:
        return np.ones(num_rows)
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape != (num_rows, 1):
        raise ValueError(
            f"sample_weight must have one number for each of the {num_rows:,} rows, got shape "
            f"{list(np.shape(sample_weight))}."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must have no negative weight, and not all may be zero.")
    return weights[:, 0]
