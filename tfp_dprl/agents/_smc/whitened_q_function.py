"""A Q-function under which standard normal parameters make a prior that explores."""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl.agents._smc.q_function import QFunction
from tfp_dprl.networks.mlp import OneHot, linear
from tfp_dprl.rl import transitions as tr


class WhitenedQFunction(QFunction):
    """`mean + linear_std * (features @ W) + network_std * network(scales * V)`.

    The flat vector is V, then W. `scales` gives the network's weights variance 2 / fan-in
    and its biases 1 / features.

    On one-hot features the network is multiplied by `one_hot_share`. They say nothing of
    which states are alike, so all that a network can carry from one to another is "values
    are low everywhere", and a posterior that has learnt this stops exploring. The linear
    path gives each such state values of its own.

    Attributes:
      num_linear: The size of W; 0 if `linear_std` is.
    """

    def __init__(
        self,
        *args: Any,
        mean: float,
        linear_std: float,
        network_std: float,
        one_hot_share: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._mean, self._linear_std, self._network_std = mean, linear_std, network_std
        self._one_hot_share = one_hot_share if linear_std else 1.0
        self.num_linear = self.features.size * self.num_actions if linear_std else 0
        self._scales = self.network.scales(weight=math.sqrt(2), bias=self.features.size**-0.5)

    @property
    def num_parameters(self) -> int:
        return self.network.num_parameters + self.num_linear

    def ignores_network(self, observation: Any) -> bool:
        """Whether the form of `observation` shows that W alone decides its values."""
        return (
            not self._one_hot_share and self._splitter is None and isinstance(observation, OneHot)
        )

    def __call__(
        self, parameters: tf.Tensor, observation: Any, *, shared: bool = True
    ) -> tf.Tensor:
        """As for `QFunction`. Where `ignores_network`, `parameters` may be W alone."""
        inner, weights = tf.split(
            parameters, [parameters.shape[1] - self.num_linear, self.num_linear], 1
        )
        values = self._mean
        if not self.ignores_network(observation):
            values += self.network_term(inner, observation, shared=shared)
        if self.num_linear:
            values += self.linear_term(weights, self.linear_inputs(observation), shared=shared)
        return values

    def network_term(self, inner: tf.Tensor, observation: Any, *, shared: bool = True) -> tf.Tensor:
        inner = inner * self._scales
        if self.network.center.any():
            inner += self.network.center
        is_one_hot = tr.one_hot_position(self.feature_vectors(observation)) >= 0
        factor = self._network_std * tf.where(is_one_hot, self._one_hot_share, 1.0)
        factor = factor[:, None] if shared else factor[:, None, None]
        return factor * super().__call__(inner, observation, shared=shared)

    def linear_inputs(self, observation: Any) -> tf.Tensor | OneHot:
        """The features, shortened to length 1 at most, so that many are no louder than one."""
        features = self.feature_vectors(observation)
        if isinstance(features, OneHot):
            return features
        return features * tf.math.rsqrt(tf.maximum(tf.reduce_sum(features**2, 1, True), 1.0))

    def linear_term(
        self, weights: tf.Tensor, inputs: tf.Tensor | OneHot, *, shared: bool = True
    ) -> tf.Tensor:
        weights = tf.reshape(weights, [-1, self.features.size, self.num_actions])
        if not shared:
            inputs = tf.nest.map_structure(lambda x: x[:, None], inputs)
        return self._linear_std * linear(inputs, weights, shared=shared)
