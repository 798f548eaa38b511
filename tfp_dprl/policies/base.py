"""What both policies share: an ensemble to read, and a compiled `action`."""

import abc
import math
from typing import Any

import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts
from tf_agents.utils import nest_utils

from tfp_dprl._format import Numbered
from tfp_dprl._graph import require
from tfp_dprl.learning.optimism import Optimism
from tfp_dprl.policies.baseline import Baseline
from tfp_dprl.policies.episodes import Episodes
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import FIRST, LAST
from tfp_dprl.values.action_spaces import DiscreteActions
from tfp_dprl.values.actions import Actions
from tfp_dprl.values.members import Members
from tfp_dprl.values.memory import Memory, emptied
from tfp_dprl.values.q_functions import QNetwork

DROPPED_STATE = (
    "This policy has memory, and needs its state. Start from policy.get_initial_state(batch_size), "
    "and give each call the state that the last one returned; a driver's run() takes it too."
)


class EnsemblePolicy(Numbered, tf_policy.TFPolicy):
    """Acts on the values of an ensemble. It refers to parameters only, never to an agent.

    Both of an agent's policies hold the same parts, so that one's checkpoint fits the other.
    """

    _needs_state: bool  # With `memory`: whether it is lost without the caller's `policy_state`.

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        members: Members,
        optimism: Optimism | None,
        episodes: Episodes,
        baseline: Baseline | None = None,
    ) -> None:
        memory = members.encoder.memory
        state_spec = () if memory is None else tf.TensorSpec([memory.size], name="memory")
        super().__init__(time_step_spec, action_spec, state_spec, clip=False)
        self._add_format_number()
        self.members, self.optimism, self.episodes = members, optimism, episodes
        self.baseline = baseline
        self._compiled = _untracked(
            tf.function(self._choose_flat, autograph=False, reduce_retracing=True)
        )

    @property
    def actions(self) -> Actions:
        """The action space."""
        return self.members.encoder.actions

    @property
    def memory(self) -> Memory | None:
        """What it keeps of an episode, if anything."""
        return self.members.encoder.memory

    def q_values(self, observations: Any, actions: Any = None, policy_state: Any = ()) -> tf.Tensor:
        """As the agent's `q_values`."""
        if actions is None and not self._lists_actions:
            raise ValueError("These actions cannot be listed; use q_values(observations, actions).")
        observations = self._recalled(observations, policy_state)
        stored = None
        if actions is not None:
            stored = self._stored(_conform(actions, self.action_spec, "actions"), observations)
        with tf.control_dependencies(self._refreshed()):
            return self._values(observations, stored)

    def _recalled(self, observations: Any, policy_state: Any) -> Any:
        """A user's observations as the members take them."""
        observations = _conform(observations, self.time_step_spec.observation, "observations")
        if self.memory is None:
            return observations
        if _is_dropped(policy_state):
            raise ValueError(DROPPED_STATE)
        state = _conform(policy_state, self.policy_state_spec, "a policy_state")
        return self.memory.recalled(observations, one_each(state, tr.batch_size(observations)))

    def _refreshed(self) -> list[Any]:
        """Brings the draws up to date: now, or in a graph once the updates before it are done."""
        members = self.members
        if tf.executing_eagerly() or members.calibrated is None:
            members.refresh()
            return []
        return [tf.py_function(lambda _: members.refresh(), [members.updates.read_value()], [])]

    def _stored(self, actions: Any, observations: Any) -> tf.Tensor:
        """A user's actions as they are stored, if there is one in range for each observation."""
        space, count = self.actions, tr.batch_size(observations)
        stored = space.stored(actions)
        with (
            require(
                tf.shape(stored)[0] == count,
                "Got {} actions for {} observations. Give one for each.",
                tf.shape(stored)[0],
                count,
            ),
            require(
                space.in_bounds(stored),
                f"An action is outside the action spec's range, {space.describe_bounds()}.",
            ),
        ):
            return tf.identity(stored)

    @property
    def _lists_actions(self) -> bool:
        """Whether an action is one integer, so that `_values` has a column for each."""
        return isinstance(self.actions, DiscreteActions)

    def action(
        self, time_step: ts.TimeStep, policy_state: Any = (), seed: Any = None
    ) -> policy_step.PolicyStep:
        """As for any `TFPolicy`. `seed` is not used, and `policy_state` only with `memory`."""
        if not hasattr(time_step, "step_type"):
            raise ValueError(
                f"action takes a TimeStep, not a {type(time_step).__name__}. Wrap a batch of "
                "observations with tf_agents.trajectories.restart(observations, batch_size)."
            )
        # TFPolicy's own checks and reset logic cost more than the network does.
        return self._action(time_step, policy_state, seed)

    def update(
        self,
        policy: "EnsemblePolicy",
        tau: float = 1.0,
        tau_non_trainable: float | None = None,
        sort_variables_by_name: bool = False,
    ) -> tf.Operation:
        """As for any `TFPolicy`. The networks count as trainable. Episodes go on undisturbed."""
        rest, updates = tau if tau_non_trainable is None else tau_non_trainable, []
        networks = self.members.network, self.members.greedy
        trained = {id(v) for one in networks for v in tf.nest.flatten([one.head, one.torso])}
        draws = self.members.calibrated  # A mixture of two sets of them would mean nothing.
        whole = set(map(id, vars(draws).values())) if draws else set()
        with tf.control_dependencies(policy._refreshed()):
            for source, target in zip(policy._learnt(), self._learnt(), strict=True):
                share = tau if id(target) in trained else rest
                if target.dtype.is_floating and share < 1 and id(target) not in whole:
                    source = (1 - share) * target + share * source
                updates.append(target.assign(source))
        return tf.group(updates)

    def _learnt(self) -> list[tf.Variable]:
        running = set(map(id, self.episodes.variables))
        return [v for v in self.variables() if id(v) not in running]

    def _values(self, observation: Any, stored: tf.Tensor | None = None) -> tf.Tensor:
        """`q_values`, of observations that match the spec and actions as they are stored."""
        batch = self.members.encoder(observation)
        values, allowed = self.members.q_values(batch), batch.allowed
        if stored is not None:
            values = self.actions.at(values, stored)
            allowed = self.actions.permits(observation, stored)
        return tf.where(allowed, values, -math.inf) if self.actions.has_mask else values

    @abc.abstractmethod
    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        """An action, as it is stored, for each of a batch of steps."""

    @property
    @abc.abstractmethod
    def _network(self) -> QNetwork:
        """The one that it follows."""

    @abc.abstractmethod
    def _resumed(self, step_type: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The state to go on from, when the caller may have dropped it."""

    def _keep(self, state: tf.Tensor) -> None:
        """Is given the state that `action` returns."""

    def _after(self, observation: Any, state: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        assert self.memory is not None
        return self.memory.after(tr.present(observation), state, stored, self._network.torso)

    def _action(
        self, time_step: ts.TimeStep, policy_state: Any, seed: Any
    ) -> policy_step.PolicyStep:
        step_type = tf.convert_to_tensor(time_step.step_type)
        spec, rank = self.time_step_spec.observation, step_type.shape.rank
        leaves = tf.nest.flatten(_conform(time_step.observation, spec, "observations", rank))
        if self.memory is not None:
            if _is_dropped(policy_state):
                if self._needs_state:
                    raise ValueError(DROPPED_STATE)
                policy_state = tf.zeros([*tf.unstack(tf.shape(step_type)), self.memory.size])
            leaves.append(_conform(policy_state, self.policy_state_spec, "a policy_state", rank))
        return policy_step.PolicyStep(*self._compiled(step_type, *leaves), ())

    def _choose_flat(self, step_type: tf.Tensor, *given: tf.Tensor) -> tuple[Any, Any]:
        """From the observation's leaves and any state, to the action and the next state."""
        spec, outer = self.time_step_spec.observation, tf.shape(step_type)
        specs, kinds = tf.nest.flatten(spec), tf.cast(tf.reshape(step_type, [-1]), tf.int32)
        leaves = [tf.reshape(x, [-1, *s.shape]) for x, s in zip(given, specs, strict=False)]
        observation = tf.nest.pack_sequence_as(spec, leaves)
        if (memory := self.memory) is None:
            return self.actions.in_spec(self._choose(kinds, observation), outer), ()
        state = one_each(tf.reshape(given[-1], [-1, memory.size]), tf.size(kinds))
        state = emptied(self._resumed(kinds, state), kinds == FIRST)
        stored = self._choose(kinds, memory.recalled(observation, state))
        self._keep(state := emptied(self._after(observation, state, stored), kinds == LAST))
        state = tf.reshape(state, tf.concat([outer, [memory.size]], 0))
        return self.actions.in_spec(stored, outer), state


def _is_dropped(policy_state: Any) -> bool:
    return policy_state is None or not tf.nest.flatten(policy_state)


def one_each(state: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    with require(tf.shape(state)[0] == count, "Give one policy_state for each observation."):
        return tf.identity(state)


def _conform(values: Any, spec: Any, name: str, outer_rank: int = 1) -> Any:
    """Converts a nest to the spec's dtypes, after checking its shapes."""
    leaves = []
    for leaf, leaf_spec, leaf_name in zip(
        nest_utils.flatten_up_to(spec, values, check_types=False),
        tf.nest.flatten(spec),
        tr.leaf_names(spec, name),
        strict=True,
    ):
        leaf = tf.convert_to_tensor(leaf)
        if not leaf.shape.is_compatible_with([None] * outer_rank + leaf_spec.shape):
            raise ValueError(
                f"Expected {leaf_name} of shape {['batch'] * outer_rank} + "
                f"{leaf_spec.shape.as_list()}, got {leaf.shape}. Even one row needs a batch axis."
            )
        leaves.append(leaf if leaf.dtype == leaf_spec.dtype else tf.cast(leaf, leaf_spec.dtype))
    return tf.nest.pack_sequence_as(spec, leaves)


def _untracked(function: Any) -> Any:
    """Hides a `tf.function` from SavedModel, which would save each of its traces."""
    return lambda *arguments: function(*arguments)
