"""Logs as CSV and its kin. CleverCSV finds the encoding and the dialect."""

import csv
import itertools
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import clevercsv
import numpy as np
from clevercsv.encoding import get_encoding

from tfp_dprl.experiments.logs.formats import numerals
from tfp_dprl.experiments.logs.formats.fields import BLOCK, Field, allocate, check_size, plain

_DELIMITERS = ",;\t| "
_TOP_LINES = 50  # Where the header is looked for, and the dialect judged.
_ROLES = ("observation", "next_observation", "action", "reward")


class _Row(NamedTuple):
    line: int
    cells: list[str]
    starts_quoted: bool


class Delimited:
    """Reads the file twice, a block at a time: for its layout, and then for its numbers."""

    def __init__(self, path: pathlib.Path) -> None:
        check_size(path.stat().st_size)
        self._path, self._encoding = path, get_encoding(path)
        sample = ""
        for count, line in enumerate(itertools.islice(self._lines(), _TOP_LINES), 1):
            sample += line
            if count >= 4 and len(sample) > 2**16:  # A row of an image is long, and slow to judge.
                break
        if not sample.strip():
            raise ValueError("it is empty.")
        dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
        if dialect is None or not dialect.delimiter:
            raise ValueError("what parts its columns is unclear. Save it as CSV, with a header.")
        self._dialect, self._delimiter = dialect, dialect.delimiter
        top = itertools.islice(self._rows(), _TOP_LINES)
        self._header = max(top, key=lambda row: sum(map(_has_a_role, row.cells)))
        self.names = self._header.cells
        if dialect.delimiter == " " and self.names[:1] == ["#"]:  # As np.savetxt writes it.
            self.names = self.names[1:]

    def read(self, fields: Sequence[Field]) -> list[np.ndarray]:
        try:
            return self._arrays(fields)
        except ValueError as error:
            if not self._encoding or self._encoding.lower().startswith(("utf", "ascii")):
                raise
            # A few accents in a file of numbers fit many code pages.
            raise ValueError(
                f"{error} It was read as {self._encoding}; if that is wrong, save it as UTF-8."
            ) from None

    def _arrays(self, fields: Sequence[Field]) -> list[np.ndarray]:
        used = [column for field in fields for column in field.columns]
        first = next(self._data(used), None)
        # R writes each row's number in quotes, under no name.
        is_numbered = first is not None and self._is_numbered(first)
        width = sum(field.size for field in fields)

        count, marks = 0, set[str]()
        for block in _blocks(self._aligned(used, is_numbered), width):
            count += len(block)
            marks = numerals.decimal_marks([row.cells[c] for row in block for c in used], marks)
        if not marks and self._delimiter == ";":  # The sign of a decimal comma's locale.
            marks = {".", ","}

        arrays, start = allocate(fields, count), 0
        for block in _blocks(itertools.islice(self._aligned(used, is_numbered), count), width):
            for field, array in zip(fields, arrays, strict=True):
                array[start : start + len(block)] = self._numbers(block, field, marks)
            start += len(block)
        return [array[:start] for array in arrays]

    def _numbers(self, block: list[_Row], field: Field, marks: set[str]) -> np.ndarray:
        cells = [row.cells[column] for row in block for column in field.columns]

        def describe(index: int) -> str:
            row, entry = divmod(index, len(field.columns))
            name = self.names[field.columns[entry]]
            return f"{name!r} is {cells[index]!r:.60} in line {block[row].line}"

        return numerals.parse(cells, field, marks, describe).reshape(len(block), -1)

    def _lines(self) -> Iterator[str]:
        # Only names and numbers are used, so a stray byte in a note is no reason to stop.
        with self._path.open(encoding=self._encoding, errors="replace") as file:
            for line in file:
                yield line.replace("\0", "")

    def _rows(self) -> Iterator[_Row]:
        lines, raw = itertools.tee(self._lines())
        delimiter, quote = self._delimiter, self._dialect.quotechar or '"'
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=quote,
            escapechar=self._dialect.escapechar or None,
            skipinitialspace=True,
        )
        line = 1
        try:
            for cells in reader:
                own = list(itertools.islice(raw, reader.line_num - line + 1))
                if len(own) > 1 and any(_holds_a_row(x, delimiter, len(cells)) for x in cells):
                    raise csv.Error("a quote takes in the rows below. Close or remove it")
                yield _Row(line, cells, own[0].startswith(quote))
                line += len(own)
        except csv.Error as error:
            raise ValueError(f"in line {line}, {error}.") from None

    def _data(self, used: Sequence[int]) -> Iterator[_Row]:
        """The rows below the header, but for its repeats, its units and those with no figure."""
        header, under_header = self._header, True
        for row in itertools.dropwhile(lambda row: row.line <= header.line, self._rows()):
            if row.cells == header.cells:
                continue
            if not re.search(r"\d", "".join(row.cells)):
                if not any(map(numerals.is_number, row.cells)):
                    continue
            elif under_header and len(row.cells) == len(self.names):
                under_header = False
                units = [row.cells[column] for column in used]
                if not any(re.match(r"\W*\d", x) or numerals.is_number(x) for x in units):
                    continue
            under_header = False
            yield row

    def _is_numbered(self, row: _Row) -> bool:
        is_longer = len(row.cells) == len(self.names) + 1
        return is_longer and row.starts_quoted and row.cells[0].isdigit() and row.cells[-1] != ""

    def _aligned(self, used: Sequence[int], is_numbered: bool) -> Iterator[_Row]:
        """The rows of data. One whose cells may have slid under other names is refused.

        Rows may differ in how many empty cells or notes they end with, as long as no number
        stands after the last column in use: a slide would then show.
        """
        end, named = max(used) + 1, max(i for i, x in enumerate(self.names, 1) if x.strip())
        examples: dict[int, _Row] = {}
        ends_in_numbers = False
        for row in self._data(used):
            if is_numbered:
                row = row._replace(cells=row.cells[1:])
            if len(row.cells) < end or "".join(row.cells[len(self.names) :]).strip():
                raise self._misfit(row)
            examples.setdefault(len(row.cells), row)
            ends_in_numbers = ends_in_numbers or any(map(numerals.is_number, row.cells[end:]))
            yield row
        if examples and (max(examples) < named or (len(examples) > 1 and ends_in_numbers)):
            raise self._misfit(next(x for n, x in examples.items() if n != len(self.names)))

    def _misfit(self, row: _Row) -> ValueError:
        return ValueError(
            f"line {row.line} has {len(row.cells)} fields, and the header has {len(self.names)}. "
            f"Give every column a name and every row a cell for each, and put a cell that holds "
            f"{self._delimiter!r} in quotes."
        )


def _has_a_role(name: str) -> bool:
    return any(map(str.isalpha, name)) and plain(name).startswith(_ROLES)


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    """Whether a cell of several lines is rather rows that an unclosed quote has joined."""
    later = (line.split(delimiter) for line in cell.split("\n")[1:] if "[" not in cell)
    return any(sum(map(numerals.is_number, parts)) >= max(width // 2, 4) for parts in later)


def _blocks(rows: Iterable[_Row], width: int) -> Iterator[list[_Row]]:
    rows = iter(rows)
    for first in rows:
        yield [first, *itertools.islice(rows, BLOCK // max(width, len(first.cells)))]
