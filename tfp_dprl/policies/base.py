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
from tfp_dprl.values.actions import Actions, DiscreteActions
from tfp_dprl.values.members import Members


class EnsemblePolicy(Numbered, tf_policy.TFPolicy):
    """Acts on the values of an ensemble. It refers to parameters only, never to an agent.

    Both of an agent's policies hold the same parts, so that one's checkpoint fits the other.
    """

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        members: Members,
        optimism: Optimism | None,
        episodes: Episodes,
        baseline: Baseline | None = None,
    ) -> None:
        super().__init__(time_step_spec, action_spec, clip=False)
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

    def q_values(self, observations: Any, actions: Any = None) -> tf.Tensor:
        """As the agent's `q_values`."""
        if actions is None and not self._lists_actions:
            raise ValueError("These actions cannot be listed; use q_values(observations, actions).")
        observations = _conform(observations, self.time_step_spec.observation, "observations")
        stored = None
        if actions is not None:
            stored = self._stored(_conform(actions, self.action_spec, "actions"), observations)
        with tf.control_dependencies(self._refreshed()):
            return self._values(observations, stored)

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
        """As for any `TFPolicy`. `policy_state` and `seed` are not used."""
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

    def _action(
        self, time_step: ts.TimeStep, policy_state: Any, seed: Any
    ) -> policy_step.PolicyStep:
        step_type = tf.convert_to_tensor(time_step.step_type)
        spec, rank = self.time_step_spec.observation, step_type.shape.rank
        leaves = tf.nest.flatten(_conform(time_step.observation, spec, "observations", rank))
        return policy_step.PolicyStep(self._compiled(step_type, *leaves), (), ())

    def _choose_flat(self, step_type: tf.Tensor, *leaves: tf.Tensor) -> Any:
        spec = self.time_step_spec.observation
        observation = tf.nest.pack_sequence_as(
            spec,
            [
                tf.reshape(leaf, [-1, *leaf_spec.shape])
                for leaf, leaf_spec in zip(leaves, tf.nest.flatten(spec), strict=True)
            ],
        )
        stored = self._choose(tf.cast(tf.reshape(step_type, [-1]), tf.int32), observation)
        return self.actions.in_spec(stored, tf.shape(step_type))


def _conform(values: Any, spec: Any, name: str, outer_rank: int = 1) -> Any:
    """Converts a nest to the spec's dtypes, after checking its shapes."""
    leaves = []
    for leaf, leaf_spec in zip(
        nest_utils.flatten_up_to(spec, values, check_types=False),
        tf.nest.flatten(spec),
        strict=True,
    ):
        leaf = tf.convert_to_tensor(leaf)
        if not leaf.shape.is_compatible_with([None] * outer_rank + leaf_spec.shape):
            raise ValueError(
                f"Expected {name} of shape {['batch'] * outer_rank} + "
                f"{leaf_spec.shape.as_list()}, got {leaf.shape}."
            )
        leaves.append(leaf if leaf.dtype == leaf_spec.dtype else tf.cast(leaf, leaf_spec.dtype))
    return tf.nest.pack_sequence_as(spec, leaves)


def _untracked(function: Any) -> Any:
    """Hides a `tf.function` from SavedModel, which would save each of its traces."""
    return lambda *arguments: function(*arguments)
