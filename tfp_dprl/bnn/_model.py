"""A network, the units it works in, and the likelihood of data given its outputs."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl._checks import check_lengths
from tfp_dprl.bnn import _architectures
from tfp_dprl.bnn._head import Head
from tfp_dprl.bnn._inputs import Inputs
from tfp_dprl.bnn._targets import Targets
from tfp_dprl.networks import Network

# In standard deviations of y. Noise-free data would otherwise drive an estimate to 0.
MIN_NOISE = 1e-3
_MAX_LOG_FACTOR = 3.0
_VALUES_PER_CHUNK = 2**23


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Everything here is in standardised units. A member's noise is its level times a factor.

    Two models are equal if they compute alike in those units, so that one graph serves both.

    Attributes:
      noise: `[outputs]` if it was given, and None if it is to be estimated or has no meaning.
      varies: Whether the network has a second set of outputs, which give the factors' logs.
      power: If not None, all members use the mean of those logs, times this.
    """

    x: Inputs
    y: Targets
    network: Network
    noise: tf.Tensor | None = None
    varies: bool = False
    power: float | None = None
    head: Head = dataclasses.field(default_factory=Head)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)

    @property
    def _structure(self) -> Hashable:
        x = tuple(self.x.shape), self.x.offset
        y = self.y.size, self.is_regression, self.y.likelihood
        noise = None if self.noise is None else tuple(self.noise.numpy()), self.varies, self.power
        return x, y, noise, self.head, _architectures.identity(self.network)

    def pair(self, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows to be fitted."""
        return pair(self.x, self.y, x, y)

    def admitting(self, inputs: tf.Tensor, targets: tf.Tensor) -> "Model":
        """With limits on predictions that leave room for these further rows."""
        values, y = targets.numpy().astype(float), self.y
        if y.warp:
            y = dataclasses.replace(y, warp=y.warp.admitting(values * y.scale + y.center))
        if self.x.offset is not None:
            values = values / np.exp(inputs[:, self.x.offset, None])
        return dataclasses.replace(self, y=y, head=self.head.admitting(values))

    @property
    def is_regression(self) -> bool:
        return self.y.classes is None

    @property
    def estimates_noise(self) -> bool:
        return self.is_regression and self.noise is None

    @property
    def row_width(self) -> int:
        """Roughly how many inputs and activations one member holds for one row."""
        units = sum(shape[-1] for shape in self.network.shapes if len(shape) > 1)
        return math.prod(self.x.shape) + units + len(getattr(self.network, "waves", ()))

    @property
    def values_per_chunk(self) -> int:
        """How many pairs of a member and a row are computed at once."""
        return _VALUES_PER_CHUNK // self.row_width

    def outputs(
        self, parameters: tf.Tensor, inputs: tf.Tensor, shared: bool = True, limited: bool = False
    ) -> tf.Tensor:
        """`[members, rows, outputs]`. They are `limited` for predictions."""
        seen = inputs if self.x.offset is None else inputs * ~self.x.is_offset
        outputs = _architectures.apply(self.network, parameters, seen, shared=shared)
        places, *logs = tf.split(outputs, 2, -1) if self.varies else [outputs]
        places = self.head(places, limited=limited)
        if self.x.offset is not None:
            is_first = np.arange(self.y.num_outputs) < self.y.size
            places += inputs[..., self.x.offset, None] * is_first
        return tf.concat([places, *logs], -1)

    def outputs_in_chunks(self, parameters: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """The same, in bounded memory, and with each member's own stand-ins for NaN."""

        def outputs(rows: tf.Tensor) -> tf.Tensor:
            is_unknown = tf.math.is_nan(rows)
            if not self.x.columns or (tf.executing_eagerly() and not tf.reduce_any(is_unknown)):
                return self.outputs(parameters, rows, limited=True)
            guesses = tf.constant(self.x.stand_ins(parameters.shape[0])[:, None], rows.dtype)
            rows = tf.where(is_unknown, guesses, rows)
            return self.outputs(parameters, rows, shared=False, limited=True)

        if not tf.executing_eagerly():
            return outputs(inputs)
        size = max(1, self.values_per_chunk // len(parameters))
        return tf.concat([outputs(inputs[i : i + size]) for i in range(0, len(inputs), size)], 1)

    def split(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The means or logits, and the logs of the noise's factors."""
        if not self.varies:
            return outputs, tf.zeros([1, 1, 1], outputs.dtype)
        means, logs = tf.split(outputs, 2, -1)
        logs = _MAX_LOG_FACTOR * tf.tanh(logs / _MAX_LOG_FACTOR)
        return means, logs if self.power is None else self.power * tf.reduce_mean(logs, 0, True)

    def normals(self, outputs: tf.Tensor, levels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each member's mean and noise at each row, from its `levels`, `[members, outputs]`."""
        means, logs = self.split(outputs)
        return means, tf.cast(levels, means.dtype)[..., None, :] * tf.exp(logs)

    def log_likelihood(
        self, outputs: tf.Tensor, targets: tf.Tensor, levels: tf.Tensor | None
    ) -> tf.Tensor:
        """`[members, rows]`, from `[members, rows, outputs]`. Classes have no `levels`."""
        if levels is None:
            return tf.reduce_sum(targets * tf.nn.log_softmax(outputs), -1)
        return tf.reduce_sum(
            self.y.likelihood.log_prob(targets, *self.normals(outputs, levels)), -1
        )

    def predicted(self, outputs: tf.Tensor, levels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`normals` to predict with, both `[members, rows, outputs]`."""
        means, noise = self.y.limited(*self.normals(outputs, levels))
        return means, noise + tf.zeros_like(means)

    def typical_noise(self, parameters: tf.Tensor, levels: Any, inputs: tf.Tensor) -> Any:
        """`[members, outputs]` in y's units: the median over some of `inputs`."""
        if levels is None or (self.y.is_plain and not self.varies):
            return None
        outputs = self.outputs_in_chunks(parameters, inputs[:: len(inputs) // 500 + 1])
        members = self.y.distribution(*self.predicted(tf.cast(outputs, self.y.dtype), levels))
        try:
            return tf.constant(np.median(members.stddev(), 1))
        except NotImplementedError:  # A user's distribution may have none.
            return tf.fill([len(parameters), self.y.size], np.nan)


def pair(x_map: Inputs, y_map: Targets, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    inputs, targets = tf.cast(x_map(x), tf.float32), y_map(y)
    check_lengths(inputs, targets)
    return tf.where(tf.math.is_nan(inputs), 0.0, inputs), targets
