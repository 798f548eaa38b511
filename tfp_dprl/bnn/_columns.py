"""The numbers that a network sees for each column of a table.

A reader turns the column into float64, and TensorFlow expands that, so that a fit and its export
share the code. NaN in the result marks a value unlike any that was fitted.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from tfp_dprl._tables import CYCLES, Category, Date, Empty, Reader


@dataclasses.dataclass(frozen=True)
class Column:
    """A category becomes a flag for each level. Anything else is itself, and a date's phases.

    Attributes:
      fill: What stands for a gap, if any were fitted. A flag then marks them.
    """

    reader: Reader
    fill: float | None = None

    @classmethod
    def of(cls, reader: Reader, values: np.ndarray) -> "Column":
        values = values.reshape(len(values), -1)[:, 0]
        if isinstance(reader, Category) or not np.isnan(values).any():
            return cls(reader)
        return cls(reader, float(np.nanmedian(values)))

    @property
    def flags(self) -> list[bool]:
        """For each of the numbers that it becomes, whether that is only ever 0 or 1."""
        if isinstance(self.reader, Category):
            return [True] * len(self.reader.levels)
        if isinstance(self.reader, Empty):
            return [True]
        num_cycles = len(self.reader.cycles) if isinstance(self.reader, Date) else 0
        return [False] + [True] * (self.fill is not None) + [False] * (2 * num_cycles)

    def expand(self, values: tf.Tensor) -> tf.Tensor:
        """`[rows, flags]`, from what the reader gave."""
        if isinstance(self.reader, Empty):
            return tf.zeros_like(values)[:, None]
        values = values if isinstance(self.reader, Date) else values[:, None]
        is_missing = tf.math.is_nan(values)
        if isinstance(self.reader, Category):
            matches = values == np.arange(len(self.reader.levels), dtype=float)
            return tf.where(is_missing, values, tf.cast(matches, tf.float64))
        parts = []
        if self.fill is not None:
            values = tf.where(is_missing, tf.constant(self.fill, tf.float64), values)
            parts.append(tf.cast(is_missing[:, :1], tf.float64))
        if isinstance(self.reader, Date):
            angles = values[:, 1:] * np.array([2 * np.pi / CYCLES[c] for c in self.reader.cycles])
            parts += [tf.sin(angles), tf.cos(angles)]
        return tf.concat([values[:, :1], *parts], 1)
