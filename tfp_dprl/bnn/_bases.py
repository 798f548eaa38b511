"""Base measures over examples: the default, and the forms in which a user may state one."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl import _seeds, _tables
from tfp_dprl._checks import check_lengths
from tfp_dprl.bnn._model import Model

# From a count and a seed to so many x and y, as a user would write them.
Draw: TypeAlias = Callable[[int, tf.Tensor], tuple[Any, Any]]

_WIDTH = 2.0


def reader(base: Any, x: Any, y_name: Any) -> Draw:
    """Columns that `base` leaves out are drawn from the rows of `x`."""
    parts = base.dtype if isinstance(base, tfd.Distribution) else base
    if isinstance(base, pd.DataFrame):
        names = list(base.columns)
    elif isinstance(parts, Mapping) or hasattr(parts, "_fields"):
        names = list(getattr(parts, "_fields", parts))
    else:
        names = ["x", "y"] if isinstance(parts, list | tuple) and len(parts) == 2 else []
    columns = list(x.columns) if isinstance(x, pd.DataFrame) else []
    y_key = y_name if y_name in names and y_name not in columns else "y"
    others = [name for name in names if name != y_key]
    is_whole = others == ["x"] and ("x" not in columns or type(parts) in (list, tuple))
    if y_key not in names or not (is_whole or set(others) <= set(columns)):
        raise ValueError(
            "base_distribution must be a joint TFP distribution over (x, y), a pair (x, y) of "
            f"examples, or have parts named {y_name or 'y'!r} and either 'x' or some of x's "
            f"columns {columns!r:.200}. It has {names or base!r:.200}."
        )

    def draw(count: int, seed: tf.Tensor) -> tuple[Any, Any]:
        own_seed, row_seed = _seeds.split(seed)
        drawn = _parts(base, names, count, own_seed)
        if is_whole:
            return drawn["x"], drawn[y_key]
        table = _tables.take(x, _rows(len(x), count, row_seed)).copy()
        for name in others:
            table[name] = getattr(drawn[name], "array", drawn[name])
        return table, drawn[y_key]

    return draw


def _parts(base: Any, names: list[Any], count: int, seed: tf.Tensor) -> dict[Any, Any]:
    if isinstance(base, tfd.Distribution):
        drawn = tf.nest.map_structure(np.asarray, base.sample(count, seed=seed))
        return dict(drawn if isinstance(drawn, Mapping) else zip(names, drawn, strict=True))
    if isinstance(base, Mapping):
        pairs = zip(base.items(), _seeds.split(seed, len(base)), strict=True)
        return {name: _independent(part, count, own) for (name, part), own in pairs}
    tables = [base[name] for name in names] if isinstance(base, pd.DataFrame) else base
    if any(isinstance(table, tfd.Distribution) for table in tables):
        return _parts(dict(zip(names, tables, strict=True)), names, count, seed)
    check_lengths(tables[0], tables[-1])
    rows = _rows(len(tables[0]), count, seed)
    return {name: _tables.take(table, rows) for name, table in zip(names, tables, strict=True)}


def _independent(part: Any, count: int, seed: tf.Tensor) -> Any:
    """Draws of a distribution, or from among a list of values."""
    if isinstance(part, tfd.Distribution):
        return part.sample(count, seed=seed).numpy()
    values = part if np.ndim(part) else [part]
    return _tables.take(values, _rows(len(values), count, seed))


def _rows(size: int, count: int, seed: tf.Tensor) -> np.ndarray:
    if not size:
        raise ValueError("base_distribution has no examples. Leave it out for the default.")
    return tf.random.stateless_uniform([count], seed, 0, size, tf.int32).numpy()


class Examples(tfd.Distribution):
    """A base measure in a model's units: the user's, converted, or the default."""

    def __init__(self, model: Model, data: tuple[tf.Tensor, tf.Tensor], draw: Draw | None) -> None:
        self._model, self._data, self._draw = model, data, draw
        super().__init__(
            dtype=(tf.float32, tf.float32),
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={},
            name="examples",
        )

    def _batch_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape(self) -> tuple[tf.TensorShape, tf.TensorShape]:
        model = self._model
        return tf.TensorShape(model.x.shape), tf.TensorShape([model.y.size])

    def _sample_n(self, n: int, seed: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        model, n = self._model, int(n)
        if self._draw is not None:
            return self._converted(*self._draw(n, seed))
        x_seed, y_seed = _seeds.split(seed)
        x = tf.random.stateless_normal([n, *model.x.shape], x_seed, stddev=_WIDTH)
        if model.y.has_link:
            rows = _rows(len(self._data[0]), n, y_seed)
            fitted_x, y = (tf.gather(part, rows) for part in self._data)
            return tf.where(model.x.is_offset, fitted_x, x), y
        y = tf.random.stateless_normal([n, model.y.size], y_seed)
        y = y if model.is_regression else tf.one_hot(tf.argmax(y, -1), y.shape[1])
        return x * ~model.x.is_offset, y

    def _converted(self, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
        y_map = self._model.y
        try:
            if y_map.classes is not None and np.asarray(y).dtype.kind in "biuf":
                matches = _tables.as_numbers(y, "y") == y_map.outcomes
                if not matches.any(-1).all():
                    raise ValueError(f"y must be one of {y_map.outcomes}.")
                y = np.array(y_map.classes)[matches.argmax(-1)]
            if np.isnan(self._model.x(x)).any():
                raise ValueError(
                    "x has a level or a gap that the data lack, so no network sees it."
                )
            return self._model.pair(x, y)
        except ValueError as error:
            raise ValueError(f"base_distribution's samples are unlike the data: {error}") from None
