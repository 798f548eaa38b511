"""Paths of distributions, `log_base + temperature * log_ratio`, for `temper` to follow."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _xla
from tfp_dprl.smc import simplex
from tfp_dprl.smc.minibatch import Minibatched

LogLikelihood: TypeAlias = Callable[[Any], tf.Tensor] | Minibatched


@dataclasses.dataclass(frozen=True)
class Path:
    """The densities `log_base + temperature * log_ratio`, as temperature runs from 0 to 1.

    Each function returns `[particles]`. Its `seed` is a seed pair from which it may pick a
    minibatch; one evaluation of the tempered density gives both functions the same seed.

    Attributes:
      log_base_fn: `(particles, seed)`: the log density that the particles start from.
      log_ratio_fn: `(particles, seed)`: the final log density less the first. It sets the weights.
      tempered_fn: `(particles, temperature, seed)`: the whole sum, where that is cheaper than its
        two terms. Moves then call this alone, and `log_base_fn` may be None.
      stochastic: whether the density that moves see depends on the seed.
      bijector: from unconstrained space, where moves then take place, to the particles' support.
    """

    log_base_fn: Callable[[Any, tf.Tensor], tf.Tensor] | None
    log_ratio_fn: Callable[[Any, tf.Tensor], tf.Tensor]
    _: dataclasses.KW_ONLY
    tempered_fn: Callable[[Any, tf.Tensor, tf.Tensor], tf.Tensor] | None = None
    stochastic: bool = False
    bijector: tfp.bijectors.Bijector | None = None

    def __post_init__(self) -> None:
        if self.log_base_fn is None and self.tempered_fn is None:
            raise ValueError("A Path needs log_base_fn or tempered_fn, or moves have no target.")

    def log_prob(self, particles: Any, temperature: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The unnormalised log density at `temperature`."""
        if self.tempered_fn is not None:
            log_prob = self.tempered_fn(particles, temperature, seed)
            return _per_particle("tempered_fn", log_prob, particles)
        assert self.log_base_fn is not None
        log_base = _per_particle("log_base_fn", self.log_base_fn(particles, seed), particles)
        return log_base + temperature * self.log_ratio(particles, seed)

    def log_ratio(self, particles: Any, seed: tf.Tensor) -> tf.Tensor:
        """`log_ratio_fn`, with its shape checked."""
        return _per_particle("log_ratio_fn", self.log_ratio_fn(particles, seed), particles)

    @classmethod
    def from_prior(
        cls,
        prior: tfp.distributions.Distribution,
        log_likelihood_fn: LogLikelihood,
        *,
        seen: LogLikelihood | None = None,
        replaces: LogLikelihood | None = None,
    ) -> "Path":
        """From `prior * seen * replaces` to `prior * seen * likelihood`.

        Args:
          prior: a TFP distribution. Moves respect its support through its default bijector.
          log_likelihood_fn: the term to bring in: `particles -> [particles]`, or `Minibatched`.
          seen: a log-likelihood that the particles already reflect and that stays: earlier data.
          replaces: one that they already reflect and that goes: an earlier model of the same data.
        """
        prior, terms = as_one_event(prior), (log_likelihood_fn, seen, replaces)
        path = cls._plain(prior, *terms)
        recoding = simplex.recode(prior) if path.bijector is not None else None
        if recoding is None:
            return path
        inner = cls._plain(recoding.prior, *(t and through(t, recoding.decode) for t in terms))
        return Recoded(**vars(path), inner=inner, recoding=recoding)

    @classmethod
    def _plain(cls, prior: tfp.distributions.Distribution, *terms: Any) -> "Path":
        log_likelihood_fn, seen, replaces = terms

        def log_ratio(particles: Any, seed: tf.Tensor, weighting: bool = True) -> tf.Tensor:
            new = _evaluate("log_likelihood_fn", log_likelihood_fn, particles, seed, weighting)
            return new - _evaluate("replaces", replaces, particles, seed, weighting)

        def tempered(particles: Any, temperature: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            log_prob = _per_particle("prior.log_prob", prior.log_prob(particles), particles)
            new = _evaluate("log_likelihood_fn", log_likelihood_fn, particles, seed)
            log_prob += tf.cast(temperature, log_prob.dtype) * tf.cast(new, log_prob.dtype)
            if seen is not None:
                log_prob += tf.cast(_evaluate("seen", seen, particles, seed), log_prob.dtype)
            if replaces is not None:
                old = tf.cast(_evaluate("replaces", replaces, particles, seed), log_prob.dtype)
                log_prob += tf.math.multiply_no_nan(old, tf.cast(1 - temperature, old.dtype))
            return log_prob

        return cls(
            None,
            log_ratio,
            tempered_fn=tempered,
            stochastic=any(isinstance(term, Minibatched) for term in terms),
            bijector=_support_bijector(prior),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recoded(Path):
    """A path that `temper` follows as `inner`, in other coordinates."""

    inner: Path
    recoding: simplex.Recoding


def through(term: LogLikelihood, decode: Callable[[Any], Any]) -> LogLikelihood:
    """The log-likelihood of `decode(particles)`."""
    if isinstance(term, Minibatched):
        return term._through(decode)
    return lambda particles: term(decode(particles))


def unchanged(particles: Any) -> Any:
    return particles


def _evaluate(
    name: str, term: LogLikelihood | None, particles: Any, seed: tf.Tensor, weighting: bool = False
) -> tf.Tensor | float:
    if term is None:
        return 0.0
    if not isinstance(term, Minibatched):
        return _per_particle(name, term(particles), particles)
    if weighting and term.exact_weights:
        return term.exact(particles)
    return term.estimate(particles, seed)


def _per_particle(name: str, values: Any, particles: Any) -> tf.Tensor:
    """Returns `values` as a `[particles]` tensor, or says which function got the shape wrong."""
    values = tf.convert_to_tensor(values)
    count = tf.nest.flatten(particles)[0].shape[0]
    if not values.shape.is_compatible_with([count]):
        raise ValueError(
            f"{name} must return one value for each particle, shape [{count}], got "
            f"{values.shape}. Particles lie along the first axis: sum over all the others."
        )
    return tf.ensure_shape(values, [count])


def as_one_event(prior: tfp.distributions.Distribution) -> tfp.distributions.Distribution:
    """Reads a batch of distributions as independent coordinates of one particle."""
    if not isinstance(prior, tfp.distributions.Distribution):
        raise TypeError(f"prior must be a TFP distribution, got {prior!r}.")
    batch_shape = prior.batch_shape
    if isinstance(batch_shape, tf.TensorShape) and not tf.nest.is_nested(prior.dtype):
        return tfp.distributions.Independent(prior, batch_shape.rank) if batch_shape.rank else prior
    if any(shape.rank for shape in tf.nest.flatten(batch_shape)):
        raise ValueError(
            f"A joint prior must have a scalar batch shape, got {batch_shape}. Wrap its parts in "
            "tfd.Independent, or use an AutoBatched joint distribution."
        )
    return prior


def default_bijector(prior: tfp.distributions.Distribution) -> tfp.bijectors.Bijector | None:
    """The prior's map from unconstrained space, or None if it has none, as when it is discrete."""
    try:
        return prior.experimental_default_event_space_bijector()
    except (NotImplementedError, AttributeError):  # The second: a joint with a discrete part.
        return None


def _support_bijector(prior: tfp.distributions.Distribution) -> tfp.bijectors.Bijector | None:
    """The default bijector, unless it is affine and square: then the prior has no constraint."""
    core = prior
    while isinstance(core, tfp.distributions.Sample | tfp.distributions.Independent):
        core = core.distribution
    bijector = default_bijector(core)
    if bijector is None:
        return None
    if bijector.is_constant_jacobian:
        free_shapes = bijector.inverse_event_shape(core.event_shape)
        if tf.nest.flatten(free_shapes) == tf.nest.flatten(core.event_shape):
            return None
    return default_bijector(prior)


def with_compiled_densities(path: Path) -> Path:
    """Marks the path's operations and their gradients for XLA, which skips any it cannot take."""
    if not _xla.available():
        return path

    def marked(fn: Any) -> Any:
        def call(*args: Any) -> tf.Tensor:
            with tf.xla.experimental.jit_scope():
                return fn(*args)

        return None if fn is None else call

    names = ("log_base_fn", "log_ratio_fn", "tempered_fn")
    return dataclasses.replace(path, **{name: marked(getattr(path, name)) for name in names})
