"""The agents' built-in network."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.networks import Mlp, Network
from tfp_dprl.rl.inputs import Vectors, product

_BIAS_SPREAD = 0.1  # Without first biases, normalising would hide how long the input is.
_OUTPUT_GAIN = 0.01  # Values start flat, so that the first targets hold no noise.
_VARIANCE_FLOOR = 1e-5


class PlainMlp(Mlp):
    """An `Mlp` over `Vectors`."""

    def __call__(self, parameters: tf.Tensor, inputs: Vectors, *, shared: bool = True) -> tf.Tensor:
        tensors = self.unflatten(parameters)
        return _dense(product(inputs, tensors[0], shared=shared) + tensors[1][:, None], tensors[2:])


class ValueMlp(Network):
    """ReLU layers, the first one normalised, that give a state's value and each advantage.

    With the value apart, what one action teaches about a state reaches the others. The first
    tensor is a switch that is never trained: at 0 it leaves the normalisation out, so that any
    plain MLP is one of these.
    """

    def __init__(self, num_inputs: int, hidden_sizes: Sequence[int], num_actions: int) -> None:
        super().__init__(
            [(1,), *Mlp(num_inputs, hidden_sizes, num_actions + 1).shapes], num_actions
        )
        self._has_hidden = bool(hidden_sizes)
        self.center[0] = 1

    def __call__(self, parameters: tf.Tensor, inputs: Vectors, *, shared: bool = True) -> tf.Tensor:
        switch, weights, bias, *later = self.unflatten(parameters)
        first = product(inputs, weights, shared=shared) + bias[:, None]
        if later:
            first = normalised(first, switch[:, None] > 0)
        advantages, value = tf.split(_dense(first, later), [self.num_outputs, 1], -1)
        return advantages + (value - tf.reduce_mean(advantages, -1, keepdims=True))

    def scales(self, *, weight: float = 1.0, bias: float = 1.0) -> np.ndarray:
        scales = super().scales(weight=weight, bias=bias)
        scales[0] = 0
        return scales

    def initial_parameters(self, members: int, *, seed: _seeds.Seed | None) -> tf.Tensor:
        spreads = np.split(self.scales(bias=0.0), np.cumsum(self._sizes)[:-1])
        spreads[2] += _BIAS_SPREAD * self._has_hidden
        spreads[-2] *= _OUTPUT_GAIN
        noise = tf.random.stateless_normal([members, self.num_parameters], _seeds.as_pair(seed))
        return self.center + np.concatenate(spreads) * noise


def normalised(layer: tf.Tensor, is_on: tf.Tensor | bool = True) -> tf.Tensor:
    """With mean 0 and variance 1 along the last axis."""
    layer -= tf.where(is_on, tf.reduce_mean(layer, -1, keepdims=True), 0.0)
    variance = tf.reduce_mean(tf.square(layer), -1, keepdims=True) + _VARIANCE_FLOOR
    return layer * tf.where(is_on, tf.math.rsqrt(variance), 1.0)


def _dense(outputs: tf.Tensor, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    for weights, bias in zip(tensors[::2], tensors[1::2], strict=True):
        hidden = tf.nn.relu(outputs)
        if weights.shape[0] == 1:  # XLA's batched products are slow, even for a batch of one.
            outputs = tf.matmul(tf.squeeze(hidden, 0), tf.squeeze(weights, 0))[None]
        else:
            outputs = tf.matmul(hidden, weights)
        outputs += bias[:, None]
    return outputs
