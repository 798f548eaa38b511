"""Standard normals from an integer hash, cheap enough to fuse into an element-wise update."""

import statistics

import numpy as np
import tensorflow as tf


def _fit_quantile(degree: int = 12) -> list[float]:
    """Fits `sqrt(2) erfinv(u) / u`, to 1e-5, as a polynomial in `sqrt(-log(1 - u**2)) / 2 - 1`.

    Under XLA this takes half the time of `tf.math.erfinv`.
    """
    nodes = np.polynomial.chebyshev.chebpts1(64)
    uniforms = np.sqrt(-np.expm1(-((2 * nodes + 2) ** 2)))
    quantiles = np.array([statistics.NormalDist().inv_cdf((1 + u) / 2) for u in uniforms])
    return np.polyfit(nodes, quantiles / uniforms, degree).tolist()


_QUANTILE_COEFFICIENTS = _fit_quantile()


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """A bijection of uint32 in which each input bit affects every output bit (MurmurHash3's)."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = _fold(bits, shift) * tf.constant(multiplier, tf.uint32)
    return _fold(bits, 16)


def _fold(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32)))


def normal_from_bits(bits: tf.Tensor) -> tf.Tensor:
    """Maps uint32 to float32 normal quantiles: 2**23 levels, symmetric, within +-5.3."""
    level = tf.cast(tf.bitwise.right_shift(bits, tf.constant(9, tf.uint32)), tf.int32)
    uniform = (tf.cast(level, tf.float32) + 0.5) * 2.0**-22 - 1.0
    radius = tf.sqrt(-tf.math.log((1 - uniform) * (1 + uniform)))
    return uniform * tf.math.polyval(_QUANTILE_COEFFICIENTS, 0.5 * radius - 1)


def normal_like(tensor: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Independent standard normals with the shape and dtype of `tensor`. Meant for XLA."""
    words = tf.bitcast(seed, tf.uint32)
    # Both keys depend on both words, so seeds such as (0, 1) and (0, 2) give unrelated streams.
    inner_key = _mix(words[0] + _mix(words[1] + tf.constant(0x9E3779B9, tf.uint32)))
    outer_key = _mix(words[1] + inner_key)
    counter = tf.cast(tf.range(tf.size(tensor)), tf.uint32)
    # With one keyed round, two streams would be shifted copies of each other.
    bits = _mix(tf.bitwise.bitwise_xor(_mix(counter + inner_key), outer_key))
    return tf.cast(tf.reshape(normal_from_bits(bits), tf.shape(tensor)), tensor.dtype)
