"""Numbers that a log holds as text."""

import contextlib
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tfp_dprl.experiments.logs.formats.fields import Field

_TRUTHS = {
    **dict.fromkeys(
        ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero"), 1
    ),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso"), 0),
}
_TIDY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'", "$€£¥")
# For each decimal mark, a number without its sign. The other mark may part the thousands.
_NUMBERS = {
    mark: re.compile(rf"([1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)(?:[{mark}](\d*))?(e[+-]?\d+)?")
    for mark, other in ((".", ","), (",", "."))
}
_CLUES = {".": re.compile(r"\.|,\d{3},"), ",": re.compile(r",|\.\d{3}\.")}


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def decimal_marks(cells: Sequence[str], known: Collection[str] = ()) -> set[str]:
    """`known`, and each decimal mark without which one of the cells is no number."""
    marks, text = set(known), "\n".join(cells)
    for mark, clue in _CLUES.items():
        if mark not in marks and clue.search(text):
            marks.update(mark for cell in cells if _readings(cell).keys() == {mark})
    return marks


def parse(
    cells: Sequence[str], field: Field, marks: Collection[str], describe: Callable[[int], str]
) -> np.ndarray:
    """The cells' numbers, flat and in the field's dtype.

    Args:
      cells: Each a number, or a list of them if the field's cells have a shape.
      field: What they are part of.
      marks: The decimal marks that the file is known to use, which tell what 1,250 means.
      describe: Tells of the cell at an index, for an error.
    """
    size = math.prod(field.cell_shape)
    if size > 1 or re.match(r"\s*(\[|\(.*,\))", cells[0]):
        cells = [x for i, cell in enumerate(cells) for x in _entries(cell, field, i, describe)]
        marks = "."
    values = _plain_numbers(cells, marks, field.dtype)
    if values is None:
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                values[index] = _number(cell, marks)
            except ValueError as error:
                raise ValueError(f"{describe(index // size)}, {error}") from None
    return field.cast(values, lambda index: describe(index // size))


def _plain_numbers(
    cells: Sequence[str], marks: Collection[str], dtype: np.dtype
) -> np.ndarray | None:
    """NumPy's conversion, which is ten times as fast, if no cell needs more than that."""
    if "," in marks:
        if any("." in cell for cell in cells):
            return None
        if "." not in marks:
            cells = [cell.replace(",", ".") for cell in cells]
    for kind in (np.float64,) if dtype.kind == "f" else (np.int64, np.float64):
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(cells, kind)
    return None


def _number(cell: str, marks: Collection[str]) -> float:
    readings = _readings(cell)
    if not readings:
        raise ValueError("which is not a number. Mend or drop that row.")
    values = set(readings.values())
    if len(values) == 1:
        return values.pop()
    if len(marks) == 1:
        return readings[next(iter(marks))]
    if not marks and "." in cell:
        return readings["."]
    raise ValueError(
        f"which could be {min(values):g} or {max(values):g}. Use one decimal mark throughout, "
        "and write this number with no mark for thousands, or with a fourth decimal."
    )


@functools.lru_cache(256)
def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    text = unicodedata.normalize("NFKC", cell).translate(_TIDY).strip().lower()
    if text in _TRUTHS:
        return dict.fromkeys(_NUMBERS, _TRUTHS[text])
    negative = re.fullmatch(r"-(.*)|(.*)-|\((.*)\)", text)
    text = ("".join(negative.groups("")) if negative else text.removeprefix("+")).strip()
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if (match := pattern.fullmatch(text)) and (match[1] or match[2]):
            whole, fraction, exponent = match.groups("")
            value = float(re.sub(r"\D", "", whole) + f".{fraction}{exponent}")
            readings[mark] = -value if negative else value
    return readings


def _entries(cell: str, field: Field, index: int, describe: Callable[[int], str]) -> list[str]:
    """Those of a list as Python, NumPy or JSON prints it."""
    entries = re.findall(r"[^\s,\[\]()]+", cell)
    # Lists of other lengths with as many entries in all have another number of brackets.
    shape = field.cell_shape
    shapes = shape, tuple(n for n in shape if n != 1)
    nestings = {sum(math.prod(x[:axis]) for axis in range(len(x))) for x in shapes}
    brackets = cell.count("[") + cell.count("(")
    is_clear = brackets in {1, *nestings} if brackets else "," not in cell.replace(", ", " ")
    if len(entries) != math.prod(shape) or not is_clear:
        raise ValueError(
            f"{describe(index)}, and must be a list in brackets of the shape {list(shape)}. "
            "Or give each entry a column, numbered from 0."
        )
    return entries
