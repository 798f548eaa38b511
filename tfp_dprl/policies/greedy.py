"""The policy to evaluate and deploy."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts

from tfp_dprl.policies.base import EnsemblePolicy
from tfp_dprl.policies.episodes import Episodes


class GreedyPolicy(EnsemblePolicy):
    """Takes the allowed action with the highest mean value. It has no state, and never explores.

    Made by an agent, as its `policy`.
    """

    def frozen(self) -> "GreedyPolicy":
        """A copy as it is now, which further training does not change."""
        self.members.refresh()
        specs = self.time_step_spec, self.action_spec
        return GreedyPolicy(*specs, self.members.frozen(), None, Episodes(1, None, 0))

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        values = self.members.mean(self.members.encoder(observation))
        return self.actions.best(values, observation)

    def _distribution(self, time_step: ts.TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        step = self.action(time_step)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )
