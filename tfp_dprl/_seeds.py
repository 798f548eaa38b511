"""Stateless seeds: the same integer gives the same stream, whatever ran before."""

import numbers
import secrets
from typing import Any, TypeAlias

import tensorflow as tf

Seed: TypeAlias = int | tuple[int, int] | tf.Tensor


def as_pair(seed: Seed | None) -> tf.Tensor:
    """Turns an integer, a TFP seed pair or None (fresh entropy) into an int32 pair."""
    if seed is None:
        seed = secrets.randbits(64)
    if isinstance(seed, numbers.Integral):
        halves = divmod(int(seed) % 2**64, 2**32)
        return tf.constant([(half + 2**31) % 2**32 - 2**31 for half in halves], tf.int32)
    pair = tf.convert_to_tensor(seed)
    if not pair.dtype.is_integer or not pair.shape.is_compatible_with([2]):
        raise ValueError(f"seed must be an integer or a pair of integers, got {seed!r}.")
    return tf.cast(pair, tf.int32)


def split(seed: tf.Tensor, count: int = 2) -> list[tf.Tensor]:
    """Derives `count` independent seed pairs from one."""
    return tf.unstack(tf.random.experimental.stateless_split(seed, count, alg="philox"))


def fold_in(seed: tf.Tensor, number: tf.Tensor | int) -> tf.Tensor:
    """The `number`th of the seed pairs that one pair gives."""
    return tf.random.experimental.stateless_fold_in(seed, tf.cast(number, tf.int32), alg="philox")


def by_row(seeds: tf.Tensor, purpose: int) -> tf.Tensor:
    """`[batch, 2]` seeds for `uniform`, from an integer for each row."""
    return tf.stack([seeds, tf.fill(tf.shape(seeds), purpose)], 1)


def uniform(shape: Any, seed: tf.Tensor) -> tf.Tensor:
    """Floats in [0, 1). With seeds `by_row`, each row's depend on its own seed alone."""
    if tf.convert_to_tensor(seed).shape.rank == 1:
        return tf.random.stateless_uniform(shape, seed)
    size = tf.reduce_prod(tf.convert_to_tensor(shape)[1:])
    places = tf.tile(tf.range(size), tf.shape(seed)[:1])
    hashes = tf.fingerprint(tf.concat([tf.repeat(seed, size, 0), places[:, None]], 1))
    return tf.reshape(tf.cast(tf.bitcast(hashes, tf.int64) % 2**24, tf.float32) / 2**24, shape)


def stratified(shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    """Float64s in [0, 1): along the last axis, one from each of as many equal parts."""
    jitter = tf.random.stateless_uniform(shape, seed, dtype=tf.float64)
    size = tf.cast(shape[-1], tf.float64)
    return tf.minimum((tf.range(size) + jitter) / size, 1 - 2.0**-32)


def variable(seed: tf.Tensor) -> tf.Variable:
    """To be read with `as_pair`. An int32 variable would be out of XLA's reach on a GPU."""
    return tf.Variable(tf.cast(seed, tf.int64), trainable=False)


class Stream(tf.Module):
    """An endless supply of seed pairs whose position is a variable, so it is checkpointed."""

    def __init__(self, seed: Seed | None) -> None:
        super().__init__()
        self.state = variable(split(as_pair(seed))[0])

    def __call__(self) -> tf.Tensor:
        following, seed = split(as_pair(self.state))
        self.state.assign(tf.cast(following, tf.int64))
        return seed
