"""The agents' built-in networks."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.networks import Mlp, Network
from tfp_dprl.networks.mlp import linear, product
from tfp_dprl.values.inputs import Vectors

_VARIANCE_FLOOR = 1e-5


class DuelingMlp(Network):
    """Normalised ReLU layers that give a state's value and each advantage (Wang et al., 2016).

    With the value apart, what one action teaches about a state reaches the others.
    """

    def __init__(self, num_inputs: int, hidden_sizes: Sequence[int], num_actions: int) -> None:
        super().__init__(Mlp(num_inputs, hidden_sizes, num_actions + 1).shapes, num_actions)
        # So that a step of the optimizer moves the output alike at any width.
        self._gain = 4 / math.sqrt(hidden_sizes[-1]) if hidden_sizes else 1.0

    def __call__(self, parameters: tf.Tensor, inputs: Vectors, *, shared: bool = True) -> tf.Tensor:
        weights, bias, *later = self.unflatten(parameters)
        outputs = linear(inputs, weights, shared=shared)
        for weights, next_bias in zip(later[::2], later[1::2], strict=True):
            hidden, bias = tf.nn.relu(normalised(outputs + bias[:, None])), next_bias
            if weights.shape[0] == 1:  # XLA's batched products are slow, even for a batch of one.
                outputs = product(tf.squeeze(hidden, 0), tf.squeeze(weights, 0))[None]
            else:
                outputs = tf.matmul(hidden, weights)
        advantages, value = tf.split(
            self._gain * outputs + bias[:, None], [self.num_outputs, 1], -1
        )
        return advantages + (value - tf.reduce_mean(advantages, -1, keepdims=True))

    def initial_parameters(self, members: int, *, seed: _seeds.Seed | None) -> tf.Tensor:
        """Values start flat, so that the first targets hold no noise."""
        spreads = np.split(self.scales(bias=0.0), np.cumsum(self._sizes)[:-1])
        # Without first biases, normalising would hide how long the input is.
        spreads[1] += 0.67 * spreads[0][0]
        spreads[-2][:] = spreads[-1][:] = 0
        noise = tf.random.stateless_normal([members, self.num_parameters], _seeds.as_pair(seed))
        return np.concatenate(spreads) * noise


def normalised(layer: tf.Tensor) -> tf.Tensor:
    """With mean 0 and variance 1 along the last axis."""
    layer -= tf.reduce_mean(layer, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(layer), -1, keepdims=True)
    return layer * tf.math.rsqrt(variance + _VARIANCE_FLOOR)


class SkipMlp(Network):
    """An MLP, plus a linear map from its inputs to its outputs, whose weights come first.

    On one-hot inputs that map is a table, so each state and action has a parameter of its own.
    """

    def __init__(self, num_inputs: int, hidden_sizes: Sequence[int], num_actions: int) -> None:
        self._mlp = Mlp(num_inputs, hidden_sizes, num_actions)
        super().__init__([(num_inputs, num_actions), *self._mlp.shapes], num_actions)

    def __call__(self, parameters: tf.Tensor, inputs: Vectors, *, shared: bool = True) -> tf.Tensor:
        skip, *rest = self.unflatten(parameters)
        return linear(inputs, skip, shared=shared) + self._mlp(rest, inputs, shared=shared)


ARCHITECTURES: dict[str, Callable[[int, Sequence[int], int], Network]] = {
    "dueling": DuelingMlp,
    "plain": Mlp,
    "layer_norm": functools.partial(Mlp, activation=lambda x: tf.nn.relu(normalised(x))),
    "skip": SkipMlp,
}
