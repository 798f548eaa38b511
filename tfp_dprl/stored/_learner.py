"""All that a migration knows of today's learner. A rebuild of that changes this file alone."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl._graph import repeat
from tfp_dprl.learning.optimizers import AdamW
from tfp_dprl.networks import Template
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import Frames
from tfp_dprl.stored._states import States
from tfp_dprl.stored._values import Blueprint
from tfp_dprl.values.q_functions import Encoded
from tfp_dprl.values.torsos import UsersTorso

_LEARNING_RATE = 0.01
_ROUNDS = (500, 1000, 2000, 4000)  # Gradient steps, in each of which the rate falls to 0.
_CLOSE_ENOUGH = 0.005  # Of the values' spread.
_EACH_MEMBER = 0.02  # The weight of its own error, beside that of the members' mean.
_BATCH, _BATCH_THROUGH_A_TORSO = 256, 32


class Counters(NamedTuple):
    """How far an agent had got.

    Attributes:
      seen: Transitions, or with sampled replay about the size of the buffer.
      trained: Calls of `train`.
      optimizer_steps: If the user's optimizer counted them; or None.
      period: Steps after which an episode got another draw.
    """

    seen: int
    trained: int
    optimizer_steps: int | None
    period: int


def blueprint(agent: Any) -> Blueprint:
    """With no settings yet."""
    function = agent.posterior.learner.values.function
    network = function.network if isinstance(function.network, Template) else None
    torso = function.torso if isinstance(function.torso, UsersTorso) else None
    hidden_sizes = [shape[0] for shape in function.network.shapes[1:-1:2]]
    return Blueprint(function.actions, network, torso, [hidden_sizes], {})


def take_data(agent: Any, batches: Iterable[tr.Transition], held: Frames) -> None:
    for batch in batches:
        agent._add_log(batch)
    for variable, leaf in zip(agent.data.stream.held, tf.nest.flatten(held), strict=True):
        variable.assign(leaf)
    agent.data.new.assign(0)


def take_counters(agent: Any, counters: Counters) -> None:
    """After `take_values`, whose updates move some."""
    learner, episodes, store = agent.posterior.learner, agent.collect_policy.episodes, agent.store
    agent.train_step_counter.assign(counters.trained)
    if store.size:
        agent.data.seen.assign(counters.seen)
    # These pace the rescaling and the running means, which would otherwise start again and swing.
    learner.rescale_at.assign(counters.seen + (int(store.size) or counters.seen))
    learner.values.steps.assign(max(counters.seen, counters.trained))
    if counters.optimizer_steps is not None and hasattr(learner.values.optimizer, "iterations"):
        learner.values.optimizer.iterations.assign(counters.optimizer_steps)
    period = int(episodes.period.assign(max(counters.period, int(episodes.period))))
    ends = np.count_nonzero(store.discount.read()[: store.size] == 0)
    episodes.finished.assign(max(ends, counters.seen / period))


def take_values(
    agent: Any,
    values: Callable[[Any, tf.Tensor], tf.Tensor],
    states: States,
    torso: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Fits the greedy policy to `values` at these states. Returns its values and those wanted.

    Args:
      values: Maps the two fields of `States` to `[batch, actions]`.
      torso: If the agent's torso has these shapes, it takes them and is not fitted.
    """
    learner, members, store = agent.posterior.learner, agent.posterior.members, agent.store
    fitted, encoder, actions = learner.values, learner.encoder, learner.encoder.actions
    shared = list(fitted.online.torso)
    keeps_torso = [tuple(v.shape) for v in shared] == [x.shape for x in torso]

    def over_states(function: Callable[[Encoded], tf.Tensor], axis: int = 0) -> tf.Tensor:
        starts = range(0, len(states.allowed), size := min(encoder.block_rows, 512))
        blocks = (tf.nest.map_structure(lambda x, i=i: x[i : i + size], states) for i in starts)
        return tf.concat([function(_encoded(encoder, block)) for block in blocks], axis)

    wanted = over_states(lambda x: values(tr.dense(x.raw, actions.input_spec), x.allowed))
    if not np.isfinite(wanted.numpy()[states.allowed]).all():
        raise ValueError("The checkpoint's values are not finite. Migrate an earlier one.")
    wanted = tf.where(states.allowed, wanted, 0.0)
    if not store.size:
        _guess_scales(agent, states)
    # An update sets the scales, the counts and the draws. The second sees nearly the right values.
    for rounds in [_ROUNDS[:1], _ROUNDS] if store.size else [_ROUNDS]:
        if store.size:
            agent.data.ended.assign(True)
            agent._compiled_learn(bool(store.observations.is_one_hot))
        for variable, tensor in zip(shared, torso if keeps_torso else (), strict=False):
            variable.assign(tensor)
        # The network is fitted with its action gap, less any fixed prior that is added to it.
        gap, shortfalls = fitted.units[2], actions.shortfalls(wanted, states.allowed)
        aims = wanted - gap / (1 - gap) * shortfalls
        # What is far from the best need only be as exact as it will be read, without the gap.
        spread = _spread(wanted, states.allowed)
        weights = tf.maximum(1 - gap, 1 / (1 + tf.abs(shortfalls) / ((1 - gap) * spread)))
        weights = tf.where(states.allowed, weights**2, 0.0)
        prior = learner._prior()
        aims = aims[None] if prior is None else aims - over_states(prior, 1)
        if agent.settings.normalize and getattr(agent.settings, "guided", True):
            mean, variance = tf.nn.weighted_moments(aims, [0, 1, 2], weights[None])
            fitted.units.assign([mean, tf.maximum(tf.sqrt(variance), spread), gap])
        offset, unit, _ = tf.unstack(fitted.units)
        features = None
        if shared and keeps_torso:
            features = over_states(lambda x: fitted.function.features(x, shared))
        aims, weights = (aims - offset) / unit, weights * (unit / spread) ** 2
        _regress(learner, states, features, aims, weights, rounds)
        for copy in (fitted.target, fitted.average):
            for own, trained in zip(_tensors(copy), _tensors(fitted.online), strict=True):
                own.assign(trained)
        if hasattr(agent.posterior, "particles"):
            _move_particles(agent)
    return np.stack([over_states(members.mean), wanted])


