"""Fits the learner's network to given values at given states, by plain regression."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl._graph import repeat
from tfp_dprl.learning.fitted_values import tensors_of
from tfp_dprl.learning.learner import Learner
from tfp_dprl.learning.optimizers import AdamW
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.q_functions import Encoded, Encoder

_LEARNING_RATE = 0.01
_TINY, _STARTS = 200, 5  # So few parameters often stick in a poor minimum, and get more starts.
_CLOSE_ENOUGH = 0.005  # Of the values' spread.
_EACH_MEMBER = 0.1  # The weight of its error with the gap, beside that of the greedy values.
_BATCH, _BATCH_THROUGH_A_TORSO = 256, 32


class States(NamedTuple):
    """Observations, split into the network's inputs and `[batch, actions]` flags."""

    inputs: Any
    allowed: tf.Tensor


def follow_values(
    learner: Learner,
    states: States,
    wanted: tf.Tensor,
    rounds: Sequence[int],
    sets_units: bool = False,
    keeps_torso: bool = False,
) -> None:
    """Gives the network and its copies these `[states, actions]` values.

    Args:
      rounds: Of gradient steps, in each of which the rate falls to 0.
      sets_units: Whether the network's units are first taken from the values.
    """
    fitted, encoder, prior = learner.values, learner.encoder, learner._prior()
    fixed = tf.zeros_like(wanted[None]) if prior is None else over(encoder, states, prior, 1)
    features, torso = None, list(fitted.online.torso)
    if torso and keeps_torso:
        features = over(encoder, states, lambda x: fitted.function.features(x, torso))
    loss = _loss(learner, wanted, states.allowed, fixed, sets_units)
    _regress(learner, states, features, loss, rounds)
    for copy in (fitted.target, fitted.average):
        for own, trained in zip(tensors_of(copy), tensors_of(fitted.online), strict=True):
            own.assign(trained)


def over(
    encoder: Encoder, states: States, function: Callable[[Encoded], tf.Tensor], axis: int = 0
) -> tf.Tensor:
    """`function` at all states, a block at a time."""
    starts = range(0, len(states.allowed), size := min(encoder.block_rows, 512))
    blocks = (tf.nest.map_structure(lambda x, i=i: x[i : i + size], states) for i in starts)
    return tf.concat([function(encoded(encoder, block)) for block in blocks], axis)


def encoded(encoder: Encoder, states: States) -> Encoded:
    return Encoded(states.inputs, encoder.input_scale(states.inputs), states.allowed)


def _spread(values: tf.Tensor, allowed: tf.Tensor) -> float:
    """Where the values are all but equal, what is well above their rounding."""
    own = values.numpy()[allowed].astype(np.float64)
    return float(max(own.std(), 1e-4 * np.abs(own).max())) or 1.0


def _loss(
    learner: Learner, wanted: tf.Tensor, allowed: tf.Tensor, fixed: tf.Tensor, sets_units: bool
) -> Any:
    """The loss of the network's outputs at some rows, in squared spreads.

    The network has its action gap, and `fixed` priors are added to it.
    """
    units, actions = learner.values.units, learner.encoder.actions
    gap, spread = units[2], _spread(wanted, allowed)
    shortfalls = tf.abs(actions.shortfalls(wanted, allowed)) / (1 - gap)
    widened = wanted - gap * shortfalls
    # The gap is what tells near actions apart. Those far from the best need it less.
    nearness = tf.where(allowed, tf.maximum(1 - gap, 1 / (1 + shortfalls / spread)) ** 2, 0.0)
    if sets_units:
        mean, variance = tf.nn.weighted_moments(widened - fixed, [0, 1, 2], nearness[None])
        units.assign([mean, tf.maximum(tf.sqrt(variance), spread), gap])
    offset, unit, _ = tf.unstack(units)

    def loss(outputs: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        own, aims, flags, weights = tr.take((wanted, widened, allowed, nearness), rows)
        values = offset + unit * outputs + tf.gather(fixed, rows, axis=1)
        errors = tf.reduce_mean(actions.narrowed(values, flags, gap), 0) - own
        of_each = weights * tf.reduce_mean(((values - aims) / spread) ** 2, 0)
        return tf.reduce_mean(tf.where(flags, errors / spread, 0.0) ** 2 + _EACH_MEMBER * of_each)

    return loss


def _regress(
    learner: Learner, states: States, features: Any, loss_at: Any, rounds: Sequence[int]
) -> None:
    """Minimises `loss_at(outputs, rows)`, from the torso's `features` if given."""
    network, function = learner.values.online, learner.values.function
    trained = tensors_of(network) if features is None else list(network.head)
    size = _BATCH_THROUGH_A_TORSO if len(trained) > len(network.head) else _BATCH
    rate, recent, count = tf.Variable(0.0), tf.Variable(0.0), len(states.allowed)
    optimizer = AdamW(trained, rate, 0.0)

    def step(i: tf.Tensor, steps: tf.Tensor) -> None:
        rows = tf.range(count)
        if count > size:
            rows = tf.random.stateless_uniform([size], [steps, i], 0, count, tf.int32)
        with tf.GradientTape() as tape:
            if features is None:
                batch = encoded(learner.encoder, tr.take(states, rows))
                raw = tr.dense(batch.raw, function.actions.input_spec)
                outputs = network.outputs(batch._replace(raw=raw))
            else:
                outputs = function.outputs(network.head, tf.gather(features, rows))
            loss = loss_at(outputs, rows)
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        done = tf.cast(i / steps, tf.float32)
        rate.assign(_LEARNING_RATE * tf.minimum(20 * done, tf.cos(math.pi / 2 * done) ** 2))
        pairs = zip(map(tf.convert_to_tensor, gradients), trained, strict=True)
        optimizer.apply_gradients(list(pairs))
        recent.assign_add(0.05 * (loss - recent))

    loop = tf.function(lambda steps: repeat(steps, lambda i: step(i, steps)), autograph=False)
    descend = loop.get_concrete_function(tf.TensorSpec([], tf.int32))
    fits, template = [], function.network
    is_tiny = len(rounds) > 1 and sum(v.shape.num_elements() for v in trained) <= _TINY
    for attempt in range(_STARTS if is_tiny else 1):
        if attempt:
            fresh = template.initial_parameters(network.head[0].shape[0], seed=attempt)
            for variable, tensor in zip(network.head, template.unflatten(fresh), strict=True):
                variable.assign(tensor)
        for steps in rounds:
            descend(tf.constant(steps))
            if recent < _CLOSE_ENOUGH**2:
                return
        fits.append((float(recent), [v.numpy() for v in trained]))
    for variable, tensor in zip(trained, min(fits, key=lambda fit: fit[0])[1], strict=True):
        variable.assign(tensor)
