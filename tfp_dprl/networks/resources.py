"""The lookup tables and files that a user's network needs beside its variables."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

_Resource = tf.saved_model.experimental.TrackableResource


class Holder(tf.__internal__.tracking.Trackable):
    """Lets a SavedModel find a network's tables and files, and none of its variables."""

    def __init__(self, model: Any) -> None:
        self._found = _under(model, (_Resource, tf.saved_model.Asset))

    def _trackable_children(self, save_type: Any = "checkpoint", **options: Any) -> dict[str, Any]:
        # A checkpoint would store a mutable table's entries, and then demand them on a restore.
        return {
            str(index): found
            for index, found in enumerate(self._found)
            if save_type != "checkpoint" or not isinstance(found, _Resource)
        }


def used_by(functions: Iterable[Any], owner: Any) -> list[Any]:
    """What a SavedModel of these concrete functions must track, beside their variables.

    A table is found from its handle, so it may live anywhere, even in a closure. A file's
    path does not lead back to its `Asset`, so that must be reachable from `owner`.
    """
    handles = (tensor for function in functions for tensor in function.captured_inputs)
    parents = (
        handle._parent_trackable() for handle in handles if hasattr(handle, "_parent_trackable")
    )
    found = [*filter(lambda x: x is not None, parents), *_under(owner, tf.saved_model.Asset)]
    return list({id(x): x for x in found}.values())


@contextlib.contextmanager
def as_constants(resources: Iterable[Any]) -> Iterator[None]:
    """Has tables of numbers look keys up among constants, since TFLite's own tables need text."""
    tables = [
        table
        for table in resources
        if hasattr(table, "export") and tf.string not in (table.key_dtype, table.value_dtype)
    ]
    try:
        for table in tables:
            default = tf.convert_to_tensor(table._default_value)
            vars(table)["lookup"] = functools.partial(_look_up, *table.export(), default)
        yield
    finally:
        for table in tables:
            vars(table).pop("lookup", None)


def _look_up(
    known: tf.Tensor, values: tf.Tensor, default: tf.Tensor, keys: tf.Tensor, name: Any = None
) -> tf.Tensor:
    is_match = tf.cast(tf.equal(keys[..., None], known), tf.int32)
    place = tf.reduce_sum(is_match * tf.range(1, len(known) + 1), -1)
    return tf.gather(tf.concat([default[None], values], 0), place)


def _under(root: Any, kinds: Any) -> list[Any]:
    return [x for x in tf.train.TrackableView(root).descendants() if isinstance(x, kinds)]
