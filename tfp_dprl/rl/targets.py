"""Bellman targets, as functions of arrays. The last axis of `values` is laid out by a `Layout`."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfp_dprl.rl import parabolas


class Layout(NamedTuple):
    """The choices of each of an action's `parts` in turn; if `continuous`, points of a range."""

    parts: int = 1
    continuous: bool = False


ONE_PART = Layout()


def shortfalls(values: tf.Tensor, allowed: tf.Tensor, layout: Layout = ONE_PART) -> tf.Tensor:
    """How far each choice falls short of the best allowed one of its part."""
    return tf.nn.relu(_tops(values, allowed, layout) - values)


def narrowed(
    values: tf.Tensor, allowed: tf.Tensor, gap: tf.Tensor | float, layout: Layout = ONE_PART
) -> tf.Tensor:
    """True values, from ones that were fitted to targets lowered by `gap` times the shortfall.

    That is Baird's advantage learning. The best action keeps its value, and the others'
    shortfalls grow by 1 / (1 - gap), clear of the network's error. Data cannot say how a value
    divides among parts, so the best choice of each is given that of the best action.
    """
    tops = _tops(values, allowed, layout)
    values += gap * tf.nn.relu(tops - values)
    if layout.parts == 1:
        return values
    tops = tf.where(tops > -math.inf, tops, 0.0)
    return values + (tf.reduce_mean(tops, -1, keepdims=True) - tops)


def mixed(values: tf.Tensor, odds: tf.Tensor, prior_value: tf.Tensor) -> tf.Tensor:
    """The mean of `values` and `prior_value`, with the given odds on the latter."""
    return prior_value + (values - prior_value) / (1 + odds)


def next_value(
    current: tf.Tensor,
    lagged: tf.Tensor,
    allowed: tf.Tensor,
    caution: tf.Tensor | float = 0.0,
    layout: Layout = ONE_PART,
) -> tf.Tensor:
    """The lagged network's value of the action that the current one prefers (double Q-learning).

    Two networks a few steps apart share much of their error, so that is still too high. Where the
    current value is the lower, it has the share `caution`. A state that allows no action gives 0.
    """
    best = _best(_by_part(tf.where(allowed, current, -math.inf), layout), layout)
    current, lagged = (tf.reduce_sum(_by_part(x, layout) * best, -1) for x in (current, lagged))
    value = tf.reduce_mean(lagged - caution * tf.nn.relu(lagged - current), -1)
    return tf.where(tf.reduce_all(tf.reduce_any(_by_part(allowed, layout), -1), -1), value, 0.0)


def _best(by_part: tf.Tensor, layout: Layout) -> tf.Tensor:
    """What each choice counts for in the highest value of its part."""
    best, choices = tf.argmax(by_part, -1, tf.int32), by_part.shape[-1]
    if not layout.continuous:
        return tf.one_hot(best, choices)
    return parabolas.shares(parabolas.peak(tf.stop_gradient(by_part), best), choices)


def _tops(values: tf.Tensor, allowed: tf.Tensor, layout: Layout) -> tf.Tensor:
    """The best allowed value of each choice's part; it broadcasts against `values`."""
    values = tf.where(allowed, values, -math.inf)
    if layout == ONE_PART:
        return tf.reduce_max(values, -1, keepdims=True)
    by_part = _by_part(values, layout)
    if layout.continuous:
        tops = tf.reduce_sum(by_part * _best(by_part, layout), -1, keepdims=True)
    else:
        tops = tf.reduce_max(by_part, -1, keepdims=True)
    return tf.reshape(tops + tf.zeros([by_part.shape[-1]]), tf.shape(values))


def _by_part(values: tf.Tensor, layout: Layout) -> tf.Tensor:
    inner = [layout.parts, values.shape[-1] // layout.parts]
    return tf.reshape(values, [*tf.unstack(tf.shape(values))[:-1], *inner])
