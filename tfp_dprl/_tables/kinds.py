"""Which kind of thing a column holds."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_dprl._tables import date_spellings, dates, quantities
from tfp_dprl._tables.arrays import as_array
from tfp_dprl._tables.categories import Category
from tfp_dprl._tables.cells import AS_CATEGORY, FEW, Cells, Reader, Strings
from tfp_dprl._tables.dates import Date
from tfp_dprl._tables.durations import Duration
from tfp_dprl._tables.quantities import Number
from tfp_dprl._tables.zones import Zone

_LONGEST_AMOUNT = 80  # Characters. Prose is not worth trying each reader on.
_MONTH = f"(?:{'|'.join(date_spellings.MONTHS)})"
# Amounts that no reader takes, but which as categories would lose their order in silence.
_UNREAD = "|".join(
    [
        r"(?:\D+ )?\d\d?\.?[- ](?:de )?[^\d ]{3,}[- ](?:de )?(?:19|20)?\d\d(?:\D.*)?",
        r".*\d[-/.]\d\d?[-/. t].*\d:\d\d.*",
        r"\d\d?:\d\d.* \d+[-/.]\d+[-/.]\d+|\d\d?/\d\d?",
        rf"{_MONTH}[-/. ]*\d\d?(?: .*)?|\d\d?[-/. ]*{_MONTH}(?: .*)?",
        r"(?:19|20)\d\d[- ]?[wh]\d\d?(?:-\d)?|(?:q[1-4]|fy)[- ']*\d+",
        r"""\d+ ?(?:ft|'|lbs?|st|°) ?[\d.]+ ?(?:in|"|oz|lbs?|'.*)?""",
    ]
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Empty(Reader):
    """Nothing was learnt from a column with no values, so whatever it holds later is ignored."""

    kind: ClassVar[str] = "empty"
    was_text: bool = False

    @property
    def takes_numbers(self) -> bool:
        return not self.was_text

    def read(self, column: pd.Series) -> np.ndarray:
        return np.zeros(len(column))

    def parse(self, text: Any, strings: Strings) -> Any:
        return strings.where(text == "", 0.0, 0.0)


def recognise(column: pd.Series) -> Reader:
    """What a column holds, by its dtype or else by its values."""
    if column.isna().all():
        return Empty(was_text=not quantities.holds_numbers(column))
    if quantities.holds_numbers(column):
        return Number()
    if (times := dates.as_times(column)) is not None:
        return Date.of_times(times)
    if pd.api.types.is_timedelta64_dtype(column):
        return Duration()
    cells = Cells.of(column)
    lengths = [len(value) for value in cells.text if value]
    if not lengths:
        return Empty(was_text=True)
    if isinstance(column.dtype, pd.CategoricalDtype) or np.median(lengths) > _LONGEST_AMOUNT:
        return Category.of(cells)
    text, strings = cells.filled(), cells.strings
    if not len(text):
        return Category.of(cells)
    if reader := Date.of(cells) or Duration.of(cells):
        return reader
    is_unread = strings.matches(strings.lower(text), _UNREAD)
    if len(text) > FEW and not cells.are_levels and is_unread.mean() > 0.5:
        mend = f"Convert it with pandas.to_datetime or to numbers, or {AS_CATEGORY}"
        strings.refuse(is_unread, text, "dates or amounts in a form that is not read", mend)
    return Number.of(cells) or Category.of(cells)


def describe(reader: Reader) -> dict[str, Any]:
    """What `restore` takes, fit for JSON."""
    return {"kind": reader.kind} | dataclasses.asdict(reader)


def restore(fields: dict[str, Any], *more_kinds: type[Reader]) -> Reader:
    readers: list[type[Reader]] = [Category, Date, Duration, Empty, Number, *more_kinds]
    kinds = {reader.kind: reader for reader in readers}
    own = {name: value for name, value in fields.items() if name != "kind"}
    if own.get("zone"):
        own["zone"] = Zone(**own["zone"])
    return kinds[fields["kind"]](**own)


def holds_labels(table: Any) -> bool:
    """Whether `y` is categories, truth values or text, and not measurements."""
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else [getattr(table, "dtype", None)]
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        return True
    values = as_array(table, "y").ravel()
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind == "string":
        _refuse_amounts(pd.Series(values).dropna().drop_duplicates())
    return kind in ("string", "bytes", "boolean")


def _refuse_amounts(distinct: pd.Series) -> None:
    """A numeric y with one "?" in it, or with commas or units, is read from a file as all text."""
    if len(distinct) <= FEW:
        return
    is_number = pd.to_numeric(distinct, errors="coerce").notna().to_numpy()
    try:
        if isinstance(recognise(distinct), Category) and is_number.mean() <= 0.5:
            return
    except ValueError:
        pass  # They are amounts, and unclear ones.
    raise ValueError(
        f"y is text, such as {distinct.iloc[is_number.argmin()]!r}, but mostly reads as numbers or "
        "times. Convert it with pandas.to_numeric or read_csv's na_values, decimal and thousands, "
        'or pass task="classification" if these are labels.'
    )