def _encoded(encoder: Any, states: States) -> Encoded:
    return Encoded(states.inputs, encoder.input_scale(states.inputs), states.allowed)


def _tensors(network: Any) -> list[tf.Variable]:
    return [*network.head, *network.torso]


def _spread(values: tf.Tensor, allowed: tf.Tensor) -> float:
    """Where the values are all but equal, what is well above their rounding."""
    own = values.numpy()[allowed].astype(np.float64)
    return float(max(own.std(), 1e-4 * np.abs(own).max())) or 1.0


def _guess_scales(agent: Any, states: States) -> None:
    """Sets what an update would, for an agent that has no data."""
    learner, settings = agent.posterior.learner, agent.settings
    encoder, gap = learner.encoder, settings.action_gap
    if settings.normalize:
        sample = tf.nest.map_structure(lambda x: x[: encoder.block_rows], states.inputs)
        encoder.input_scale.fit(sample, sample)
        if encoder.torso is not None:
            encoder.torso.rescale(sample, sample)
    usual = constants.FACTORED_ACTION_GAP if encoder.actions.parts > 1 else constants.ACTION_GAP
    learner.values.set_gap(usual * learner.returns.gamma if gap is None else gap)
    if hasattr(agent.posterior, "particles"):
        agent.posterior._follow_scales()
    if hasattr(agent.posterior, "prior_size") and settings.normalize:
        outputs = agent.posterior.prior.outputs(_encoded(encoder, States(sample, None)))
        agent.posterior.prior_size.assign(tf.sqrt(tf.reduce_mean(outputs**2)))
        agent.posterior._scale_prior()


def _regress(
    learner: Any, states: States, features: Any, aims: Any, weights: Any, rounds: Sequence[int]
) -> None:
    """Minimises the weighted squared error of the outputs, from the torso's `features` if given."""
    network, function = learner.values.online, learner.values.function
    trained = _tensors(network) if features is None else list(network.head)
    size = _BATCH_THROUGH_A_TORSO if len(trained) > len(network.head) else _BATCH
    rate, recent, count = tf.Variable(0.0), tf.Variable(0.0), len(weights)
    optimizer = AdamW(trained, rate, 0.0)

    def step(i: tf.Tensor, steps: tf.Tensor) -> None:
        rows = tf.range(count)
        if count > size:
            rows = tf.random.stateless_uniform([size], [steps, i], 0, count, tf.int32)
        with tf.GradientTape() as tape:
            if features is None:
                batch = _encoded(learner.encoder, tr.take(states, rows))
                raw = tr.dense(batch.raw, function.actions.input_spec)
                outputs = network.outputs(batch._replace(raw=raw))
            else:
                outputs = function.outputs(network.head, tf.gather(features, rows))
            errors = outputs - tf.gather(aims, rows, axis=1)
            squares = tf.reduce_mean(errors, 0) ** 2 + _EACH_MEMBER * tf.reduce_mean(errors**2, 0)
            loss = tf.reduce_mean(tf.gather(weights, rows) * squares)
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        done = tf.cast(i / steps, tf.float32)
        rate.assign(_LEARNING_RATE * tf.minimum(20 * done, tf.cos(math.pi / 2 * done) ** 2))
        pairs = zip(map(tf.convert_to_tensor, gradients), trained, strict=True)
        optimizer.apply_gradients(list(pairs))
        recent.assign_add(0.05 * (loss - recent))

    loop = tf.function(lambda steps: repeat(steps, lambda i: step(i, steps)), autograph=False)
    descend = loop.get_concrete_function(tf.TensorSpec([], tf.int32))
    for steps in rounds:
        descend(tf.constant(steps))
        if recent < _CLOSE_ENOUGH**2:
            return


def _move_particles(agent: Any) -> None:
    """To the fitted network. Where a guide gives their mean, they keep their spread about it."""
    posterior = agent.posterior
    head = posterior.particles.head
    fit = tf.concat([tr.flat_rows(v) for v in posterior.learner.values.online.head], 1)
    head.assign(fit + float(agent.settings.guided) * (head - posterior.members.average(head)))
    posterior._renew_targets()
