"""The limit of a Dirichlet process's posterior as its concentration goes to 0."""

from typing import Any

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl.distributions import _arguments, _observations
from tfp_dprl.distributions._arguments import Nest, TensorLike
from tfp_dprl.distributions.predictive import empirical
from tfp_dprl.distributions.random_measure import FactoredDraw, RandomMeasure, sample_log_dirichlet


class BayesianBootstrap(RandomMeasure):
    """Dirichlet(counts) weights on the observations, and no other atoms.

    ```python
    BayesianBootstrap([0.3, 1.2, 0.8]).sample(200, seed=(0, 1)).mean()  # 200 means
    ```

    Args:
      observations: A tensor or nest of tensors, each `[n] + event`.
      counts: `[..., n]`, how often each row was seen; once by default. A row of count 0
        gets weight 0. Leading axes are the batch shape.
    """

    def __init__(
        self,
        observations: Nest,
        *,
        counts: TensorLike | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "BayesianBootstrap",
    ) -> None:
        parameters = dict(locals())
        data = _arguments.as_nest(observations)
        dtype = _arguments.float_dtype(counts, data)
        if any(map(_arguments.is_blurred, tf.nest.flatten(data))):
            dtype = tf.float64
        self._observations = self._no_dependency(data) if tf.nest.is_nested(data) else data
        self._counts = None if counts is None else _arguments.as_tensor(counts, dtype)
        super().__init__(
            dtype=dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters={**parameters, "counts": self._counts},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return _observations.properties()

    @property
    def observations(self) -> Nest:
        """The data, `[n] + event`."""
        return self._observations

    @property
    def counts(self) -> tf.Tensor | None:
        """How often each observation was seen, or None for once each."""
        return self._counts

    def posterior(
        self, observations: Nest, *, counts: TensorLike | None = None
    ) -> "BayesianBootstrap":
        """The bootstrap of these observations as well."""
        observations, counts = _observations.extend(
            self.observations, self.counts, observations, counts, self.dtype
        )
        return BayesianBootstrap(observations, counts=counts, validate_args=self.validate_args)

    def predictive(self) -> tfd.Distribution:
        """The distribution of the next observation, which is the empirical one."""
        counts = _observations.read_counts(self.observations, self.counts, self.dtype)
        return empirical(self.observations, counts)

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([_observations.static_size(self.observations)])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.stack([_observations.size(self.observations)])

    def _data_atoms(self) -> Nest:
        return self.observations

    def _draw(self, shape: tf.Tensor, seed: tf.Tensor) -> FactoredDraw:
        def no_atoms(part: tf.Tensor) -> tf.Tensor:
            return tf.zeros(tf.concat([shape, [0], tf.shape(part)[1:]], 0), part.dtype)

        counts = _observations.read_counts(self.observations, self.counts, self.dtype)
        counts = _observations.broadcast_rows(counts, shape)
        return FactoredDraw(
            data_log_weights=sample_log_dirichlet(counts, seed),
            prior_log_weights=counts[..., :0],
            prior_atoms=tf.nest.map_structure(no_atoms, self.observations),
        )

    def _parameter_control_dependencies(self, is_init: bool) -> list[tf.Operation]:
        checks = _observations.check(
            self.observations, self.counts, is_init=is_init, validate_args=self.validate_args
        )
        if is_init and _observations.static_size(self.observations) == 0:
            raise ValueError("observations is empty: the Bayesian bootstrap needs at least one.")
        known_counts = tf.get_static_value(self.counts) if is_init else None
        if known_counts is not None and not known_counts.any(-1).all():
            raise ValueError("counts are all 0: the Bayesian bootstrap needs an observation.")
        return checks
