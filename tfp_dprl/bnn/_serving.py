"""A fit as a SavedModel that takes raw inputs."""

import os
from collections.abc import Callable

import tensorflow as tf

from tfp_dprl import _signatures
from tfp_dprl.bnn import _columns, _scales
from tfp_dprl.bnn._inputs import Inputs


def save(
    module: tf.Module,
    x: Inputs,
    summarise: Callable[[tf.Tensor], dict[str, tf.Tensor]],
    path: str | os.PathLike[str],
) -> None:
    """Gives `module` its functions, which end in `summarise(standardised rows)`, and writes it."""
    signatures = {}
    if x.columns and (x.names or not x.is_numeric):
        names = x.names or [str(index) for index in range(len(x.columns))]
        if len(set(names)) < len(names):
            raise ValueError("An export takes columns by name, and two of x's had the same one.")
        columns = dict(zip(names, x.columns, strict=True))

        def of_columns(table: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            arrays = [
                _columns.seconds_of(table[name]) if isinstance(kind, _columns.Date) else table[name]
                for name, kind in columns.items()
            ]
            return summarise(x.of_columns(arrays))

        specs = {
            name: tf.TensorSpec(
                [None], tf.float64 if type(kind) is _columns.Number else tf.string, key
            )
            for (name, kind), key in zip(
                columns.items(), _signatures.input_names(names), strict=True
            )
        }
        module.predict_columns = tf.function(of_columns, [specs], autograph=False)
        signatures["columns"] = signatures["serving_default"] = module.predict_columns
    if x.is_numeric:
        dtype = tf.float64 if _scales.needs_double(x.center, x.scale) else tf.float32
        spec, standardise = tf.TensorSpec([None, *x.raw_shape], dtype, "x"), x
        module.predict = tf.function(lambda x: summarise(standardise(x)), [spec], autograph=False)
        signatures["serving_default"] = module.predict
    tf.saved_model.save(module, os.fspath(path), signatures=signatures)
