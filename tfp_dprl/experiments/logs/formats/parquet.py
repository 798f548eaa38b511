"""Logs as Parquet files."""

import pathlib
from collections.abc import Iterator, Sequence

import numpy as np

from tfp_dprl.experiments.logs.formats import numerals
from tfp_dprl.experiments.logs.formats.fields import BLOCK, Field, allocate

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError:
    raise ImportError('A Parquet log needs PyArrow: pip install "tfp-dprl[parquet]"') from None


class Parquet:
    """Streams one column at a time. Each member of a struct counts as a column."""

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._metadata = pq.read_metadata(file)
        empty = pa.Table.from_batches([], self._metadata.schema.to_arrow_schema())
        self._schema = _flat(empty).schema
        self.names: list[str] = self._schema.names

    def read(self, fields: Sequence[Field]) -> list[np.ndarray]:
        arrays = allocate(fields, self._metadata.num_rows)
        kept = self._rows_with_a_value(fields)
        marks: set[str] = set()
        for field in fields:
            for column in field.columns:
                if _is_text(self._schema.types[column]):
                    for _, cells in self._blocks(field, column):
                        marks = numerals.decimal_marks(cells.drop_null().to_pylist(), marks)
        for field, array in zip(fields, arrays, strict=True):
            parts = np.split(array, len(field.columns), axis=1)
            for column, part in zip(field.columns, parts, strict=True):
                done = 0
                for start, cells in self._blocks(field, column):
                    is_kept = kept[start : start + len(cells)]
                    if len(rows := start + np.flatnonzero(is_kept)):
                        cells = cells.filter(is_kept)
                        numbers = _numbers(cells, rows, field, self.names[column], marks)
                        part[done : done + len(rows)] = numbers.reshape(len(rows), -1)
                        done += len(rows)
        return [array[: kept.sum()] for array in arrays]

    def _rows_with_a_value(self, fields: Sequence[Field]) -> np.ndarray:
        found = np.zeros(self._metadata.num_rows, bool)
        for field in fields:
            for column in field.columns:
                if found.all():
                    return found
                for start, cells in self._blocks(field, column):
                    found[start : start + len(cells)] |= np.asarray(cells.is_valid())
        return found

    def _blocks(self, field: Field, column: int) -> Iterator[tuple[int, pa.Array]]:
        rows, start = BLOCK * len(field.columns) // field.size + 1, 0
        with self._path.open("rb") as file:
            # By default a whole row group is read at once, and that may be the whole file.
            table = pq.ParquetFile(
                file, metadata=self._metadata, buffer_size=2**16, pre_buffer=False
            )
            name = self.names[column]
            for batch in table.iter_batches(rows, columns=[name], use_threads=False):
                cells = _flat(pa.Table.from_batches([batch]))[name].combine_chunks()
                yield start, cells.dictionary_decode() if _is_coded(cells.type) else cells
                start += len(cells)


def _flat(table: pa.Table) -> pa.Table:
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _is_coded(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind))


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if _is_coded(kind) else kind) in (pa.string(), pa.large_string())


def _numbers(
    cells: pa.Array, rows: np.ndarray, field: Field, name: str, marks: set[str]
) -> np.ndarray:
    """Flat, from cells that hold numbers, text, or lists nested to any depth."""
    shape: list[int] = []

    def describe(index: int) -> str:
        row = rows[index * len(rows) // len(cells)]
        value = cells[index].as_py()
        shown = "empty" if value is None else f"{value!r:.60}"
        return f"{name!r} {'holds' if shape else 'is'} {shown} in row {row}, counting from 0"

    tensor_shape = None
    if isinstance(cells, pa.ExtensionArray):
        if isinstance(cells.type, pa.FixedShapeTensorType):
            tensors = cells.to_numpy_ndarray()  # This undoes any permutation of the axes.
            tensor_shape = tensors.shape[1:]
        cells = cells.storage
    while True:
        if cells.null_count:
            first = int(np.argmax(np.asarray(cells.is_null())))
            raise ValueError(f"{describe(first)}. Mend or drop that row.")
        if not isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            break
        lengths = np.asarray(pc.list_value_length(cells))
        usual = int(np.bincount(lengths).argmax())
        if (is_odd := lengths != usual).any() or not usual:
            raise ValueError(
                f"{describe(int(is_odd.argmax()))}, and each row must have the shape "
                f"{list(field.cell_shape)}. Mend or drop that row."
            )
        cells = cells.flatten()
        shape.append(usual)

    if _is_text(cells.type) and not shape:
        return numerals.parse(cells.to_pylist(), field, marks, describe)
    field.check_cell_shape(tensor_shape or shape, name)
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    values = tensors.ravel() if tensor_shape else np.asarray(cells)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} must hold real numbers, and holds {cells.type}.")
    return field.cast(values, describe)
