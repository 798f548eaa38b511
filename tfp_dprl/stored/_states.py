"""The states at which a new network is fitted to old values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.learning.distilling import States
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import images
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.stored import _networks
from tfp_dprl.stored._checkpoints import Checkpoint, Saved
from tfp_dprl.stored._data import as_specified
from tfp_dprl.stored._values import OldValues
from tfp_dprl.values.actions import Actions

_MOST_STATES, _MOST_ENTRIES, _BLOCK_ENTRIES = 2**15, 2**26, 2**22


def in_store(store: TransitionStore, actions: Actions) -> States:
    """On both sides of its transitions."""
    by_position = bool(store.observations.is_one_hot) and not actions.has_mask

    def read(ids: tf.Tensor) -> Any:
        batch = store.gather(ids // 2, True) if by_position else store.read(ids // 2)
        return tr.select(ids % 2 == 0, batch.observation, batch.next_observation)

    return _distinct(read, 2 * int(store.size), actions)


def among(observations: Any, actions: Actions) -> States:
    count = int(tr.batch_size(observations))
    return _distinct(lambda ids: tr.take(observations, ids), count, actions)


def buffered(checkpoint: Checkpoint, spec: Any) -> Any:
    """The observations in a `TFUniformReplayBuffer` of trajectories, if one was saved; or None."""
    specs = tf.nest.flatten(spec)
    for saved in checkpoint:
        if "_data_table/_slot2storage_map" in saved and saved["_last_id"] >= 0:
            # The leaves of a trajectory in order, of which the first is the step type.
            table = saved.at("_data_table/_slot2storage_map")
            slots = list(table.children.values())[1 : 1 + len(specs)]
            leaves = [Saved(checkpoint, slot).value() for slot in slots]
            if [leaf.shape[1:] for leaf in leaves] == [tuple(own.shape) for own in specs]:
                is_filled = np.any([x.reshape(len(x), -1).any(1) for x in leaves], 0)
                if is_filled.any():
                    return as_specified([leaf[is_filled] for leaf in leaves], spec)
    return None


def at_random(values: OldValues, actions: Actions) -> States:
    """Within the ranges that the old agent had seen, and more often near the usual values."""
    specs, rng = tf.nest.flatten(actions.input_spec), np.random.default_rng(0)
    count = _most(actions)
    ranges = np.split(np.stack(values.ranges), np.cumsum(values.widths)[:-1], 1)

    def leaf(spec: Any, ends: np.ndarray) -> np.ndarray:
        shape = (count, *spec.shape)
        if _networks.categories(spec):
            return rng.integers(spec.minimum, spec.maximum, shape, endpoint=True)
        low, usual, high = np.nan_to_num(ends, posinf=-1, neginf=1)  # As they were before any data.
        if images.Image.of(spec):  # Its ranges may be those of a smaller copy.
            low, usual, high = low.min(), np.median(usual), high.max()
        size, share = spec.shape.num_elements(), rng.random([count, 1])
        # Real entries often rest at an end of their range, so the ends get a share of their own.
        rows = low + (high - low) * rng.uniform(-0.2, 1.2, [count, size]).clip(0, 1)
        rows = usual + np.minimum(2 * share, 1) * (rows - usual)
        if np.all(high == 1) and np.all(usual == 0):  # They may well be flags, or one-hot.
            rows[::2] = rng.random(rows[::2].shape) < share[::2] ** 2
            rows[::4] = np.arange(len(rows[::4]))[:, None] % size == np.arange(size)
        limits = (0, 1) if spec.dtype.is_bool else (spec.dtype.min, spec.dtype.max)
        rows = (rows if spec.dtype.is_floating else rows.round()).reshape(shape)
        return rows.clip(getattr(spec, "minimum", limits[0]), getattr(spec, "maximum", limits[1]))

    inputs = as_specified(list(map(leaf, specs, ranges)), actions.input_spec)
    allowed = tf.fill([count, actions.count], True) if actions.has_mask else actions.allowed(inputs)
    return States(inputs, allowed)


def _entries(actions: Actions) -> int:
    specs = tf.nest.flatten(actions.input_spec)
    return sum((_networks.categories(s) or 1) * s.shape.num_elements() for s in specs)


def _most(actions: Actions) -> int:
    return min(_MOST_STATES, max(_MOST_ENTRIES // max(_entries(actions), actions.count), 1))


def _distinct(read: Callable[[tf.Tensor], Any], count: int, actions: Actions) -> States:
    """Each once, so that a rare one is fitted as well as a common one; of many, a sample."""
    block = max(_BLOCK_ENTRIES // _entries(actions), 1)
    blocks = (tf.range(start, min(start + block, count)) for start in range(0, count, block))
    keys = np.concatenate([tr.fingerprint(read(ids)) for ids in blocks])
    chosen = np.unique(keys, return_index=True)[1][: _most(actions)]  # In the order of a hash.
    found = read(tf.constant(chosen, tf.int32))
    inputs = found if isinstance(found, OneHot) else actions.network_input(found)
    return States(inputs, actions.allowed(found))
