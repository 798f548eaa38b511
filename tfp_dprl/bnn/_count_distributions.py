"""What a member predicts for a count."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

_LEAST_MEAN = 1e-3  # In standard deviations, for a network whose own mean is below 0.
_FAR = 6.0  # Standard deviations above 0, from where on a normal has no mass below it.


def negative_binomial_log_prob(counts: Any, total_count: Any, logits: tf.Tensor) -> tf.Tensor:
    """In float64 inside: near the Poisson limit, float32's log-gammas cancel to nothing."""
    k, r, odds = (tf.cast(value, tf.float64) for value in (counts, total_count, logits))
    ways = tf.math.lgamma(k + r) - tf.math.lgamma(r) - tf.math.lgamma(k + 1)
    return tf.cast(ways - k * tf.nn.softplus(-odds) - r * tf.nn.softplus(odds), logits.dtype)


class NegativeBinomial(tfd.NegativeBinomial):
    """TFP's, with a cdf that is flat between counts, and precise near the Poisson limit."""

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return tfd.NegativeBinomial.parameter_properties(dtype)

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        values = negative_binomial_log_prob(tf.maximum(x, 0), self.total_count, self.logits)
        return tf.where(x < 0, tf.constant(-math.inf, self.dtype), values)

    def _cdf(self, x: tf.Tensor) -> tf.Tensor:
        k, r, odds = (tf.cast(v, tf.float64) for v in (tf.floor(x), self.total_count, self.logits))
        zeros = tf.zeros_like(odds + r + k)
        values = tf.math.betainc(r + zeros, tf.maximum(k, 0) + 1 + zeros, tf.sigmoid(zeros - odds))
        return tf.cast(tf.where(k < 0, zeros, values), self.dtype)


def poisson_log_prob(counts: Any, log_rate: tf.Tensor) -> tf.Tensor:
    """In float64 inside, for the same reason at large counts."""
    k, logs = (tf.cast(value, tf.float64) for value in (counts, log_rate))
    return tf.cast(k * logs - tf.exp(logs) - tf.math.lgamma(k + 1), log_rate.dtype)


class Poisson(tfd.Poisson):
    """TFP's, with a cdf that is flat between counts, and precise at large ones."""

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return tfd.Poisson.parameter_properties(dtype)

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        values = poisson_log_prob(tf.maximum(x, 0), self.log_rate_parameter())
        return tf.where(x < 0, tf.constant(-math.inf, self.dtype), values)

    def _cdf(self, x: tf.Tensor) -> tf.Tensor:
        k, rate = (tf.cast(value, tf.float64) for value in (tf.floor(x), self.rate_parameter()))
        values = tf.math.igammac(tf.maximum(k, 0) + 1, rate)
        return tf.cast(tf.where(k < 0, tf.zeros_like(values), values), self.dtype)


class RectifiedNormal(tfd.Distribution):
    """max(0, Normal(loc, scale)). `prob` is the mass at 0, and the density above it."""

    def __init__(self, loc: Any, scale: Any, name: str = "RectifiedNormal") -> None:
        parameters = {"loc": loc, "scale": scale, "name": name}
        self._normal = tfd.Normal(loc, scale)
        self.loc, self.scale = self._normal.loc, self._normal.scale
        super().__init__(
            dtype=self._normal.dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def with_mean(cls, mean: tf.Tensor, scale: tf.Tensor) -> "RectifiedNormal":
        """Moves the normal down by as much as rectifying it adds."""
        wanted = tf.clip_by_value(tf.cast(mean / scale, tf.float64), _LEAST_MEAN, _FAR)
        place = wanted
        for _ in range(6):  # Newton's method, on the logarithm.
            share, found, _ = _moments(place)
            place -= tf.math.log(found / wanted) * found / share
        return cls(tf.where(mean > _FAR * scale, mean, scale * tf.cast(place, scale.dtype)), scale)

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return {"loc": tfp.util.ParameterProperties(), "scale": tfp.util.ParameterProperties()}

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant([], tf.int32)

    def _sample_n(self, n: int, seed: Any = None) -> tf.Tensor:
        return tf.nn.relu(self._normal.sample(n, seed=seed))

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x > 0, self._normal.log_prob(x), self._log_cdf(x))

    def _log_cdf(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x < 0, tf.constant(-math.inf, self.dtype), self._normal.log_cdf(x))

    def _mean(self) -> tf.Tensor:
        place = self.loc / self.scale
        return tf.where(place > _FAR, self.loc, self.scale * _moments(place)[1])

    def _variance(self) -> tf.Tensor:
        _, mean, square = _moments(tf.minimum(self.loc / self.scale, _FAR))
        return self.scale**2 * (square - mean**2)


def _moments(place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For a normal of unit scale: its mass above 0, and its rectified mean and mean square."""
    share = tf.math.erfc(-place / math.sqrt(2)) / 2
    mean = place * share + tf.exp(-(place**2) / 2) / math.sqrt(2 * math.pi)
    return share, mean, place * mean + share
