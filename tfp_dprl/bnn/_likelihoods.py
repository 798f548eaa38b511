"""How a measurement lies about a network's output.

A likelihood has one output for the place of y and one positive noise, both in a model's units.
`Normal` and its kin work on standardised y. Any other has a link function, and sees y as it is.
"""

import dataclasses
import math
from typing import Any

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl.bnn import _count_distributions

_MOST_GROWTH = 10.0  # Times the largest count: a limit on a member's mean, far from the data.
_LEAST_LOG_SHARE = -30.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Likelihood:
    """Its fields are saved with a fit, and `name` says which class takes them."""

    name: str

    @property
    def is_for_counts(self) -> bool:
        return False

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Least at the mean of the targets, whatever the noise."""
        raise NotImplementedError

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """For a posterior over weights."""
        raise NotImplementedError

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Targets with the mean and variance that `log_prob` implies."""
        raise NotImplementedError

    def prior_targets(self, normals: tf.Tensor) -> tf.Tensor:
        """Targets for the default base measure, from standard normal draws."""
        raise NotImplementedError

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        """What a member predicts, once any standardising is undone."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Normal(Likelihood):
    """The output is the mean, and the noise is the standard deviation."""

    name: str = "normal"

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.math.squared_difference(targets, outputs)

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        terms = -0.5 * tf.square((targets - outputs) / noise)
        return terms - tf.math.log(noise * math.sqrt(2 * math.pi))

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return outputs + noise * tf.random.stateless_normal(outputs.shape, seed)

    def prior_targets(self, normals: tf.Tensor) -> tf.Tensor:
        return normals

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return tfd.Normal(outputs, noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RectifiedNormal(Normal):
    """Fitted as a normal. A prediction keeps its mean, but has at 0 what would lie below."""

    name: str = "rectified_normal"

    @property
    def is_for_counts(self) -> bool:
        return True

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return _count_distributions.RectifiedNormal.with_mean(outputs, noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Likelihood):
    """The output is log(mean / typical), and the variance is mean + (noise * mean)**2.

    Attributes:
      typical: The mean at an output of 0: about that of the fitted counts.
      largest: The greatest of those.
      noise: A first estimate, by which `loss` weighs large counts against small ones.
    """

    name: str = "negative_binomial"
    typical: float
    largest: float
    noise: float

    @property
    def is_for_counts(self) -> bool:
        return True

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        logits = outputs + math.log(self.typical * self.noise**2)
        return targets * tf.nn.softplus(-logits) + tf.nn.softplus(logits) / self.noise**2

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return _count_distributions.negative_binomial_log_prob(
            targets, *self._parameters(outputs, noise)
        )

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # Two values are enough for the moments, and need no rejection sampler in the graph.
        counts = self.distribution(outputs, noise)
        high = counts.mean() + counts.variance() / counts.mean()
        is_high = tf.random.stateless_uniform(outputs.shape, seed) * high < counts.mean()
        return tf.where(is_high, high, 0.0)

    def prior_targets(self, normals: tf.Tensor) -> tf.Tensor:
        return self.typical * tf.exp(normals - 0.5)

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        most = math.log(_MOST_GROWTH * self.largest / self.typical)
        outputs = tf.clip_by_value(outputs, _LEAST_LOG_SHARE, most)
        return _count_distributions.NegativeBinomial(*self._parameters(outputs, noise))

    def _parameters(self, outputs: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """TFP's `total_count` and `logits`."""
        return noise**-2, outputs + math.log(self.typical) + 2 * tf.math.log(noise)


def restore(fields: dict[str, Any]) -> Likelihood:
    kinds: list[type[Likelihood]] = [Normal, RectifiedNormal, NegativeBinomial]
    return {kind.name: kind for kind in kinds}[fields["name"]](**fields)
