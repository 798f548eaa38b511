"""The map between a user's data and the standardised units that networks work in."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_dprl import _tables

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoding:
    """Fixed by the training data. Every field is plain JSON, so that it can be saved.

    Attributes:
      input_shape: Of one row of x.
      columns: The names of x's columns, if it was a DataFrame.
      x_center, x_scale: One number for each position on x's last axis.
      y_center, y_scale: One number for each output.
      classes: The sorted labels, or None for regression.
    """

    input_shape: list[int]
    columns: list[str] | None
    x_center: list[float]
    x_scale: list[float]
    y_center: list[float]
    y_scale: list[float]
    classes: list[Any] | None

    @classmethod
    def of(cls, x: Any, y: Any, task: str | None) -> "Encoding":
        if task not in (None, "regression", "classification"):
            raise ValueError(f'task must be "regression" or "classification", got {task!r}.')
        inputs = _tables.as_numbers(x, "x")
        classes = None
        if task == "classification" or (task is None and _tables.holds_labels(y)):
            classes = sorted(set(_tables.as_labels(y).tolist()))
            if len(classes) > MAX_CLASSES:
                raise ValueError(
                    f"y has {len(classes):,} distinct labels and the limit is {MAX_CLASSES:,}. "
                    'For measurements use task="regression".'
                )
            y_center, y_scale = [0.0] * len(classes), [1.0] * len(classes)
        else:
            y_center, y_scale = _center_and_scale(_tables.as_numbers(y, "y"))
        x_center, x_scale = _center_and_scale(inputs)
        return cls(
            input_shape=list(inputs.shape[1:]),
            columns=_tables.column_names(x),
            x_center=x_center,
            x_scale=x_scale,
            y_center=y_center,
            y_scale=y_scale,
            classes=classes,
        )

    @property
    def num_outputs(self) -> int:
        return len(self.y_center)

    @property
    def outcomes(self) -> np.ndarray:
        """The number that stands for each class: its label if float32 holds it, or its index."""
        assert self.classes is not None
        labels = np.array(self.classes)
        if labels.dtype.kind in "biuf" and np.array_equal(labels, labels.astype(np.float32)):
            return labels.astype(np.float32)
        return np.arange(len(labels), dtype=np.float32)

    def pair(self, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
        inputs, targets = self.inputs(x), self.targets(y)
        if len(inputs) != len(targets):
            raise ValueError(
                f"x has {len(inputs)} rows and y has {len(targets)}: their lengths must match."
            )
        return inputs, targets

    def inputs(self, x: Any) -> tf.Tensor:
        """Standardised, `[rows, *input_shape]`. A DataFrame's columns are matched by name."""
        names = _tables.column_names(x)
        if names and self.columns and names != self.columns:
            if unmatched := [name for name in self.columns if names.count(name) != 1]:
                raise ValueError(f"x must have each fitted column once, but lacks {unmatched}.")
            x = x.iloc[:, [names.index(name) for name in self.columns]]
        if tf.is_tensor(x) and not tf.executing_eagerly():
            values = tf.cast(x[:, None] if x.shape.rank == 1 else x, tf.float64)
        else:
            values = _tables.as_numbers(x, "x")
        if not tf.TensorShape(self.input_shape).is_compatible_with(values.shape[1:]):
            raise ValueError(
                f"x must have shape [rows, {str(self.input_shape)[1:]} as it had when fitted; "
                f"got {list(np.shape(x))}."
            )
        return tf.cast((values - np.array(self.x_center)) / np.array(self.x_scale), tf.float32)

    def targets(self, y: Any) -> tf.Tensor:
        """`[rows, num_outputs]`: standardised values, or one-hot classes."""
        if self.classes is None:
            values = _tables.as_numbers(y, "y")
            if values.shape[1:] != (self.num_outputs,):
                raise ValueError(
                    f"y must have shape [rows, {self.num_outputs}], got {list(np.shape(y))}."
                )
            return tf.constant((values - self.y_center) / self.y_scale, tf.float32)
        labels = _tables.as_labels(y)
        indices = pd.Index(self.classes).get_indexer(labels)
        if (indices < 0).any():
            raise ValueError(
                f"y has the label {labels.tolist()[indices.argmin()]!r}, which is not among the "
                f"fitted classes {self.classes!r:.200}."
            )
        return tf.one_hot(indices, self.num_outputs)

    def noise(self, noise: Any) -> tf.Tensor:
        """A noise level given in y's units, standardised: `[num_outputs]`."""
        if self.classes is not None:
            raise ValueError("noise applies to regression only: leave it out for classification.")
        values = np.asarray(noise)
        if (
            values.dtype.kind not in "iuf"
            or values.shape not in ((), (self.num_outputs,))
            or not np.all((values > 0) & np.isfinite(values))
        ):
            raise ValueError(
                f"noise must be a standard deviation above 0, or one for each output; got {noise}."
            )
        return tf.constant(values / np.array(self.y_scale), tf.float32)


def _center_and_scale(values: np.ndarray) -> tuple[list[float], list[float]]:
    columns = values.reshape(-1, values.shape[-1])
    center, spread = columns.mean(0), columns.std(0)
    # A column that is constant up to rounding has only its size to offer as a scale.
    is_constant = spread <= 1e-12 * abs(center)
    fallback = np.where(center == 0, 1, abs(center))
    return center.tolist(), np.where(is_constant, fallback, spread).tolist()
