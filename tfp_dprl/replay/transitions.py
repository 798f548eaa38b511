"""Transitions, and the forms that their observations take."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay.images import Image

ONE_INTEGER = tf.TensorSpec([], tf.int32)
_SMALLEST_ONE_HOT = 16  # Below it positions save nothing, and would be a second graph to build.


class Transition(NamedTuple):
    """A batch of transitions. The target of one is `reward + gamma * discount * V(next)`.

    Attributes:
      observation: `[batch, ...]`, nested like the observation spec.
      action: `[batch]` if it is one integer, and otherwise flat, `[batch, entries]`. Integers are
        counted from 0, whatever the action spec's minimum.
      reward: `[batch]`.
      discount: `[batch]`: 0 where the episode terminated, otherwise usually 1.
      next_observation: Like `observation`.
    """

    observation: Any
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Any


class Remembered(NamedTuple):
    """Observations, with what an agent that has `memory` kept of the steps before each.

    Attributes:
      history: `[batch, size]`; see `values.traces`.
      carried: A column of the episode's steps so far, and then any recurrent torso's state.
    """

    observation: Any
    history: tf.Tensor
    carried: tf.Tensor


def present(observation: Any) -> Any:
    """Observations, or their spec, without what is remembered."""
    return observation.observation if isinstance(observation, Remembered) else observation


def take(nest: Any, indices: tf.Tensor) -> Any:
    """Gathers along the first axis of every tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, indices), nest)


def select(condition: tf.Tensor, chosen: Any, other: Any) -> Any:
    """Row by row, `chosen` where `condition` holds and otherwise `other`."""
    return tf.nest.map_structure(
        lambda x, y: tf.where(condition[(..., *[None] * (x.shape.rank - 1))], x, y), chosen, other
    )


def leaf_names(spec: Any, root: str = "observation") -> list[str]:
    """Each leaf of a nest, named by its path."""
    paths = tf.__internal__.nest.yield_flat_paths(spec)
    return ["_".join(map(str, (root, *where))) for where in paths]


def batch_size(nest: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(nest)[0])[0]


def flat_rows(leaf: tf.Tensor) -> tf.Tensor:
    """`[batch, ...]` as `[batch, size]`."""
    return tf.reshape(leaf, [-1, leaf.shape[1:].num_elements()])


def may_be_one_hot(spec: Any) -> bool:
    """Whether observations of this spec are worth checking for being one-hot."""
    spec = present(spec)
    is_plain = not tf.nest.is_nested(spec) and Image.of(spec) is None
    return is_plain and spec.shape.num_elements() >= _SMALLEST_ONE_HOT


def one_hot_position(observation: Any) -> tf.Tensor:
    """Where each observation has its single 1, or -1 if it is not one-hot."""
    if isinstance(observation := present(observation), OneHot):
        return observation.position
    if tf.nest.is_nested(observation):
        return tf.fill([batch_size(observation)], -1)
    rows = flat_rows(tf.cast(observation, tf.float32))
    is_one_hot = (tf.math.count_nonzero(rows, 1) == 1) & (tf.reduce_max(rows, 1) == 1)
    return tf.where(is_one_hot, tf.argmax(rows, 1, tf.int32), -1)


def dense(observation: Any, spec: Any) -> Any:
    """Writes out observations that are given by position; others pass through."""
    if isinstance(observation, Remembered):
        return observation._replace(observation=dense(observation.observation, present(spec)))
    if not isinstance(observation, OneHot):
        return observation
    rows = tf.one_hot(observation.position, spec.shape.num_elements())
    shape = tf.concat(
        [tf.shape(observation.position), tf.constant(spec.shape.as_list(), tf.int32)], 0
    )
    return tf.cast(tf.reshape(rows, shape), spec.dtype)


def written_out(batch: Transition, spec: Any) -> Transition:
    return batch._replace(
        observation=dense(batch.observation, spec),
        next_observation=dense(batch.next_observation, spec),
    )


def fingerprint(nest: Any) -> tf.Tensor:
    """A 64-bit hash of each row of a batch."""
    hashes = [tf.fingerprint(flat_rows(leaf)) for leaf in tf.nest.flatten(nest)]
    combined = hashes[0] if len(hashes) == 1 else tf.fingerprint(tf.concat(hashes, 1))
    return tf.bitcast(combined, tf.int64)


def distinct(nest: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """One row for each distinct one of a batch, and for every row, which of those it equals."""
    keys, kind = tf.unique(fingerprint(nest))
    return tf.math.unsorted_segment_max(tf.range(tf.size(kind)), kind, tf.size(keys)), kind
