"""A drawn measure over transitions, and minibatches from it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import draw_by_weight
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.store import Rows

_ROWS_PER_ATOM = 4  # In a minibatch. Atoms are drawn apart, so even a small share is in each one.


class Measure(NamedTuple):
    """Weights on stored rows, and on prior atoms if the draw has any."""

    rows: Rows
    row_weights: tf.Tensor
    atoms: tr.Transition | None = None
    atom_weights: tf.Tensor | None = None


class Focus(NamedTuple):
    """Rows that get a share of each minibatch, divided by their weights."""

    ids: tf.Tensor
    weights: tf.Tensor
    share: float


def minibatches(
    measure: Measure,
    calls: tf.Tensor,
    steps: int,
    size: int,
    focus: Sequence[Focus],
    spec: Any,
    seed: tf.Tensor,
) -> tuple[Callable[[tf.Tensor], tr.Transition], tf.Tensor]:
    """Draws `steps` minibatches for each call by weight, with `size` rows in each.

    Returns:
      A function from a call's number to its transitions, and their weights: the
      arguments of `TdDescent.step`.
    """
    atom_seed, *seeds = _seeds.split(seed, len(focus) + 2)
    counts = [int(part.share * size) for part in focus]
    parts = [(measure.rows.ids, measure.row_weights), *(part[:2] for part in focus)]
    drawn = [
        tf.gather(ids, draw_by_weight(weights, [calls, steps, count], own))
        for (ids, weights), count, own in zip(
            parts, [size - sum(counts), *counts], seeds, strict=True
        )
        if count
    ]
    rows = tf.reshape(tf.concat(drawn, 2), [calls, steps * size])
    if measure.atoms is None:
        return lambda call: measure.rows.read(rows[call]), tf.fill([steps, 1, size], 1 / size)

    sizes = [size, max(size // _ROWS_PER_ATOM, 1)]
    atoms = draw_by_weight(measure.atom_weights, [calls, steps, sizes[1]], atom_seed)
    atoms = tf.reshape(atoms, [calls, steps * sizes[1]])
    masses = tf.stack([tf.reduce_sum(measure.row_weights), tf.reduce_sum(measure.atom_weights)])
    shares = tf.repeat(tf.math.divide_no_nan(masses, tf.reduce_sum(masses)) / sizes, sizes)
    places = tf.split(tf.range(steps * sum(sizes)), [steps * count for count in sizes])
    by_step = tf.reshape(tf.concat([tf.reshape(part, [steps, -1]) for part in places], 1), [-1])

    def transitions(call: tf.Tensor) -> tr.Transition:
        parts = [measure.rows.read(rows[call]), tr.take(measure.atoms, atoms[call])]
        return tr.take(tr.join(parts, spec), by_step)

    return transitions, tf.broadcast_to(shares, [steps, 1, sum(sizes)])
