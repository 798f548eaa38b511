"""A Q-function under which standard normal parameters make a prior that explores."""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot, linear
from tfp_dprl.rl.q_function import QFunction


class WhitenedQFunction(QFunction):
    """`mean + linear_std * (features @ W) + network_std * network(scales * V)`.

    The flat vector is V, then W. The linear path gives each one-hot state values of its
    own, which data from other states cannot narrow. The network's weights have variance
    2 / fan-in and its biases 1 / features, so it shrinks with the share of features that
    are active: it is a small term for one-hot observations and a full one for dense ones.

    Attributes:
      num_linear: The size of W; 0 if `linear_std` is.
    """

    def __init__(
        self, *args: Any, mean: float, linear_std: float, network_std: float, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._mean, self._linear_std, self._network_std = mean, linear_std, network_std
        self.num_linear = self.features.size * self.num_actions if linear_std else 0
        self._scales = self.network.scales(weight=math.sqrt(2), bias=self.features.size**-0.5)

    @property
    def num_parameters(self) -> int:
        return self.network.num_parameters + self.num_linear

    def __call__(
        self, parameters: tf.Tensor, observation: Any, *, shared: bool = True
    ) -> tf.Tensor:
        inner, weights = tf.split(parameters, [self.network.num_parameters, self.num_linear], -1)
        values = self._mean + self.network_term(inner, observation, shared=shared)
        if not self.num_linear:
            return values
        return values + self.linear_term(weights, self.linear_inputs(observation), shared=shared)

    def network_term(self, inner: tf.Tensor, observation: Any, *, shared: bool = True) -> tf.Tensor:
        inner = inner * self._scales
        if self.network.center.any():
            inner += self.network.center
        return self._network_std * super().__call__(inner, observation, shared=shared)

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
