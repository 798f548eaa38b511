"""The map from a user's x to the standardised numbers that networks see."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from tfp_dprl import _tables
from tfp_dprl._checks import MAX_VALUES
from tfp_dprl.bnn import _old_formats, _scales
from tfp_dprl.bnn._columns import Column


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """Fixed by the training data.

    Attributes:
      shape: Of one row, as networks see it.
      names: Of x's columns, if it was a DataFrame.
      columns: What each holds. None if rows have more than one axis, and so hold only numbers.
      center, scale: One number for each position on the last axis.
      tamed: The positions with heavy tails, which then go through asinh.
      tamed_center, tamed_scale: For what that gives.
      offset: The position of what is added to the first outputs, and hidden from the network.
      is_exposure: Whether that is the logarithm of its column.
    """

    shape: list[int]
    names: list[str] | None
    columns: list[Column] | None
    center: list[float]
    scale: list[float]
    tamed: list[bool]
    tamed_center: list[float] | float = 0.0
    tamed_scale: list[float] | float = 1.0
    offset: int | None = None
    is_exposure: bool = False

    @classmethod
    def of(cls, x: Any, *, may_tame: bool) -> "Inputs":
        table, columns = _tables.as_frame(x), None
        if table is None:
            values = _tables.as_numbers(x, "x")
            flags = [False] * values.shape[-1]
        else:
            readers = [_tables.recognise(column) for _, column in table.items()]
            arrays = _read([Column(reader) for reader in readers], table)
            columns = list(map(Column.of, readers, arrays))
            flags = [flag for column in columns for flag in column.flags]
            values = _expanded(columns, arrays).numpy()
        found = [
            (0.0, 1.0, False) if is_flag else _scales.of_column(part.ravel(), may_tame=may_tame)
            for is_flag, part in zip(flags, np.moveaxis(values, -1, 0), strict=True)
        ]
        center, scale, tamed = map(list, zip(*found, strict=True))
        softened = np.arcsinh((values - center) / scale).reshape(-1, len(center))
        return cls(
            shape=list(values.shape[1:]),
            names=_tables.column_names(x),
            columns=columns,
            center=center,
            scale=scale,
            tamed=tamed,
            tamed_center=softened.mean(0).tolist(),
            tamed_scale=np.where(tamed, softened.std(0), 1).tolist(),
        )

    def with_offset(self, x: Any, column: Any, *, is_exposure: bool) -> "Inputs":
        """`column` is a name or a position in x. Its offsets keep their units, less their mean."""
        what, places = "exposure" if is_exposure else "offset", range(len(self.columns or ()))
        if self.names and isinstance(column, str) and column in self.names:
            column = self.names.index(column)
        if not isinstance(column, int | np.integer) or column not in places:
            raise ValueError(
                f"{what} must be the name or the position of one of x's columns, so that new rows "
                f"bring their own; got {column!r:.60}. Add it to x if it is not there."
            )
        assert self.columns is not None
        own = self.columns[column]
        if not own.reader.takes_numbers or own.flags != [False]:
            raise ValueError(f"The {what} must be numbers, with no gaps.")
        place = sum(len(earlier.flags) for earlier in self.columns[:column])
        raw = dataclasses.replace(self, offset=place, is_exposure=is_exposure).offset_in(0.0, 1.0)
        return raw.offset_in(float(np.mean(raw(x)[:, place])), 1.0)

    def offset_in(self, center: float | None, scale: float) -> "Inputs":
        """With the offset in these units. None keeps its centre."""
        assert self.offset is not None
        centers, scales, tamed = list(self.center), list(self.scale), list(self.tamed)
        centers[self.offset] = centers[self.offset] if center is None else center
        scales[self.offset], tamed[self.offset] = scale, False
        return dataclasses.replace(self, center=centers, scale=scales, tamed=tamed)

    @property
    def is_offset(self) -> np.ndarray:
        """For each position on the last axis."""
        return np.arange(self.shape[-1]) == self.offset

    @classmethod
    def restore(cls, fields: dict[str, Any]) -> "Inputs":
        columns = [
            Column(_old_formats.restore_reader(column["reader"]), column["fill"])
            for column in fields["columns"] or ()
        ]
        return cls(**fields | {"columns": columns or None})

    def describe(self) -> dict[str, Any]:
        columns = [
            {"reader": _tables.describe(c.reader), "fill": c.fill} for c in self.columns or ()
        ]
        return vars(self) | {"columns": columns or None}

    @property
    def flags(self) -> list[bool]:
        return [flag for column in self.columns or () for flag in column.flags]

    @property
    def raw_shape(self) -> list[int]:
        return self.shape if self.columns is None else [len(self.columns)]

    @property
    def is_numeric(self) -> bool:
        return all(column.reader.takes_numbers for column in self.columns or ())

    def __call__(self, x: Any) -> tf.Tensor:
        """`[rows, *shape]` in float64, with NaN for what is unlike anything that was fitted."""
        table = None
        if tf.is_tensor(x) and not tf.executing_eagerly():
            if not self.is_numeric:
                raise ValueError("This fit has text or dates: in a graph, call its export.")
            values = tf.cast(x[:, None] if x.shape.rank == 1 else x, tf.float64)
        else:
            table = _tables.as_frame(_tables.select(x, self.names)) if self.columns else None
            values = _tables.as_numbers(x, "x") if table is None else table
        if not tf.TensorShape(self.raw_shape).is_compatible_with(values.shape[1:]):
            raise ValueError(
                f"x must have shape [rows, {str(self.raw_shape)[1:]} as it had when fitted; "
                f"got {list(np.shape(x))}."
            )
        if self.columns is None:
            return self._standardised(values)
        return self.of_columns(
            tf.unstack(values, axis=1) if table is None else _read(self.columns, table)
        )

    def of_columns(self, arrays: list[Any]) -> tf.Tensor:
        """The same, from what each column's reader gives."""
        assert self.columns is not None
        return self._standardised(_expanded(self.columns, arrays))

    def stand_ins(self, members: int) -> np.ndarray:
        """`[members, size]`: each member's own guess at an unknown value, so that they disagree.

        A new level is as likely to resemble one fitted level as another.
        """
        rng, parts = np.random.default_rng(0), []
        for column in self.columns or ():
            shares = (rng.permutation(members) + 0.5) / members
            if isinstance(column.reader, _tables.Category):
                size = len(column.reader.levels)
                picks = (shares * (size + column.reader.num_rare)).astype(int)
                parts.append(picks[:, None] == np.arange(size))
            else:
                parts.append(special.ndtri(shares)[:, None] * ~np.array(column.flags))
        return np.where(self.is_offset, np.nan, np.concatenate(parts, 1, dtype=float))

    def _standardised(self, values: Any) -> tf.Tensor:
        values = tf.convert_to_tensor(values)
        if self.is_exposure:
            values = tf.where(self.is_offset, tf.math.log(values), values)
        if self.offset is not None and tf.executing_eagerly():
            is_known = np.isfinite(values[:, self.offset])
            if not is_known.all():
                what = "an exposure above 0" if self.is_exposure else "an offset"
                raise ValueError(f"Each row needs {what}, and row {is_known.argmin()} has none.")
        scores = (values - np.array(self.center)) / np.array(self.scale)
        if not any(self.tamed):
            return scores
        softened = (tf.asinh(scores) - np.array(self.tamed_center)) / np.array(self.tamed_scale)
        return tf.where(self.tamed, softened, scores)


def _read(columns: list[Column], table: pd.DataFrame) -> list[np.ndarray]:
    width = sum(len(column.flags) for column in columns)
    if len(table) * width > MAX_VALUES:
        raise ValueError(
            f"x has {len(table):,} rows, and its columns become {width:,} numbers each: over the "
            f"limit of {MAX_VALUES:,}. Use fewer rows at a time, or drop text with many levels."
        )
    return [
        own.reader.read(column) for own, (_, column) in zip(columns, table.items(), strict=True)
    ]


def _expanded(columns: list[Column], arrays: list[Any]) -> tf.Tensor:
    pairs = zip(columns, arrays, strict=True)
    return tf.concat([column.expand(tf.convert_to_tensor(array)) for column, array in pairs], 1)
