"""All that a migration knows of today's learner. A rebuild of that changes this file alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.learning import distilling
from tfp_dprl.learning.distilling import States
from tfp_dprl.networks import Template
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import Frames
from tfp_dprl.stored._values import Blueprint
from tfp_dprl.values.torsos import UsersTorso

_ROUNDS = (500, 1000, 2000, 4000)  # Gradient steps, in each of which the rate falls to 0.
_WITHOUT_DATA = (*_ROUNDS, 8000)  # Then the fit is all that the agent keeps.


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
    members = agent.posterior.members
    if members.calibrated is not None:  # Until an update, their mean is the old values.
        members.refresh()
        members.calibrated.centre_on_guess()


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

    wanted = distilling.over(
        encoder, states, lambda x: values(tr.dense(x.raw, actions.input_spec), x.allowed)
    )
    if not np.isfinite(wanted.numpy()[states.allowed]).all():
        raise ValueError("The checkpoint's values are not finite. Migrate an earlier one.")
    wanted = tf.where(states.allowed, wanted, 0.0)
    if not store.size:
        _guess_scales(agent, states)
    # An update sets the scales, the counts and the draws. The second sees nearly the right values.
    for rounds in [_ROUNDS[:1], _ROUNDS] if store.size else [_WITHOUT_DATA]:
        if store.size:
            agent.data.ended.assign(True)
            agent._compiled_learn(bool(store.observations.is_one_hot))
        for variable, tensor in zip(shared, torso if keeps_torso else (), strict=False):
            variable.assign(tensor)
        sets_units = agent.settings.normalize and getattr(agent.settings, "guided", True)
        distilling.follow_values(learner, states, wanted, rounds, sets_units, keeps_torso)
        if hasattr(agent.posterior, "particles"):
            _move_particles(agent)
    return np.stack([distilling.over(encoder, states, members.mean), wanted])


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
        outputs = agent.posterior.prior.outputs(distilling.encoded(encoder, States(sample, None)))
        agent.posterior.prior_size.assign(tf.sqrt(tf.reduce_mean(outputs**2)))
        agent.posterior._scale_prior()


def _move_particles(agent: Any) -> None:
    """Those that are whole networks, to the fitted one."""
    posterior = agent.posterior
    head = posterior.particles.head
    posterior.members.log_weights.assign(tf.zeros(len(head.value())))
    fit = tf.concat([tr.flat_rows(v) for v in posterior.learner.values.online.head], 1)
    head.assign(tf.broadcast_to(fit, head.shape))
    posterior._renew_targets()
