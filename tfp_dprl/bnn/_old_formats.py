"""How files of earlier format versions described x and y, and how they read columns."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl import _tables
from tfp_dprl._tables import Date, Number, Reader, Strings
from tfp_dprl._tables.cells import Cells


@dataclasses.dataclass(frozen=True, kw_only=True)
class NumberOrSeconds(Number):
    """Version 2 did not record whether a column was numbers or durations."""

    kind: ClassVar[str] = "number or seconds"

    def read(self, column: pd.Series) -> np.ndarray:
        is_duration = pd.api.types.is_timedelta64_dtype(column)
        return super().read(column.dt.total_seconds() if is_duration else column)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UtcDate(Date):
    """Version 2 recorded a `strptime` layout and no zone: its clock is UTC, as are naive times."""

    kind: ClassVar[str] = "UTC date"
    layout: str

    def read(self, column: pd.Series) -> np.ndarray:
        if pd.api.types.is_datetime64_any_dtype(column):
            return super().read(column)
        cells = Cells.of(column)
        text = pd.Series(cells.text[cells.rows], name=column.name)
        times = pd.to_datetime(text, format=self.layout, errors="coerce", utc=True)
        others = super().read(text.where(times.isna(), ""))
        return np.where(np.isnan(others), super().read(times), others)

    def _placed(self, clock: Any, offsets: Any, shown: Any, strings: Strings) -> Any:
        return strings.stack([clock - strings.where(strings.is_nan(offsets), 0.0, offsets)] * 2)


def restore_reader(fields: dict[str, Any]) -> Reader:
    """A fit that is loaded and saved again keeps its old readers."""
    return _tables.restore(fields, NumberOrSeconds, UtcDate)


def upgraded(encoding: dict[str, Any], version: int) -> dict[str, Any]:
    """A header's encoding, as the present version writes it."""
    for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
        encoding = upgrade(encoding)
    return encoding


def _from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """It had three kinds of column, and only normal errors."""
    kinds = {"number": NumberOrSeconds.kind, "date": UtcDate.kind, "category": "category"}
    columns = [
        {"fill": fields.get("fill"), "reader": {"kind": kinds[kind]} | _without_fill(fields)}
        for kind, fields in old["x"]["columns"] or ()
    ]
    y = old["y"] | {"likelihood": {"name": "normal"}}
    return old | {"x": old["x"] | {"columns": columns}, "y": y, "head": {}}


def _without_fill(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != "fill"}


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It had only numbers in x, no warp, and one noise level for all rows."""
    shape, center = old["input_shape"], old["x_center"]
    x = {
        "shape": shape,
        "names": old["columns"],
        "columns": [("number", {})] * shape[0] if len(shape) == 1 else None,
        "center": center,
        "scale": old["x_scale"],
        "tamed": [False] * len(center),
    }
    y = {
        "center": old["y_center"],
        "scale": old["y_scale"],
        "classes": old["classes"],
        "warp": None,
    }
    return {"x": x, "y": y, "varies": False, "power": None}
