"""The policy to evaluate and deploy."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts

from tfp_dprl.policies.base import EnsemblePolicy


class GreedyPolicy(EnsemblePolicy):
    """Takes the allowed action with the highest mean fitted value over the members. Stateless.

    Where the local prior raises `q_values`, it counts against the action here, so this policy
    does not try one for being unknown.

    Made by an agent, as its `policy`.
    """

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        return self.model.actions.best(self._mean(self._exploited(observation)), observation)

    def _exploited(self, observation: Any) -> tf.Tensor:
        return self.model.exploit(self.members, observation)

    def _distribution(self, time_step: ts.TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        step = self.action(time_step)
        return step._replace(
            action=tf.nest.map_structure(tfp.distributions.Deterministic, step.action)
        )
