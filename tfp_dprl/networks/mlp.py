"""The built-in multilayer perceptron."""

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.networks.base import Network


class OneHot(NamedTuple):
    """One-hot vectors given by the position of their 1, so that a layer is a gather.

    Attributes:
      rest: Any further entries, `[batch, entries]`, which come after them.
    """

    position: tf.Tensor
    rest: Any = ()


def product(rows: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`rows @ matrix`. XLA fuses a lone row's product into a loop that is ten times slower."""
    if rows.shape[0] == 1:
        return tf.matmul(tf.concat([rows, rows], 0), matrix)[:1]
    return tf.matmul(rows, matrix)


def linear(inputs: tf.Tensor | OneHot, weights: tf.Tensor, *, shared: bool = True) -> tf.Tensor:
    """Multiplies inputs by `[members, in, out]` weights, giving `[members, batch, out]`."""
    if isinstance(inputs, OneHot):
        members, size = tf.shape(weights)[0], weights.shape[1]
        # Rows of one matrix: the gradient of a gather along another axis is far slower.
        rows = tf.range(members)[:, None] * size + inputs.position
        outputs = tf.gather(tf.reshape(weights, [-1, weights.shape[2]]), rows)
        if tf.is_tensor(inputs.rest):
            outputs += linear(inputs.rest, weights[:, -inputs.rest.shape[-1] :], shared=shared)
        return outputs
    if weights.shape[0] == 1 and shared:
        return product(inputs, tf.squeeze(weights, 0))[None]
    return tf.matmul(inputs, weights)


class Mlp(Network):
    """Dense layers with an activation between them; no hidden layers make it linear.

    The flat vector holds each layer's weights, `[in, out]`, and then its bias.
    """

    def __init__(
        self,
        num_inputs: int,
        hidden_sizes: Sequence[int],
        num_outputs: int,
        *,
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.nn.relu,
    ) -> None:
        if not isinstance(hidden_sizes, Sequence):
            raise ValueError(f"hidden_sizes must be a list such as [50, 50], got {hidden_sizes!r}.")
        sizes = [num_inputs, *hidden_sizes, num_outputs]
        if not all(isinstance(size, numbers.Integral) and size > 0 for size in sizes):
            raise ValueError(
                "num_inputs, hidden_sizes and num_outputs must be positive integers, "
                f"got {num_inputs!r}, {hidden_sizes!r} and {num_outputs!r}."
            )
        shapes = [shape for pair in itertools.pairwise(sizes) for shape in (pair, pair[1:])]
        super().__init__(shapes, num_outputs)
        self.activation = activation

    def __call__(
        self, parameters: tf.Tensor, inputs: tf.Tensor | OneHot, *, shared: bool = True
    ) -> tf.Tensor:
        tensors = self.unflatten(parameters)
        outputs = linear(inputs, tensors[0], shared=shared) + tensors[1][:, None]
        for weights, bias in zip(tensors[2::2], tensors[3::2], strict=True):
            outputs = tf.matmul(self.activation(outputs), weights) + bias[:, None]
        return outputs
