"""A fit as a SavedModel that takes raw inputs."""

import os
from collections.abc import Callable

import tensorflow as tf

from tfp_dprl import _signatures, _tables
from tfp_dprl.bnn import _scales
from tfp_dprl.bnn._graph_strings import GraphStrings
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
        readers = {name: column.reader for name, column in zip(names, x.columns, strict=True)}

        def of_columns(table: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            arrays = [
                reader.parse(tf.strings.strip(table[name]), GraphStrings(name))
                if table[name].dtype == tf.string
                else table[name]
                for name, reader in readers.items()
            ]
            return summarise(x.of_columns(arrays))

        keys = dict(zip(names, _signatures.input_names(names), strict=True))
        specs = {
            name: tf.TensorSpec([None], tf.float64 if own.takes_numbers else tf.string, keys[name])
            for name, own in readers.items()
        }
        with_text = specs | {
            name: tf.TensorSpec([None], tf.string, keys[name])
            for name, reader in readers.items()
            if isinstance(reader, _tables.Duration)
        }
        # TensorFlow has no dtype for durations, so they may come as seconds or as their text.
        only = [specs] if with_text == specs else None
        module.predict_columns = tf.function(of_columns, only, autograph=False)
        module.predict_columns.get_concrete_function(with_text)
        signature = module.predict_columns.get_concrete_function(specs)
        signatures["columns"] = signatures["serving_default"] = signature
    if x.is_numeric:
        dtype = tf.float64 if _scales.needs_double(x.center, x.scale) else tf.float32
        spec, standardise = tf.TensorSpec([None, *x.raw_shape], dtype, "x"), x
        module.predict = tf.function(lambda x: summarise(standardise(x)), [spec], autograph=False)
        signatures["serving_default"] = module.predict
    tf.saved_model.save(module, os.fspath(path), signatures=signatures)
