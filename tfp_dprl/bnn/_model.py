"""A network, the units it works in, and the likelihood of data given its outputs."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tfp_dprl.bnn import _architectures
from tfp_dprl.bnn._encoding import Encoding
from tfp_dprl.networks import Network

# In standard deviations of y. Noise-free data would otherwise drive an estimate to 0.
MIN_NOISE = 1e-3
_VALUES_PER_CHUNK = 2**23


@dataclasses.dataclass(frozen=True)
class Model:
    """Everything here is in standardised units.

    Attributes:
      noise: `[outputs]` if it was given, and None if it is to be estimated or has no meaning.
    """

    encoding: Encoding
    network: Network
    noise: tf.Tensor | None = None

    @classmethod
    def prepare(
        cls, x: Any, y: Any, task: str | None, network: Any, noise: Any
    ) -> tuple["Model", tf.Tensor, tf.Tensor]:
        """The model for a user's arguments, and the data in its units."""
        encoding = Encoding.of(x, y, task)
        inputs, targets = encoding.pair(x, y)
        noise = None if noise is None else encoding.noise(noise)
        return cls(encoding, _architectures.build(network, encoding), noise), inputs, targets

    @property
    def is_regression(self) -> bool:
        return self.encoding.classes is None

    @property
    def estimates_noise(self) -> bool:
        return self.is_regression and self.noise is None

    @property
    def row_width(self) -> int:
        """Roughly how many inputs and activations one member holds for one row."""
        units = sum(shape[-1] for shape in self.network.shapes if len(shape) > 1)
        return math.prod(self.encoding.input_shape) + units

    def outputs(self, parameters: tf.Tensor, inputs: tf.Tensor, shared: bool = True) -> tf.Tensor:
        return _architectures.apply(self.network, parameters, inputs, shared=shared)

    def outputs_in_chunks(self, parameters: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """The same, with the memory of the hidden layers bounded however many rows there are."""
        if not tf.executing_eagerly():
            return self.outputs(parameters, inputs)
        size = max(1, _VALUES_PER_CHUNK // (len(parameters) * self.row_width))
        starts = range(0, len(inputs), size)
        return tf.concat([self.outputs(parameters, inputs[i : i + size]) for i in starts], 1)

    def log_likelihood(
        self, outputs: tf.Tensor, targets: tf.Tensor, noise: tf.Tensor | None
    ) -> tf.Tensor:
        """`[members, rows]`, from `[members, rows, outputs]` and noise `[members, outputs]`."""
        if noise is None:
            return tf.reduce_sum(targets * tf.nn.log_softmax(outputs), -1)
        noise = noise[..., None, :]
        terms = -0.5 * tf.square((targets - outputs) / noise)
        return tf.reduce_sum(terms - tf.math.log(noise * math.sqrt(2 * math.pi)), -1)
