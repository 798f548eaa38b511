"""Logs as NumPy's .npz archives."""

import pathlib
import zipfile
from collections.abc import Sequence

import numpy as np

from tfp_dprl.experiments.logs.formats import numerals
from tfp_dprl.experiments.logs.formats.fields import BLOCK, Field, allocate, check_size


class Npz:
    """Loads the arrays in use, one at a time, and unpickles none."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            self._members = archive.infolist()
        self.names = [member.filename.removesuffix(".npy") for member in self._members]

    def read(self, fields: Sequence[Field]) -> list[np.ndarray]:
        check_size(sum(self._members[c].file_size for field in fields for c in field.columns))
        arrays = allocate(fields, len(self._load(min(fields, key=lambda f: f.size).columns[0])))
        for field, array in zip(fields, arrays, strict=True):
            parts = np.split(array, len(field.columns), axis=1)
            for column, part in zip(field.columns, parts, strict=True):
                self._fill(part, field, column)
        return arrays

    def _load(self, column: int) -> np.ndarray:
        with zipfile.ZipFile(self._path) as archive, archive.open(self._members[column]) as file:
            try:
                return np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))
            except ValueError as error:
                raise ValueError(
                    f"{self.names[column]!r} must be saved as an array of numbers, with one array "
                    f"for each part of a nested observation. NumPy says: {error}"
                ) from None

    def _fill(self, target: np.ndarray, field: Field, column: int) -> None:
        values, name = self._load(column), self.names[column]
        if values.dtype.kind not in "biufSU":
            raise ValueError(f"{name!r} must hold real numbers, and holds {values.dtype}.")
        if len(values) != len(target):
            raise ValueError(
                f"{name!r} has {len(values):,} rows where another array has {len(target):,}. "
                "Each needs a row for every transition."
            )
        field.check_cell_shape(values.shape[1:], name)
        width = target.shape[1]
        is_text = values.dtype.kind in "SU"
        marks = numerals.decimal_marks(np.unique(values).astype(str).tolist()) if is_text else ()
        step = BLOCK // width + 1
        for start in range(0, len(values), step):
            block = values[start : start + step].ravel()

            def describe(index: int, start: int = start) -> str:
                row, entry = divmod(start * width + index, width)
                return f"{name!r} is {np.ravel(values[row])[entry]} in row {row}, counting from 0"

            if is_text:
                scalar = Field(field.name, (), field.dtype)
                numbers = numerals.parse(block.astype(str).tolist(), scalar, marks, describe)
            else:
                numbers = field.cast(block, describe)
            target[start : start + step] = numbers.reshape(-1, width)
