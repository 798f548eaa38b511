"""What an agent hands to its algorithm, and what it asks of it."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.exploration import Exploration
from tfp_dprl.learning.fitted_values import Descent, FittedValues
from tfp_dprl.learning.learner import Learner, Sample
from tfp_dprl.learning.optimism import Optimism
from tfp_dprl.replay.data import Data
from tfp_dprl.replay.sampling import View
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import Encoded, Encoder, QFunction


def default_width(num_inputs: int) -> int:
    """Width makes values finer. With many inputs the first layer is most of a step's cost."""
    return 128 if num_inputs <= 1024 else 64


class Parts(NamedTuple):
    """What the agent has made of its arguments. `spec` is that of the observations."""

    spec: Any
    encoder: Encoder
    function: QFunction
    settings: Any
    optimizer: Any
    gamma: float
    return_scale: float | None

    @property
    def descent(self) -> Descent:
        return Descent(*(getattr(self.settings, name) for name in Descent._fields))

    def exploration(
        self,
        prior_reward: float,
        seed: tf.Tensor,
        base: BaseMeasure | None = None,
        concentration: float | None = None,
    ) -> Exploration:
        return Exploration(
            self.encoder,
            [default_width(self.encoder.input_scale.size)] * 2,
            self.descent,
            concentration=float(
                self.settings.concentration if concentration is None else concentration
            ),
            prior_reward=prior_reward,
            base=base,
            seed=seed,
        )

    def learner(
        self,
        seed: tf.Tensor,
        *,
        members: int = 1,
        exploration: Exploration | None = None,
        prior: Callable[[Encoded], tf.Tensor] | None = None,
        follows_rewards: bool = True,
    ) -> Learner:
        own_seed, network_seed = _seeds.split(seed)
        initial = self.function.network.initial_parameters(members, seed=network_seed)
        averaged = self.settings.normalize
        return Learner(
            self.encoder,
            FittedValues(self.function, initial, self.descent, self.optimizer, averaged=averaged),
            exploration,
            self.settings,
            gamma=self.gamma,
            return_scale=self.return_scale,
            prior=prior,
            follows_rewards=follows_rewards,
            seed=own_seed,
        )


class Posterior(tf.Module, abc.ABC):
    """Members that learn from transitions. Both training loops feed the same one.

    Attributes:
      diagnostics: Scalars for `LossInfo.extra`.
    """

    members: Members

    def __init__(self, learner: Learner, settings: Any) -> None:
        super().__init__()
        self.learner, self._settings = learner, settings
        self.diagnostics = {"return_scale": tf.Variable(learner.return_scale(), trainable=False)}

    @property
    def optimism(self) -> Optimism | None:
        exploration = self.learner.exploration
        return None if exploration is None else exploration.optimism

    def is_due(self, data: Data) -> tf.Tensor:
        """Whether to call `update` now."""
        return data.is_due(self._settings.refit_period)

    @abc.abstractmethod
    def update(self, data: View) -> None:
        """Learns from the store."""

    @abc.abstractmethod
    def update_from_sample(self, sample: Sample) -> None:
        """Makes one step on a sample from the user's replay buffer."""

    def finish_update(self) -> None:
        self.members.updates.assign_add(1)
        self.diagnostics["return_scale"].assign(self.learner.return_scale())
