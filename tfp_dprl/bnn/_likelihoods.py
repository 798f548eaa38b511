"""How a measurement lies about a network's output.

A likelihood has outputs for the place of y and one positive noise, both in a model's units.
`Normal` and its kin work on standardised y. Any other has a link function, and sees y as it is.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl.bnn import _count_distributions

_LARGEST_LOGIT = 15.0  # Beyond it, float32 rounds a share to 1.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Likelihood:
    """Its fields are saved with a fit, and `name` says which class takes them.

    Attributes:
      noise: A first estimate, about which networks learn it.
      support: What y must be, in the words of an error.
    """

    name: str
    noise: float = 1.0
    support: ClassVar[str] = ""
    has_noise: ClassVar[bool] = True
    has_log_link: ClassVar[bool] = False

    @property
    def num_outputs(self) -> int:
        """For each column of y."""
        return 1

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.ones(y.shape, bool)

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Least at the mean of the targets, even if `noise` is wrong."""
        return -self.log_prob(targets, outputs, tf.constant(self.noise, outputs.dtype))

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self.distribution(self.by_column(outputs), noise).log_prob(targets)

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor | None:
        """Targets with the mean and variance that `log_prob` implies, if such are cheap to draw."""
        return None

    def by_column(self, outputs: tf.Tensor) -> tf.Tensor:
        """`[a, b, outputs]` as `distribution` takes it, with y's columns on the third axis."""
        return outputs

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        """What a member predicts, once any standardising is undone."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "noise": self.noise}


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

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return tfd.Normal(outputs, noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RectifiedNormal(Normal):
    """Fitted as a normal. A prediction keeps its mean, but has at 0 what would lie below."""

    name: str = "rectified_normal"
    support: ClassVar[str] = "only counts"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return _count_distributions.RectifiedNormal.with_mean(outputs, noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Poisson(Likelihood):
    """The output is the log of the mean."""

    name: str = "poisson"
    support: ClassVar[str] = "only counts, which are whole numbers from 0 up"
    has_noise: ClassVar[bool] = False
    has_log_link: ClassVar[bool] = True

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y % 1 == 0)

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return _count_distributions.poisson_log_prob(targets, outputs)

    def sample(self, outputs: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # Two values are enough for the moments, and need no rejection sampler in the graph.
        counts = self.distribution(outputs, noise)
        high = counts.mean() + counts.variance() / counts.mean()
        is_high = tf.random.stateless_uniform(outputs.shape, seed) * high < counts.mean()
        return tf.where(is_high, high, 0.0)

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return _count_distributions.Poisson(log_rate=outputs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Poisson):
    """The variance is mean + (noise * mean)**2."""

    name: str = "negative_binomial"
    has_noise: ClassVar[bool] = True

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return _count_distributions.negative_binomial_log_prob(
            targets, *self._parameters(outputs, noise)
        )

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return _count_distributions.NegativeBinomial(*self._parameters(outputs, noise))

    def _parameters(self, outputs: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """TFP's `total_count` and `logits`."""
        return noise**-2, outputs + 2 * tf.math.log(noise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gamma(Likelihood):
    """The output is the log of the mean, and the noise is the deviation over the mean."""

    name: str = "gamma"
    support: ClassVar[str] = "only amounts above 0"
    has_log_link: ClassVar[bool] = True

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        y, logs, shape = (tf.cast(value, tf.float64) for value in (targets, outputs, noise**-2))
        log_scaled = tf.math.log(y * shape) - logs
        terms = shape * log_scaled - tf.exp(log_scaled) - tf.math.lgamma(shape) - tf.math.log(y)
        return tf.cast(terms, outputs.dtype)

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        return tfd.Gamma(noise**-2, noise**-2 * tf.exp(-outputs))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Beta(Likelihood):
    """The output is the logit of the mean, and the two concentrations add up to 1 / noise**2."""

    name: str = "beta"
    support: ClassVar[str] = (
        "only shares above 0 and below 1; (y * (rows - 1) + 0.5) / rows moves the ends inside"
    )

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y.astype(np.float32) > 0) & (y.astype(np.float32) < 1)

    def loss(self, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus(outputs) - targets * outputs

    def log_prob(self, targets: tf.Tensor, outputs: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        y, logits, total = (tf.cast(value, tf.float64) for value in (targets, outputs, noise**-2))
        terms = tf.math.lgamma(total)
        for part, share in ((total * tf.sigmoid(logits), y), (total * tf.sigmoid(-logits), 1 - y)):
            terms += (part - 1) * tf.math.log(share) - tf.math.lgamma(part)
        return tf.cast(terms, outputs.dtype)

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        logits = tf.clip_by_value(outputs, -2 * _LARGEST_LOGIT, _LARGEST_LOGIT)
        return tfd.Beta(tf.sigmoid(logits) / noise**2, tf.sigmoid(-logits) / noise**2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Own(Likelihood):
    """A user's function, with an argument for each output.

    Attributes:
      identity: Keeps two fits from sharing a graph, since the function may read what has changed.
    """

    name: str = "own"
    has_noise: ClassVar[bool] = False
    function: Callable[..., tfd.Distribution]
    identity: object = dataclasses.field(default_factory=object)

    @property
    def num_outputs(self) -> int:
        arguments = inspect.signature(self.function).parameters.values()
        return sum(a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD for a in arguments)

    def by_column(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs[..., None, :]

    def distribution(self, outputs: tf.Tensor, noise: tf.Tensor) -> tfd.Distribution:
        arguments = tf.unstack(tf.cast(outputs, tf.float32), axis=-1)
        made = self.function(*arguments) if self.num_outputs else None
        if (
            not isinstance(made, tfd.Distribution)
            or made.event_shape != []
            or not made.batch_shape.is_compatible_with(arguments[0].shape)
        ):
            raise ValueError(
                "likelihood must take a tensor for each output of the network, and return a scalar "
                "TFP distribution with their shape as its batch shape, such as lambda loc, "
                f"log_scale: tfd.Laplace(loc, tf.exp(log_scale)). It gave {made}."
            )
        return made

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "num_outputs": self.num_outputs}


NAMED: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Normal, Poisson, NegativeBinomial, Gamma, Beta)
}


def restore(fields: dict[str, Any], own: Any) -> Likelihood:
    """What `describe` described; `own` is the user's function, if it was theirs."""
    if fields["name"] != Own.name:
        return (NAMED | {RectifiedNormal.name: RectifiedNormal})[fields["name"]](**fields)
    if not callable(own) or Own(function=own).describe() != fields:
        raise ValueError(
            f"This fit used your own likelihood, with {fields['num_outputs']} arguments: pass it "
            "again, load(path, likelihood=...)."
        )
    return Own(function=own)
