"""Bellman targets, as functions of arrays. The last axis of `values` is the action."""

import math

import tensorflow as tf


def at(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """The value of one action in each row."""
    return tf.reduce_sum(values * tf.one_hot(action, values.shape[-1]), -1)


def shortfalls(values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """How far each action falls short of the best allowed one."""
    best = tf.reduce_max(tf.where(allowed, values, -math.inf), -1, keepdims=True)
    return tf.nn.relu(best - values)


def narrowed(values: tf.Tensor, allowed: tf.Tensor, gap: tf.Tensor | float) -> tf.Tensor:
    """True values, from ones that were fitted to targets lowered by `gap` times the shortfall.

    That is Baird's advantage learning. The best action keeps its value, and the others'
    shortfalls grow by 1 / (1 - gap), clear of the network's error.
    """
    return values + gap * shortfalls(values, allowed)


def mixed(values: tf.Tensor, odds: tf.Tensor, prior_value: tf.Tensor) -> tf.Tensor:
    """The mean of `values` and `prior_value`, with the given odds on the latter."""
    return prior_value + (values - prior_value) / (1 + odds)


def next_value(
    current: tf.Tensor, lagged: tf.Tensor, allowed: tf.Tensor, caution: tf.Tensor | float = 0.0
) -> tf.Tensor:
    """The lagged network's value of the action that the current one prefers (double Q-learning).

    Two networks a few steps apart share much of their error, so that is still too high. Where the
    current value is the lower, it has the share `caution`. A state that allows no action gives 0.
    """
    action = tf.argmax(tf.where(allowed, current, -math.inf), -1, tf.int32)
    values = lagged - caution * tf.nn.relu(lagged - current)
    return tf.where(tf.reduce_any(allowed, -1), at(values, action), 0.0)
