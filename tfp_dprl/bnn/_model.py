"""A network, the units it works in, and the likelihood of data given its outputs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfp_dprl._checks import check_lengths
from tfp_dprl.bnn import _architectures, _survey
from tfp_dprl.bnn._embedding import Embedded
from tfp_dprl.bnn._inputs import Inputs
from tfp_dprl.bnn._likelihoods import Normal, RectifiedNormal
from tfp_dprl.bnn._targets import Targets
from tfp_dprl.networks import Network

# In standard deviations of y. Noise-free data would otherwise drive an estimate to 0.
MIN_NOISE = 1e-3
_MAX_LOG_FACTOR = 3.0
_MIN_ROWS_TO_EMBED = 200
_VALUES_PER_CHUNK = 2**23


@dataclasses.dataclass(frozen=True)
class Model:
    """Everything here is in standardised units. A member's noise is its level times a factor.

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

    @classmethod
    def prepare(
        cls,
        x: Any,
        y: Any,
        task: str | None,
        network: Any,
        noise: Any,
        *,
        may_embed: bool = False,
        has_loss: bool = False,
        may_vary: bool = True,
        counts: Literal["any", "normal", "ignore"] = "any",
    ) -> tuple["Model", tf.Tensor, tf.Tensor]:
        """The model for a user's arguments, and the data in its units.

        A linear network, or one of the user's, is the model as stated, and gets only scaling.
        So does y, if the user gave a noise or a loss.
        `counts` says which likelihoods the method can fit to a y of counts.
        """
        is_free = network is None or (isinstance(network, Sequence) and len(network) > 0)
        y_map = Targets.of(y, task)
        x_map = Inputs.of(x, may_tame=is_free)
        inputs, targets = _pair(x_map, y_map, x, y)
        noise, varies = None if noise is None else y_map.noise(noise), False
        if is_free and not has_loss and noise is None and y_map.classes is None:
            rows, can_survey = (
                inputs.numpy().reshape(len(inputs), -1),
                len(inputs) >= _survey.MIN_ROWS,
            )
            if counts != "ignore" and _survey.are_counts(y):
                may_link = counts == "any" and can_survey and y_map.size == 1
                linked = _survey.negative_binomial(rows, y) if may_link else None
                y_map = y_map.with_likelihood(linked or RectifiedNormal())
            elif can_survey and y_map.size == 1:
                y_map = Targets.of(y, task, _survey.choose_warp(rows, y))
            targets = y_map(y)
            may_vary = may_vary and can_survey and isinstance(y_map.likelihood, Normal)
            varies = may_vary and _survey.noise_varies(rows, targets.numpy())
        num_outputs = y_map.size * (1 + varies)
        if may_embed and network is None and x_map.columns and len(inputs) >= _MIN_ROWS_TO_EMBED:
            network = Embedded.of(x_map.flags, num_outputs)
        network = _architectures.build(network, x_map.shape, num_outputs)
        return cls(x_map, y_map, network, noise, varies), inputs, targets

    def pair(self, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows to be fitted."""
        return _pair(self.x, self.y, x, y)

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

    def outputs(self, parameters: tf.Tensor, inputs: tf.Tensor, shared: bool = True) -> tf.Tensor:
        return _architectures.apply(self.network, parameters, inputs, shared=shared)

    def outputs_in_chunks(self, parameters: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """The same, in bounded memory, and with each member's own stand-ins for NaN."""

        def outputs(rows: tf.Tensor) -> tf.Tensor:
            is_unknown = tf.math.is_nan(rows)
            if not self.x.columns or (tf.executing_eagerly() and not tf.reduce_any(is_unknown)):
                return self.outputs(parameters, rows)
            guesses = tf.constant(self.x.stand_ins(parameters.shape[0])[:, None], rows.dtype)
            return self.outputs(parameters, tf.where(is_unknown, guesses, rows), shared=False)

        if not tf.executing_eagerly():
            return outputs(inputs)
        size = max(1, _VALUES_PER_CHUNK // (len(parameters) * self.row_width))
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
        return tf.constant(np.median(members.stddev(), 1))


def _pair(x_map: Inputs, y_map: Targets, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    inputs, targets = tf.cast(x_map(x), tf.float32), y_map(y)
    check_lengths(inputs, targets)
    return tf.where(tf.math.is_nan(inputs), 0.0, inputs), targets
