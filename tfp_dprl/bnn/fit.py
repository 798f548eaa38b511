"""The one result type: equally weighted networks, and predictions from them."""

import os
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _archives, _arviz, _tables
from tfp_dprl._checks import check_fraction, check_size
from tfp_dprl.bnn import _architectures, _quantiles, _serving
from tfp_dprl.bnn._model import Model

FORMAT_VERSION = 3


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
        self,
        model: Model,
        parameters: tf.Tensor,
        levels: tf.Tensor | None,
        info: dict[str, Any],
        typical_noise: tf.Tensor | None = None,
    ) -> None:
        self._model, self._parameters, self.info = model, parameters, info
        shape = [self.num_members, model.y.size]
        self._levels = None if levels is None else tf.broadcast_to(levels, shape)
        self._typical_noise = typical_noise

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
        classes = self._model.y.classes
        return None if classes is None else np.array(classes)

    @property
    def noise(self) -> tf.Tensor | None:
        """Each member's noise standard deviation, `[members, outputs]`; None for classes.

        If it varies with x, this is its median over the fitted rows; see `uncertainty`.
        """
        if self._levels is None or self._typical_noise is not None:
            return self._typical_noise
        return tf.cast(self._levels, self._model.y.dtype) * self._model.y.scale

    def functions(self, x: Any) -> tf.Tensor:
        """`[members, rows, outputs]`: each member's mean of y, or its class probabilities."""
        outputs = self._outputs(x)
        if self._levels is None:
            return tf.nn.softmax(outputs)
        return self._members(outputs).mean()

    def predict(self, x: Any) -> tfd.Distribution:
        """The distribution of y, with batch shape `[rows]`. It is float32 unless that would blur y.

        For regression it is a mixture of the likelihood's distributions, or of `JohnsonSU`s if y
        was warped, with a vector event if y had several columns.
        For classes it is a `FiniteDiscrete` over the labels or, if they are text, over their
        indices in `classes`.
        """
        outputs, y = self._outputs(x), self._model.y
        if self._levels is None:
            logits = tfp.math.reduce_logmeanexp(tf.nn.log_softmax(outputs), 0)
            # Only equal values match. TFP compares strictly, so a tolerance of 0 would match none.
            return tfd.FiniteDiscrete(y.outcomes, logits, rtol=0, atol=1e-30)
        means, noise = (tf.transpose(values, [1, 0, 2]) for values in self._normals(outputs))
        members = y.distribution(means, noise, flat=y.size == 1)
        members = members if y.size == 1 else tfd.Independent(members, 1)
        return tfd.MixtureSameFamily(
            tfd.Categorical(tf.zeros([self.num_members], y.dtype)), members
        )

    def classify(self, x: Any) -> np.ndarray:
        """The most probable label of each row."""
        if self.classes is None:
            raise ValueError('classify needs a fit of task="classification"; use predict here.')
        return self.classes[np.argmax(self.predict(x).logits, -1)]

    def interval(self, x: Any, level: float = 0.9) -> tuple[tf.Tensor, tf.Tensor]:
        """The ends of the central interval that holds y with probability `level`.

        For counts it holds y with at least that probability, ends included.
        """
        check_fraction("level", level)
        low, high = tf.unstack(self.quantile(x, [(1 - level) / 2, (1 + level) / 2]))
        return low, high

    def quantile(self, x: Any, probability: Any) -> tf.Tensor:
        """The least y whose predictive cdf reaches `probability`, for each row and column.

        A list of probabilities gives a leading axis with an entry for each.
        """
        if self._levels is None:
            raise ValueError("Classes have no intervals: use predict(x).probs_parameter().")
        chances = np.asarray(probability).ravel().tolist()
        for chance in chances or [probability]:
            check_fraction("probability", chance)
        y, normals = self._model.y, self._normals(self._outputs(x))
        if y.warp:  # Its cdf is far cheaper before the warp is undone.
            found = [
                y.in_own_units(_quantiles.of_mixture(tfd.Normal(*normals), p)) for p in chances
            ]
        else:
            found = [_quantiles.of_mixture(y.distribution(*normals), p) for p in chances]
        return _squeezed(tf.reshape(found, [*np.shape(probability), *found[0].shape]))

    def log_likelihood(self, x: Any, y: Any) -> tf.Tensor:
        """`[members, rows]`: each member's log density or probability of each y, in its units."""
        _, targets = self._model.pair(x, y)
        outputs = self._outputs(x)
        if self._levels is None:
            return self._model.log_likelihood(outputs, targets, None)
        y_map = self._model.y
        if y_map.has_link:
            terms = y_map.likelihood.log_prob(targets, *self._normals(outputs))
        else:
            members = self._members(outputs)
            terms = members.log_prob(tf.constant(_tables.as_numbers(y, "y"), members.dtype))
        return tf.reduce_sum(terms, -1)

    def to_arviz(self, x: Any, y: Any) -> Any:
        """What ArviZ's `loo`, `waic` and `compare` take, from the fitted rows. It needs `arviz`.

        The members are one chain. Its posterior holds their `function` at those rows, and
        `noise` if they have one.
        """
        draws = {"function": _squeezed(self.functions(x))}
        if self.noise is not None:
            draws["noise"] = _squeezed(self.noise)
        return _arviz.convert(draws, self.log_likelihood(x, y), np.arange(self.num_members)[None])

    def uncertainty(self, x: Any) -> Uncertainty:
        """Each part is `[rows]`, or `[rows, outputs]` if y had several columns."""
        return self._moments(self._outputs(x))[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `load`: a NumPy archive of arrays and JSON, with no code in it."""
        _archives.write(path, *self._contents())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a SavedModel that TensorFlow alone can load.

        Its functions return `epistemic` and `aleatoric`, with `mean` and `stddev` for regression,
        or `probabilities` and `label` for classes.

        If x held only numbers, `predict` and the signature `serving_default` take `x`,
        `[rows, ...]`: in float32, unless that would blur a column.

        If x was a DataFrame, `predict_columns` takes a dict of its columns, each `[rows]`: numbers
        and truth values in float64, with NaN for a gap, and all else as strings, with "" for a
        gap. Timedeltas may be text or seconds. The signature `columns` takes the same by keyword,
        with timedeltas in seconds and "_" for any character that a name cannot have. It is the
        default if x held more than numbers.
        """
        module = tf.Module()
        module.parameters = tf.Variable(self._parameters, trainable=False)

        def summarise(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            parameters, inputs = (
                tf.convert_to_tensor(module.parameters),
                tf.cast(inputs, tf.float32),
            )
            mean, parts = self._moments(self._model.outputs_in_chunks(parameters, inputs))
            if self.classes is None:
                return {"mean": mean, "stddev": tf.sqrt(tf.add_n(parts))} | parts._asdict()
            label = tf.gather(tf.constant(self.classes), tf.argmax(mean, -1))
            return {"probabilities": mean, "label": label} | parts._asdict()

        _serving.save(module, self._model.x, summarise, path)

    def _outputs(self, x: Any, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """A user's network computes in float32 whatever the `dtype`."""
        model, inputs = self._model, self._model.x(x)
        check_size(self.num_members, (inputs.shape[0] or 0) * model.y.size, "predictions")
        inner = dtype if _architectures.takes_any_dtype(model.network) else tf.float32
        outputs = model.outputs_in_chunks(tf.cast(self._parameters, inner), tf.cast(inputs, inner))
        if tf.executing_eagerly() and not np.isfinite(outputs).all():
            raise FloatingPointError("The networks overflow at this x. Is it in the fitted units?")
        return tf.cast(outputs, dtype)

    def _normals(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The members' standardised means and noise, in float64 if y or `outputs` has that."""
        dtype = tf.float64 if outputs.dtype == tf.float64 else self._model.y.dtype
        return self._model.predicted(tf.cast(outputs, dtype), self._levels)

    def _members(self, outputs: tf.Tensor) -> tfd.Distribution:
        """Of a regression, with the batch shape `[members, rows, columns]`."""
        return self._model.y.distribution(*self._normals(outputs))

    def _moments(self, outputs: tf.Tensor) -> tuple[tf.Tensor, Uncertainty]:
        """The predictive mean or probabilities, and their uncertainty."""
        if self._levels is None:
            mean = tf.reduce_mean(tf.nn.softmax(outputs), 0)
            within = tf.reduce_mean(tfd.Categorical(outputs).entropy(), 0)
            total = tfd.Categorical(probs=mean).entropy()
            return mean, Uncertainty(tf.maximum(total - within, 0), within)
        members = self._members(outputs)
        means = tf.ensure_shape(members.mean(), [None, None, self._model.y.size])
        mean, between = tf.nn.moments(means, [0])
        within = tf.ensure_shape(tf.reduce_mean(members.variance(), 0), mean.shape)
        return _squeezed(mean), Uncertainty(_squeezed(between), _squeezed(within))

    def _contents(self) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        """What `save` writes: a JSON header and named arrays."""
        model = self._model
        maps = {"x": model.x.describe(), "y": model.y.describe(), "head": vars(model.head)}
        header = {
            "format_version": FORMAT_VERSION,
            "encoding": maps | {"varies": model.varies, "power": model.power},
            "network": _architectures.describe(model.network),
            "info": self.info,
        }
        arrays = {
            "parameters": self._parameters,
            "noise": self._levels,
            "given_noise": model.noise,
            "typical_noise": self._typical_noise,
        }
        return header, {name: array for name, array in arrays.items() if array is not None}


def _squeezed(values: tf.Tensor) -> tf.Tensor:
    return values[..., 0] if values.shape[-1] == 1 else values
