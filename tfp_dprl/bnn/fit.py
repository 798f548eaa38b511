"""The one result type: equally weighted networks, and predictions from them."""

import dataclasses
import os
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _archives
from tfp_dprl._checks import check_fraction, check_size
from tfp_dprl.bnn import _architectures
from tfp_dprl.bnn._model import Model

FORMAT_VERSION = 1


class Uncertainty(NamedTuple):
    """Two parts that add up to the predictive variance or, for classes, entropy in nats.

    Attributes:
      epistemic: The members' disagreement, which more data would reduce.
      aleatoric: What remains for any one member.
    """

    epistemic: tf.Tensor
    aleatoric: tf.Tensor


class Fit:
    """A sample of networks from a posterior. Made by the `fit_*` functions and `load`.

    Methods take x in the form that was fitted, and answer in y's own units.

    Attributes:
      info: The method's name and its diagnostics.
    """

    def __init__(
        self, model: Model, parameters: tf.Tensor, noise: tf.Tensor | None, info: dict[str, Any]
    ) -> None:
        self._model, self._parameters, self.info = model, parameters, info
        shape = [self.num_members, model.encoding.num_outputs]
        self._noise = None if noise is None else tf.broadcast_to(noise, shape)

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else f"{len(self.classes)} classes"
        return f"<{type(self).__name__}: {self.info['method']}, {self.num_members} members, {task}>"

    @property
    def num_members(self) -> int:
        """The size of the sample."""
        return self._parameters.shape[0]

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, in the order of the probabilities; None for regression."""
        classes = self._model.encoding.classes
        return None if classes is None else np.array(classes)

    @property
    def noise(self) -> tf.Tensor | None:
        """Each member's noise standard deviation, `[members, outputs]`; None for classes."""
        return None if self._noise is None else self._noise * self._model.encoding.y_scale

    def functions(self, x: Any) -> tf.Tensor:
        """`[members, rows, outputs]`: each member's mean of y, or its class probabilities."""
        outputs = self._outputs(x)
        return self._in_own_units(outputs) if self.classes is None else tf.nn.softmax(outputs)

    def predict(self, x: Any) -> tfd.Distribution:
        """The float32 distribution of y, with batch shape `[rows]`.

        For regression it is a mixture of normals, with a vector event if y had several columns.
        For classes it is a `FiniteDiscrete` over the labels or, if they are text, over their
        indices in `classes`.
        """
        if self.noise is None:
            logits = tfp.math.reduce_logmeanexp(tf.nn.log_softmax(self._outputs(x)), 0)
            # Only equal values match. TFP compares strictly, so a tolerance of 0 would match none.
            return tfd.FiniteDiscrete(self._model.encoding.outcomes, logits, rtol=0, atol=1e-30)
        means = tf.transpose(self.functions(x), [1, 0, 2])
        if means.shape[-1] == 1:
            members = tfd.Normal(means[..., 0], self.noise[:, 0])
        else:
            members = tfd.Independent(tfd.Normal(means, self.noise), 1)
        return tfd.MixtureSameFamily(tfd.Categorical(tf.zeros([self.num_members])), members)

    def classify(self, x: Any) -> np.ndarray:
        """The most probable label of each row."""
        if self.classes is None:
            raise ValueError('classify needs a fit of task="classification"; use predict here.')
        return self.classes[np.argmax(self.predict(x).logits, -1)]

    def interval(self, x: Any, level: float = 0.9) -> tuple[tf.Tensor, tf.Tensor]:
        """The ends of the central interval that holds y with probability `level`."""
        check_fraction("level", level)
        if self._noise is None:
            raise ValueError("Classes have no intervals: use predict(x).probs_parameter().")
        members = tfd.Normal(self._outputs(x), self._noise[:, None])

        def quantile(probability: float) -> tf.Tensor:
            # The mixture's quantile lies among the members' own: bisect to float32's precision.
            bounds = members.quantile(probability)
            low, high = tf.reduce_min(bounds, 0), tf.reduce_max(bounds, 0)
            for _ in range(24):
                middle = (low + high) / 2
                is_low = tf.reduce_mean(members.cdf(middle), 0) < probability
                low, high = tf.where(is_low, middle, low), tf.where(is_low, high, middle)
            return _squeezed(self._in_own_units((low + high) / 2))

        return quantile((1 - level) / 2), quantile((1 + level) / 2)

    def uncertainty(self, x: Any) -> Uncertainty:
        """Each part is `[rows]`, or `[rows, outputs]` if y had several columns."""
        outputs = self._outputs(x)
        if self.noise is None:
            within = tf.reduce_mean(tfd.Categorical(outputs).entropy(), 0)
            total = tfd.Categorical(probs=tf.reduce_mean(tf.nn.softmax(outputs), 0)).entropy()
            return Uncertainty(tf.maximum(total - within, 0), within)
        between = tf.math.reduce_variance(outputs * self._model.encoding.y_scale, 0)
        within = tf.reduce_mean(tf.square(self.noise), 0) + tf.zeros_like(between)
        return Uncertainty(_squeezed(between), _squeezed(within))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `load`: a NumPy archive of arrays and JSON, with no code in it."""
        _archives.write(path, *self._contents())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a SavedModel that TensorFlow alone can load.

        Its `serving_default` signature takes float32 `x`, `[rows, ...]` in the data's units. It
        returns `epistemic` and `aleatoric`, with `mean` and `stddev` for regression, or
        `probabilities` and `label` for classes.
        """
        module = tf.Module()
        module.parameters = tf.Variable(self._parameters, trainable=False)
        served = Fit(self._model, module.parameters, self._noise, self.info)

        def predict(x: tf.Tensor) -> dict[str, tf.Tensor]:
            parts, mean = served.uncertainty(x), tf.reduce_mean(served.functions(x), 0)
            if self.classes is None:
                summary = {"mean": _squeezed(mean), "stddev": tf.sqrt(tf.add_n(parts))}
            else:
                label = tf.gather(tf.constant(self.classes), tf.argmax(mean, -1))
                summary = {"probabilities": mean, "label": label}
            return summary | parts._asdict()

        spec = tf.TensorSpec([None, *self._model.encoding.input_shape], name="x")
        module.predict = tf.function(predict, input_signature=[spec], autograph=False)
        tf.saved_model.save(module, os.fspath(path), signatures=module.predict)

    def _outputs(self, x: Any) -> tf.Tensor:
        encoding = self._model.encoding
        inputs = encoding.inputs(x)
        check_size(self.num_members, (inputs.shape[0] or 0) * encoding.num_outputs, "predictions")
        outputs = self._model.outputs_in_chunks(tf.convert_to_tensor(self._parameters), inputs)
        if tf.executing_eagerly() and not np.isfinite(outputs).all():
            raise FloatingPointError("The networks overflow at this x. Is it in the fitted units?")
        return outputs

    def _in_own_units(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self._model.encoding.y_scale + self._model.encoding.y_center

    def _contents(self) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        """What `save` writes: a JSON header and named arrays."""
        model = self._model
        header = {
            "format_version": FORMAT_VERSION,
            "encoding": dataclasses.asdict(model.encoding),
            "network": _architectures.describe(model.network),
            "info": self.info,
        }
        arrays = {"parameters": self._parameters, "noise": self._noise, "given_noise": model.noise}
        return header, {name: array for name, array in arrays.items() if array is not None}


def _squeezed(values: tf.Tensor) -> tf.Tensor:
    return values[..., 0] if values.shape[-1] == 1 else values
