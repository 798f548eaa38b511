"""The default network for tables, after RealMLP (Holzmüller et al., 2024)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Mlp, Network

_WAVES_PER_INPUT, _MOST_WAVES = 4, 400
_FREQUENCY, _AMPLITUDE = 4.0, 0.3
_GAIN_SPEED = 3.0  # Beside the other parameters, so that useless inputs soon fade.
_WEIGHT_DECAY = 0.1


class Embedded(Network):
    """An MLP that also sees a few cosines of each numeric input, with learnt frequencies.

    They let it bend sharply along one column, as trees do. Each input has a learnt gain too.

    Attributes:
      waves: For each cosine, the position of its input.
      decay: `[num_parameters]`: the weight decay, per unit of learning rate.
    """

    def __init__(
        self, num_inputs: int, waves: Sequence[int], hidden_sizes: Sequence[int], num_outputs: int
    ) -> None:
        self.waves, self.hidden_sizes = list(waves), list(hidden_sizes)
        self._mlp = Mlp(num_inputs + len(waves), hidden_sizes, num_outputs)
        super().__init__(
            [(num_inputs,), (len(waves),), (len(waves),), *self._mlp.shapes], num_outputs
        )
        self.decay = np.repeat([_WEIGHT_DECAY * (len(s) > 1) for s in self.shapes], self._sizes)

    @classmethod
    def of(cls, flags: Any, hidden_sizes: Sequence[int], num_outputs: int) -> "Embedded":
        numeric = [index for index, is_flag in enumerate(flags) if not is_flag]
        repeats = min(_WAVES_PER_INPUT, _MOST_WAVES // max(len(numeric), 1))
        return cls(len(flags), numeric * repeats, hidden_sizes, num_outputs)

    def scales(self, *, weight: float = 1.0, bias: float = 1.0) -> np.ndarray:
        own = np.repeat(np.array([0, _FREQUENCY, math.pi], np.float32), self._sizes[:3])
        return np.concatenate([own, self._mlp.scales(weight=weight, bias=bias)])

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        *own, rest = tf.split(parameters, [*self._sizes[:3], self._mlp.num_parameters], -1)
        gains, frequencies, phases = (part[:, None] for part in own)
        places, gains = tf.constant(self.waves, tf.int32), 1 + _GAIN_SPEED * gains
        # The gains go into the frequencies and weights, which are far fewer than the inputs.
        frequencies *= tf.gather(gains, places, axis=-1)
        waves = tf.cos(tf.gather(inputs, places, axis=-1) * frequencies + phases)
        weights, *later = self._mlp.unflatten(rest)
        plain, waved = tf.split(weights, [self._sizes[0], len(self.waves)], 1)
        outputs = inputs @ (tf.linalg.matrix_transpose(gains) * plain)
        outputs += waves @ (_AMPLITUDE * waved) + later[0][:, None]
        for weights, bias in zip(later[1::2], later[2::2], strict=True):
            outputs = tf.nn.relu(outputs) @ weights + bias[:, None]
        return outputs
