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
_TINY, _STARTS = 200, 5  # So few parameters often stick in a poor minimum, and get more starts.
_CLOSE_ENOUGH = 0.005  # Of the values' spread.
_EACH_MEMBER = 0.1  # The weight of its error with the gap, beside that of the greedy values.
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
    return Blueprint(function.actions, network, torso, [function.hidden_sizes], {})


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
    fitted, encoder, actions = learner.values, learner.encoder, agent.policy.actions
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
        prior, features = learner._prior(), None
        fixed = tf.zeros_like(wanted[None]) if prior is None else over_states(prior, 1)
        if shared and keeps_torso:
            features = over_states(lambda x: fitted.function.features(x, shared))
        loss = _loss(agent, wanted, states.allowed, fixed)
        _regress(learner, states, features, loss, rounds)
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


def _loss(agent: Any, wanted: tf.Tensor, allowed: tf.Tensor, fixed: tf.Tensor) -> Any:
    """Sets the network's units. Returns the loss of its outputs at some rows, in squared spreads.

    The network has its action gap, and `fixed` priors are added to it.
    """
    units, actions = agent.posterior.learner.values.units, agent.policy.actions
    gap, spread = units[2], _spread(wanted, allowed)
    shortfalls = tf.abs(actions.shortfalls(wanted, allowed)) / (1 - gap)
    widened = wanted - gap * shortfalls
    # The gap is what tells near actions apart. Those far from the best need it less.
    nearness = tf.where(allowed, tf.maximum(1 - gap, 1 / (1 + shortfalls / spread)) ** 2, 0.0)
    if agent.settings.normalize and getattr(agent.settings, "guided", True):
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
    learner: Any, states: States, features: Any, loss_at: Any, rounds: Sequence[int]
) -> None:
    """Minimises `loss_at(outputs, rows)`, from the torso's `features` if given."""
    network, function = learner.values.online, learner.values.function
    trained = _tensors(network) if features is None else list(network.head)
    size = _BATCH_THROUGH_A_TORSO if len(trained) > len(network.head) else _BATCH
    rate, recent, count = tf.Variable(0.0), tf.Variable(0.0), len(states.allowed)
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


def _move_particles(agent: Any) -> None:
    """Those that are whole networks, to the fitted one."""
    posterior = agent.posterior
    head = posterior.particles.head
    posterior.members.log_weights.assign(tf.zeros(len(head.value())))
    fit = tf.concat([tr.flat_rows(v) for v in posterior.learner.values.online.head], 1)
    head.assign(tf.broadcast_to(fit, head.shape))
    posterior._renew_targets()
