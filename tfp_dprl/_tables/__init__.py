"""Reading users' arrays and tables. Nothing here imports TensorFlow."""

from tfp_dprl._tables.arrays import (
    LARGEST,
    as_array,
    as_frame,
    as_labels,
    as_numbers,
    as_weights,
    column_names,
    select,
    take,
)
from tfp_dprl._tables.categories import Category
from tfp_dprl._tables.cells import Reader, Strings
from tfp_dprl._tables.dates import CYCLES, Date
from tfp_dprl._tables.durations import Duration
from tfp_dprl._tables.kinds import Empty, describe, holds_labels, recognise, restore
from tfp_dprl._tables.quantities import Number

__all__ = [
    "CYCLES",
    "LARGEST",
    "Category",
    "Date",
    "Duration",
    "Empty",
    "Number",
    "Reader",
    "Strings",
    "as_array",
    "as_frame",
    "as_labels",
    "as_numbers",
    "as_weights",
    "column_names",
    "describe",
    "holds_labels",
    "recognise",
    "restore",
    "select",
    "take",
]
