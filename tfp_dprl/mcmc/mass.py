"""A mass for Langevin dynamics, estimated from the size of the gradients."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.mcmc._gradients import target_gradients

# Keeps steps to a fraction of the prior's width while the likelihood is still nearly flat.
_LEAST_MASS = 25.0


def mass_from_curvature(curvature: tf.Tensor) -> tf.Tensor:
    """Makes the trace of the scaled curvature, which bounds its largest eigenvalue, about 1.

    Args:
      curvature: `[chains, size]`, a noisy diagonal of the likelihood's curvature, in coordinates
        where the prior's is 1.
    """
    shape = tf.sqrt(1 + tf.reduce_mean(curvature, 0))
    traces = _LEAST_MASS + tf.reduce_sum(curvature / shape, -1, keepdims=True)
    # A mass that followed each chain would bias it, so only outliers get their own.
    return shape * tf.maximum(tf.reduce_mean(traces), traces / 3)


def estimate_mass(
    target_log_prob_fn: Callable[..., tf.Tensor],
    state: Any,
    *,
    per_tensor: bool = True,
    num_batches: int | None = None,
    epsilon: float = 1e-7,
    seed: _seeds.Seed | None = None,
) -> Any:
    """Root mean square gradients, scaled so that the smallest mass is 1.

    With `per_tensor` this is the layer-wise preconditioner of Wenzel et al. (2020).

    Args:
      target_log_prob_fn: as for `SymplecticEulerLangevin`.
      state: a tensor or a list of tensors. The leading axis of each indexes chains.
      per_tensor: one scalar for each state part, or else one mass for each coordinate, shared
        by the chains.
      num_batches: for a stochastic target, which takes `seed=`, how many minibatches to average.
      epsilon: added to each mean square, so that no mass is zero.
      seed: picks the minibatches.

    Returns:
      Masses in the structure of `state`.
    """
    if num_batches is not None and num_batches < 1:
        raise ValueError(f"num_batches must be at least 1, or None, got {num_batches}.")
    parts = [tf.convert_to_tensor(part) for part in tf.nest.flatten(state)]

    def mean_squares(batch_seed: tf.Tensor | None) -> list[tf.Tensor]:
        gradients = target_gradients(target_log_prob_fn, parts, batch_seed)
        return [tf.reduce_mean(g**2, axis=None if per_tensor else 0) for g in gradients]

    if num_batches is None:
        squares = mean_squares(None)
    else:
        seeds = tf.stack(_seeds.split(_seeds.as_pair(seed), num_batches))
        batches = tf.map_fn(mean_squares, seeds, fn_output_signature=[p.dtype for p in parts])
        squares = [tf.reduce_mean(square, axis=0) for square in batches]
    scales = [tf.sqrt(square + epsilon) for square in squares]
    smallest = tf.reduce_min([tf.reduce_min(scale) for scale in scales])
    return tf.nest.pack_sequence_as(state, [scale / smallest for scale in scales])
