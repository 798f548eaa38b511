"""The policy to evaluate and deploy."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts

from tfp_dprl._graph import require
from tfp_dprl.policies.base import DROPPED_STATE, EnsemblePolicy
from tfp_dprl.policies.episodes import Episodes
from tfp_dprl.replay.frames import MID
from tfp_dprl.values.memory import is_empty
from tfp_dprl.values.q_functions import QNetwork


class GreedyPolicy(EnsemblePolicy):
    """Takes the allowed action with the highest mean value. It never explores.

    It has a state only with `memory`. A step in mid-episode that comes without it is an error.

    Made by an agent, as its `policy`.
    """

    _needs_state = True

    def frozen(self) -> "GreedyPolicy":
        """A copy as it is now, which further training does not change."""
        self.members.refresh()
        specs = self.time_step_spec, self.action_spec
        return GreedyPolicy(*specs, self.members.frozen(), None, Episodes(1, None, 0))

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        values = self.members.mean(self.members.encoder(observation))
        return self.actions.best(values, observation)

    @property
    def _network(self) -> QNetwork:
        return self.members.greedy

    def _resumed(self, step_type: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        with require(~is_empty(state) | (step_type != MID), DROPPED_STATE):
            return tf.identity(state)

    def _distribution(self, time_step: ts.TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        step = self.action(time_step, policy_state)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )
