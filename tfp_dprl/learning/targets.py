"""Bellman targets, as functions of arrays whose last two axes are `[time, batch]`."""

import tensorflow as tf


def lambda_returns(
    taken: tf.Tensor,
    following: tf.Tensor,
    reward: tf.Tensor | float,
    discount: tf.Tensor,
    trace: tf.Tensor,
    is_step: tf.Tensor,
    lookahead: int,
) -> tf.Tensor:
    """Off-policy returns in the form of Munos et al. (2016): a value, plus TD errors ahead.

    Args:
      taken: The value of each step's action.
      following: That of the best action in the state that it led to.
      discount: Of `following`, with gamma.
      trace: How much of each step's return passes on to the step before.
      is_step: 0 where a sequence is broken, and otherwise 1.
      lookahead: The most rewards in a return.
    """
    error = is_step * (reward + discount * following - taken)
    total, onward = error, is_step * discount
    for _ in range(min(lookahead, error.shape[-2]) - 1):
        total = error + onward * _next(trace * total)
    return taken + total


def greedy_traces(shortfall: tf.Tensor, tolerance: tf.Tensor, trace: float) -> tf.Tensor:
    """Watkins's traces, softened: an action that is nearly the best cuts a return only a little."""
    return trace * tf.exp(-tf.math.divide_no_nan(tf.nn.relu(shortfall), tolerance))


def _next(values: tf.Tensor) -> tf.Tensor:
    """What each place has one step later; 0 at the end."""
    return tf.pad(values[..., 1:, :], [[0, 0]] * (values.shape.rank - 2) + [[0, 1], [0, 0]])
