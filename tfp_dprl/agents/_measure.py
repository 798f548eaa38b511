"""A drawn measure over transitions: reweighting it, and cutting it into minibatches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import draw_by_weight
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.likelihoods import reward_variances
from tfp_dprl.rl.q_function import QFunction
from tfp_dprl.rl.store import Rows, subsample

_NEIGHBOUR_ROWS = 2048
_NEIGHBOUR_FEATURES = 256  # In more dimensions than this, nothing is near anything else.


class Measure(NamedTuple):
    """Weights on stored rows, and weighted prior atoms. A transition weighs 1 on average."""

    rows: Rows
    row_log_weights: tf.Tensor
    atoms: tr.Transition
    atom_log_weights: tf.Tensor


def count_revisited_states(rows: Rows) -> tf.Tensor:
    keys, state = tf.unique(rows.state_key)
    visits = tf.math.unsorted_segment_sum(rows.count, state, tf.size(keys))
    return tf.reduce_sum(tf.cast(visits > 1, tf.int32))


def _pairs(measure: Measure, q: QFunction) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct states and actions, and which of them each row, then each atom, has."""
    rows, atoms = measure.rows, measure.atoms
    states = tf.concat([rows.state_key, tr.state_keys(atoms.observation)], 0)
    actions = tf.cast(tf.concat([rows.action, atoms.action], 0), tf.int64)
    return tf.unique(states * q.num_actions + actions)


def doubting_rewards(measure: Measure, q: QFunction) -> Measure:
    """Adds weight to the atoms on each tried state and action, as its rewards are noisy.

    The prior's share of the pair becomes about the standard error of its mean reward, in
    return scales. Otherwise one unlucky reward would keep the agent away for good.
    """
    rows, drawn = measure.rows, measure.atom_log_weights
    keys, pair = _pairs(measure, q)
    of_rows, of_atoms = tf.split(pair, [tf.size(rows.ids), -1])

    def at_atoms(values: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_sum(values, pairs, tf.size(keys)), of_atoms)

    variances = reward_variances(of_rows, rows.reward / q.unit, rows.count)
    added = tf.sqrt(at_atoms(rows.count * variances, of_rows))
    log_added = tf.math.log(added / at_atoms(tf.ones_like(drawn), of_atoms))
    weights = tf.where(drawn > -math.inf, tf.maximum(drawn, log_added), drawn)
    return measure._replace(atom_log_weights=weights)


def balanced(measure: Measure, q: QFunction, radius: float, seed: tf.Tensor) -> Measure:
    """Divides each weight by the visits and the prior weight of its state and action.

    That leaves the minimiser of a table unchanged, but a pair tried once now pulls on the
    network as hard as one tried a thousand times, and so does an atom on an untried pair,
    however small its stick. Rows that are all distinct keep their drawn weights.
    """
    rows, atoms = measure.rows, measure.atoms
    keys, pair = _pairs(measure, q)

    def over_pair(reduce: Callable[..., tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        return tf.gather(reduce(values, pair, tf.size(keys)), pair)

    # In log space: late sticks underflow, and one may be all that its pair has.
    log_sizes = tf.concat([tf.math.log(rows.count), measure.atom_log_weights], 0)
    top = over_pair(tf.math.unsorted_segment_max, log_sizes)
    totals = over_pair(tf.math.unsorted_segment_sum, tf.exp(log_sizes - top))
    log_totals = tf.where(totals > 0, top + tf.math.log(totals), 0.0)
    of_rows, of_atoms = tf.split(log_totals, [tf.size(rows.ids), -1])
    if q.features.size <= _NEIGHBOUR_FEATURES:
        is_tried = _has_neighbour(measure, q, radius, seed) & ~q.is_maze.read_value()
        of_atoms = tf.where(is_tried, tf.maximum(of_atoms, 0.0), of_atoms)
    return Measure(
        rows, measure.row_log_weights - of_rows, atoms, measure.atom_log_weights - of_atoms
    )


def _has_neighbour(measure: Measure, q: QFunction, radius: float, seed: tf.Tensor) -> tf.Tensor:
    """Real-valued states never repeat, so there "tried" has to mean "tried nearby"."""
    ids = measure.rows.ids
    data = measure.rows.read(tf.gather(ids, subsample(tf.size(ids), _NEIGHBOUR_ROWS, seed)[0]))
    x, y = (q.feature_vectors(part.observation) for part in (measure.atoms, data))
    if isinstance(x, OneHot) or isinstance(y, OneHot):
        return tf.constant(False)
    squares = tf.reduce_sum(x**2, 1, True) + tf.reduce_sum(y**2, 1)
    is_near = squares - 2 * tf.matmul(x, y, transpose_b=True) < radius**2
    return tf.reduce_any(is_near & (measure.atoms.action[:, None] == data.action), 1)


def minibatches(
    measure: Measure, shape: tuple[Any, int, int], spec: Any, seed: tf.Tensor
) -> tuple[Callable[[tf.Tensor], tr.Transition], tf.Tensor]:
    """Draws minibatches by weight, from the rows and from the atoms apart.

    So the prior is in every minibatch, however small its share of the mass.

    Args:
      measure: What to draw from.
      shape: The number of calls, of steps in a call, and of rows in a step.
      spec: The observation spec.
      seed: A seed pair.

    Returns:
      A function from a call's number to its transitions, and their weights: the
      arguments of `TdDescent.step`.
    """
    calls, steps, size = shape
    sizes = [size, max(size // 4, 1)]
    weights = [tf.exp(measure.row_log_weights), tf.exp(measure.atom_log_weights)]
    rows, atoms = (
        tf.reshape(draw_by_weight(part, [calls, steps, count], part_seed), [calls, steps * count])
        for part, count, part_seed in zip(weights, sizes, _seeds.split(seed), strict=True)
    )
    rows = tf.gather(measure.rows.ids, rows)
    masses = tf.stack([tf.reduce_sum(part) for part in weights])
    shares = tf.repeat(tf.math.divide_no_nan(masses, tf.reduce_sum(masses)) / sizes, sizes)
    places = tf.split(tf.range(steps * sum(sizes)), [steps * count for count in sizes])
    by_step = tf.reshape(tf.concat([tf.reshape(part, [steps, -1]) for part in places], 1), [-1])

    def transitions(call: tf.Tensor) -> tr.Transition:
        parts = [measure.rows.read(rows[call]), tr.take(measure.atoms, atoms[call])]
        return tr.take(tr.join(parts, spec), by_step)

    return transitions, tf.broadcast_to(shares, [steps, 1, sum(sizes)])
