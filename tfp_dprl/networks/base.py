"""What every network shares: the layout of its tensors in one flat vector."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds

_MAX_PARAMETERS = 2**27


class Network(abc.ABC):
    """A network that owns no variables: its parameters are an argument.

    Attributes:
      shapes: The shape of each parameter tensor, in the order of the flat vector.
      num_parameters: The length of the flat vector.
      num_outputs: The width of the output.
      center: `[num_parameters]`. Where initial values and priors are centred: zero,
        except for such things as the gains of a layer normalisation.
    """

    def __init__(self, shapes: Sequence[Sequence[int]], num_outputs: int) -> None:
        self.shapes = tuple(tuple(shape) for shape in shapes)
        self._sizes = [math.prod(shape) for shape in self.shapes]
        self.num_parameters = sum(self._sizes)
        if self.num_parameters > _MAX_PARAMETERS:
            raise ValueError(
                f"{self.num_parameters:,} parameters are more than {_MAX_PARAMETERS:,}, and an "
                "ensemble holds many copies. Use a smaller network."
            )
        self.num_outputs = num_outputs
        self.center = np.zeros(self.num_parameters, np.float32)

    @abc.abstractmethod
    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        """Evaluates every member.

        Args:
          parameters: `[members, num_parameters]`.
          inputs: `[batch, ...]`, or `[members, batch, ...]` if not `shared`.
          shared: Whether all members see the same inputs.

        Returns:
          `[members, batch, num_outputs]`.
        """

    def unflatten(self, parameters: tf.Tensor | list[tf.Tensor]) -> list[tf.Tensor]:
        """Cuts `[members, num_parameters]` into one `[members, *shape]` per tensor.

        A list is taken to be cut already, so every network also accepts this form.
        """
        if isinstance(parameters, list):
            return [tf.convert_to_tensor(part) for part in parameters]
        parts = tf.split(parameters, self._sizes, axis=-1)
        return [
            tf.reshape(part, [-1, *shape]) for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def scales(self, *, weight: float = 1.0, bias: float = 1.0) -> np.ndarray:
        """Standard deviations, `[num_parameters]`: `weight / sqrt(fan_in)`, or `bias`."""
        per_tensor = [
            weight / math.sqrt(math.prod(shape[:-1])) if len(shape) > 1 else bias
            for shape in self.shapes
        ]
        return np.repeat(np.array(per_tensor, np.float32), self._sizes)

    def initial_parameters(self, members: int, *, seed: _seeds.Seed | None) -> tf.Tensor:
        """Starting points for gradient descent, `[members, num_parameters]`."""
        noise = tf.random.stateless_truncated_normal(
            [members, self.num_parameters], _seeds.as_pair(seed)
        )
        return self.center + self.scales(bias=0.0) * noise
