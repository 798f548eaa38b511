"""The distribution of the next observation: the mean of a posterior over measures."""

import functools
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.distributions import _arguments, _base_measure
from tfp_dprl.distributions._arguments import Nest, TensorLike
from tfp_dprl.distributions.discrete_measure import DiscreteMeasure, with_rank


def empirical(observations: Nest, counts: tf.Tensor) -> DiscreteMeasure:
    """Weights proportional to `counts`, `[..., n]`, on shared `observations`."""
    batch_axes = (None,) * (counts.shape.rank - 1)
    atoms = tf.nest.map_structure(lambda part: part[(*batch_axes, ...)], observations)
    return DiscreteMeasure(tf.math.log(counts), atoms)


class Predictive(tfd.AutoCompositeTensorDistribution):
    """Repeats an observation, or with probability `a / (a + n)` draws from the base.

    It is exact, whatever the truncation. Being part discrete it has no `log_prob`.

    Args:
      posterior: A `DirichletProcessPosterior`, of concentration `a` and `n` observations.
    """

    def __init__(
        self,
        posterior: tfd.Distribution,
        *,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Predictive",
    ) -> None:
        parameters = dict(locals())
        self._posterior = posterior
        super().__init__(
            dtype=self._base.dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {"posterior": tfp.util.BatchedComponentProperties()}

    @property
    def _base(self) -> tfd.Distribution:
        return self._posterior.prior.base_distribution

    def _event_shape(self) -> Nest:
        return self._base.event_shape

    def _event_shape_tensor(self) -> Nest:
        return self._base.event_shape_tensor()

    def _parts(self) -> tuple[tf.Tensor, DiscreteMeasure]:
        """The base's share of the mass, and the distribution of the rest."""
        masses = self._posterior._masses(self.batch_shape_tensor())
        counts, share = masses[..., :-1], masses[..., -1] / tf.reduce_sum(masses, -1)

        # A filler row keeps the empirical part defined where there are no data.
        def padded(part: tf.Tensor) -> tf.Tensor:
            filler = tf.zeros(tf.concat([[1], tf.shape(part)[1:]], 0), part.dtype)
            return tf.concat([part, filler], 0)

        no_data = tf.cast(tf.reduce_all(counts == 0, -1, keepdims=True), counts.dtype)
        rows = tf.nest.map_structure(padded, self._posterior.observations)
        return share, empirical(rows, tf.concat([counts, no_data], -1))

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> Nest:
        choice_seed, data_seed, base_seed = tfp.random.split_seed(seed, 3)
        share, data = self._parts()
        shape = tf.concat([[n], self.batch_shape_tensor()], 0)
        is_new = tf.random.stateless_uniform(shape, choice_seed, dtype=share.dtype) < share

        def choose(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            new = tf.squeeze(new, shape.shape[0])
            return tf.where(with_rank(is_new, new.shape.rank), new, old)

        new = _base_measure.sample(self._base, shape, 1, base_seed)
        return tf.nest.map_structure(choose, new, data.sample(n, seed=data_seed))

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        share, data = self._parts()
        return (1 - share) * data.cdf(value) + share * tf.cast(self._base.cdf(value), share.dtype)

    def _call_quantile(self, value: TensorLike, name: str, **kwargs: Any) -> tf.Tensor:
        """The least x whose `cdf` reaches the level. It needs the base's `cdf` and `quantile`."""
        with self._name_and_control_scope(name):
            share, data = self._parts()
            level = tf.convert_to_tensor(_arguments.as_tensor(value, share.dtype))
            atom = data.quantile(level)
            if not atom.dtype.is_floating:
                raise NotImplementedError("`quantile` needs a base with real values.")

            def is_reached(x: tf.Tensor) -> tf.Tensor:
                new = tf.cast(self._base.cdf(x), share.dtype)
                return (1 - share) * data.cdf(x) + share * new >= level

            def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                middle = low / 2 + high / 2
                reached = is_reached(middle)
                return tf.where(reached, low, middle), tf.where(reached, middle, high)

            def has_room(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
                middle = low / 2 + high / 2
                return tf.reduce_any((low < middle) & (middle < high))

            # A mixture's quantile lies between its parts'. Bisecting to the last bit lands on an
            # observation exactly.
            new = tf.where(share > 0, self._base.quantile(tf.cast(level, atom.dtype)), atom)
            low, high = tf.while_loop(
                has_room, halve, (tf.minimum(atom, new), tf.maximum(atom, new))
            )
            return tf.where(is_reached(low), low, high)

    def _mean(self) -> Nest:
        share, data = self._parts()
        mix = functools.partial(_mix, share)
        return tf.nest.map_structure(mix, data.mean(), self._base.mean())

    def _variance(self) -> Nest:
        share, data = self._parts()

        def total(mean: tf.Tensor, old: tf.Tensor, new: tf.Tensor, *variances: Any) -> tf.Tensor:
            between = _mix(share, (old - mean) ** 2, (_arguments.read(new, old.dtype) - mean) ** 2)
            return between + _mix(share, *variances)

        means = (self._mean(), data.mean(), self._base.mean())
        return tf.nest.map_structure(total, *means, data.variance(), _variance_of(self._base))

    def _stddev(self) -> Nest:
        return tf.nest.map_structure(tf.sqrt, self._variance())


def _variance_of(base: tfd.Distribution) -> Nest:
    if isinstance(base, tfd.JointDistribution):  # It has a standard deviation and no variance.
        return tf.nest.map_structure(tf.square, base.stddev())
    return base.variance()


def _mix(share: tf.Tensor, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """The data's value and the base's, with `share` on the second."""
    weight = with_rank(tf.cast(share, old.dtype), old.shape.rank)
    return (1 - weight) * old + tf.math.multiply_no_nan(_arguments.read(new, old.dtype), weight)
