"""Runs of consecutive steps, from which returns are worked out."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import Frames
from tfp_dprl.replay.store import TransitionStore


class Sequences(NamedTuple):
    """`[time, batch]` steps, each of which leads to the observation one place later.

    A place of weight 0 is no step: it only shows where the one before led.

    Attributes:
      observation: `[(time + 1) * batch, ...]`, one time after another.
      action: `[time, batch, ...]`, as it is stored.
      weight: What each step counts for in a mean over the data.
    """

    observation: Any
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    weight: tf.Tensor


def of_transitions(batch: tr.Transition, weight: tf.Tensor) -> Sequences:
    """Each transition as a sequence of one step."""
    both = tf.nest.map_structure(
        lambda *x: tf.concat(x, 0), batch.observation, batch.next_observation
    )
    return Sequences(both, *(x[None] for x in (batch.action, batch.reward, batch.discount, weight)))


def of_frames(frames: Frames, weight: tf.Tensor) -> Sequences:
    """Each row of a replay sample as a sequence. `weight` broadcasts to `[batch]`."""
    is_step = tf.cast(frames.leads_on | frames.terminates[:, :-1], tf.float32)

    def by_time(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])

    observation = tf.nest.map_structure(
        lambda x: tf.reshape(by_time(x), [-1, *x.shape[2:]]), frames.observation
    )
    action, reward, discount = (
        by_time(x)[:-1] for x in (frames.action, frames.reward, frames.discount)
    )
    return Sequences(observation, action, reward, discount, weight * by_time(is_step))


def follow(
    store: TransitionStore, starts: tf.Tensor, weights: tf.Tensor, by_position: bool
) -> tuple[Sequences, tf.Tensor]:
    """Follows episodes from the rows `starts[0]`, and returns those sequences and their rows.

    Where an episode runs out, its place is taken by the row that `starts` has for that time, so
    short episodes waste little of a batch. A step has the weight of the row that it started from.

    Args:
      starts: `[time + 1, batch]` rows.
      weights: Likewise.
    """
    row, weight = starts[0], weights[0]
    places = [(row, tf.zeros_like(row, tf.bool), weight)]
    for start, start_weight in zip(tf.unstack(starts)[1:], tf.unstack(weights)[1:], strict=True):
        successor, was_end = store.successor.gather(row), places[-1][1]
        is_last = successor < 0
        restarts = is_last & (was_end | (store.discount.gather(row) == 0))
        row = tf.where(restarts, start, tf.where(is_last, row, successor))
        weight = tf.where(restarts, start_weight, weight)
        places.append((row, is_last & ~restarts, weight))
    rows, is_end, weight = (tf.stack(x) for x in zip(*places, strict=True))
    observation = store.observations.read(
        tf.reshape(is_end, [-1]), tf.reshape(rows, [-1]), by_position
    )
    rows = rows[:-1]
    action, reward, discount = (
        column.gather(rows) for column in (store.action, store.reward, store.discount)
    )
    return Sequences(
        observation, action, reward, discount, tf.where(is_end, 0.0, weight)[:-1]
    ), rows
