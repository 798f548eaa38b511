"""A log that comes without specs: checking it, and placing its observations as points."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfp_dprl.replay import logs
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.draws import embedded
from tfp_dprl.values.inputs import InputScale, vector_size

_BLOCK_ENTRIES, _MOST_BLOCK_ROWS = 2**22, 8192


def checked(log: Any, starts: Any) -> tuple[tr.Transition, Any, Any]:
    """Both as NumPy arrays, and a spec that holds all their observations."""
    logs.check_type(log)
    batches = [_arrays(x) for x in (log.observation, log.next_observation, starts)]
    log = log._replace(
        observation=batches[0], next_observation=batches[1], action=np.asarray(log.action)
    )
    spec, action_spec = tf.nest.map_structure(_spec_of, (log.observation, log.action))
    log = logs.checked(log, spec, action_spec)
    # What follows a termination counts for nothing, and a policy may refuse to look at it.
    sides = tf.nest.map_structure(tf.constant, (log.next_observation, log.observation))
    following = tr.select(tf.constant(log.discount > 0), *sides)
    log = log._replace(next_observation=tf.nest.map_structure(np.asarray, following))
    count = len(np.atleast_1d(tf.nest.flatten(batches[2])[0]))
    if not count:
        raise ValueError("starts is empty. Give the first observation of some episodes.")
    try:
        starts = logs.field("observation", batches[2], spec, count)
    except ValueError as error:
        raise ValueError(
            f"starts must be a batch of observations like the log's. {error}"
        ) from None

    def bounded(leaf: tf.TensorSpec, *values: np.ndarray) -> Any:
        low, high = min(x.min() for x in values), max(x.max() for x in values)
        is_whole = leaf.dtype.is_integer
        return BoundedTensorSpec(leaf.shape, leaf.dtype, low, high) if is_whole else leaf

    seen = log.observation, log.next_observation, starts
    return log, starts, tf.nest.map_structure(bounded, spec, *seen)


def _arrays(batch: Any) -> Any:
    """A list is a batch. Dicts and tuples are nests."""
    if isinstance(batch, dict):
        return {key: _arrays(value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(map(_arrays, batch))
    return np.asarray(batch)


def _spec_of(values: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(
        values.shape[1:], values.dtype if values.dtype.kind in "biu" else "float32"
    )


def by_blocks(function: Callable[[Any], Any], batch: Any, size: int) -> np.ndarray:
    starts = range(0, len(tf.nest.flatten(batch)[0]), size)
    blocks = (tf.nest.map_structure(lambda x, i=i: x[i : i + size], batch) for i in starts)
    return np.concatenate([function(block) for block in blocks])


class Points:
    """Scales a nest's entries as an agent does, from a sample of rows and the next."""

    def __init__(self, spec: Any, rows: Any, following: Any) -> None:
        self._scale = InputScale(spec, coarse=True)
        self.block = int(np.clip(_BLOCK_ENTRIES // vector_size(spec), 64, _MOST_BLOCK_ROWS))
        step = -(-len(tf.nest.flatten(rows)[0]) // self.block)
        self._scale.fit(*tf.nest.map_structure(lambda x: tf.constant(x[::step]), (rows, following)))

    def __call__(self, batch: Any) -> np.ndarray:
        def place(block: Any) -> tf.Tensor:
            return embedded(self._scale, self._scale(tf.nest.map_structure(tf.constant, block)))

        return by_blocks(place, batch, self.block)
