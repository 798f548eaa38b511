"""Action values as a function of flat parameters and raw observations."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfp_dprl.agents._smc import mazes
from tfp_dprl.agents._smc.scaling import Features
from tfp_dprl.networks import Mlp, Network, Template
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.actions import Splitter, network_input_spec


class QFunction(tf.Module):
    """Joins a network to an observation spec, an action mask and the running scales.

    Networks work in units of the return scale, so that one learning rate and one prior
    fit rewards of any size. `unit` converts their outputs back. This object holds nothing
    large, since policies refer to it and exports take it along.

    Attributes:
      network: The built-in MLP over `features`, or the user's network as a template.
      unit: The return that an output of 1 stands for.
      limits: The range, in that unit, to which targets clip the next state's value.
      is_real_valued: Whether any observation learnt from has held more than whole numbers.
        From then on `input_gain` and `gap_weight` apply; see `Settings`.
      is_maze: Whether the task has been recognised as one; see `mazes`.
      fades_above: In `unit`. The part of a next state's value above it counts for less.
    """

    def __init__(
        self,
        observation_spec: Any,
        num_actions: int,
        *,
        q_network: Any,
        hidden_sizes: Sequence[int],
        splitter: Splitter | None,
        input_gain: float = 1.0,
        gap_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.num_actions = num_actions
        self._input_gain, self._gap_weight = float(input_gain), float(gap_weight)
        self.is_real_valued = tf.Variable(False, trainable=False)
        self.is_maze = tf.Variable(False, trainable=False)
        self.fades_above = tf.Variable(float("inf"), trainable=False)
        self._splitter = splitter
        # Behind a function, so that checkpoints and exports do not try to track the nest.
        self._dense = lambda observation: tr.dense(observation, observation_spec)
        input_spec = network_input_spec(observation_spec, num_actions, splitter)
        self.features = Features(input_spec)
        self.unit = tf.Variable(1.0, trainable=False)
        self.limits = tf.Variable([-float("inf"), float("inf")], trainable=False)
        self.network: Network = (
            Mlp(self.features.size, hidden_sizes, num_actions)
            if q_network is None
            else Template(q_network, input_spec)
        )
        if self.network.num_outputs != num_actions:
            raise ValueError(
                f"q_network has {self.network.num_outputs} outputs, but the action spec has "
                f"{num_actions} actions. Give its last layer one unit per action."
            )

    @property
    def num_parameters(self) -> int:
        return self.network.num_parameters

    @property
    def suits_xla(self) -> bool:
        """Users' code may hold operations that XLA lacks, and its convolutions are slow."""
        return isinstance(self.network, Mlp) and self._splitter is None

    def __call__(
        self, parameters: tf.Tensor, observation: Any, *, shared: bool = True
    ) -> tf.Tensor:
        """Values in units of the return scale, `[members, batch, actions]`.

        Unless `shared`, member i sees only observation i, and the batch size is 1.
        """
        if isinstance(self.network, Mlp):
            inputs = self.feature_vectors(observation)
            if self._input_gain != 1 and not isinstance(inputs, OneHot):
                inputs *= tf.where(self.is_real_valued, self._input_gain, 1.0)
        else:
            inputs = self._network_input(self._dense(observation))
        if not shared:
            inputs = tf.nest.map_structure(lambda x: x[:, None], inputs)
        return self.network(parameters, inputs, shared=shared)

    def in_rewards_units(self, parameters: tf.Tensor, observation: Any) -> tf.Tensor:
        """Values as users read them, with the gaps that `targets` widened narrowed again."""
        values = self(parameters, observation)
        return (values + self._widening() * self._gaps(values, observation)) * self.unit

    def feature_vectors(self, observation: Any) -> tf.Tensor | OneHot:
        if isinstance(observation, OneHot) and self._splitter is None:
            return observation
        return self.features(self._network_input(self._dense(observation)))

    def observe(self, observation: Any) -> None:
        self.features.observe(self._network_input(observation))

    def allowed(self, observation: Any) -> tf.Tensor:
        """Which actions may be taken, `[batch, actions]`."""
        if self._splitter is None:
            return tf.fill([tr.batch_size(observation), self.num_actions], True)
        return tf.cast(self._splitter(self._dense(observation))[1], tf.bool)

    def masked(self, values: tf.Tensor, observation: Any) -> tf.Tensor:
        """`values` with minus infinity for the actions that may not be taken."""
        if self._splitter is None:
            return values
        return tf.where(self.allowed(observation), values, -float("inf"))

    def taken(self, parameters: tf.Tensor, batch: tr.Transition) -> tf.Tensor:
        """Each member's value of the action taken, `[members, batch]`."""
        values = self(parameters, batch.observation)
        return tf.reduce_sum(values * tf.one_hot(batch.action, self.num_actions), -1)

    def targets(self, parameters: tf.Tensor, batch: tr.Transition, gamma: float) -> tf.Tensor:
        """Each member's TD target, `[members, batch]`. Masked actions do not enter it."""
        values = self(parameters, batch.next_observation)
        best = tf.reduce_max(self.masked(values, batch.next_observation), -1)
        # A state that allows no action, as terminal ones often do, is worth nothing.
        clipped = tf.maximum(tf.minimum(best, self.limits[1]), self.limits[0])
        best = tf.where(best == -float("inf"), 0.0, clipped)
        best -= (1 - mazes.OPTIMISM_DISCOUNT) * tf.nn.relu(best - self.fades_above)
        targets = batch.reward / self.unit + gamma * batch.discount * best
        widening = self._widening()

        def widened() -> tf.Tensor:
            gaps = self._gaps(self(parameters, batch.observation), batch.observation)
            taken = tf.one_hot(batch.action, self.num_actions)
            return targets - widening * tf.reduce_sum(gaps * taken, -1)

        return tf.stop_gradient(tf.cond(widening > 0, widened, lambda: targets))

    def _widening(self) -> tf.Tensor:
        """The share of an action's gap by which its target is lowered."""
        otherwise = tf.where(self.is_real_valued, self._gap_weight, 0.0)
        return tf.where(self.is_maze, mazes.GAP_WEIGHT, otherwise)

    def _gaps(self, values: tf.Tensor, observation: Any) -> tf.Tensor:
        """How far each action falls short of the best allowed one."""
        best = tf.reduce_max(self.masked(values, observation), -1, keepdims=True)
        return tf.nn.relu(best - values)

    def _network_input(self, observation: Any) -> Any:
        return observation if self._splitter is None else self._splitter(observation)[0]
