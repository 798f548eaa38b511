"""The Dirichlet process and its conjugate posterior."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.distributions import _arguments, _base_measure, _observations
from tfp_dprl.distributions._arguments import Nest, TensorLike
from tfp_dprl.distributions.predictive import Predictive
from tfp_dprl.distributions.random_measure import FactoredDraw, RandomMeasure, sample_log_dirichlet
from tfp_dprl.distributions.stick_breaking_weights import (
    concentration_properties,
    sample_log_weights,
)
from tfp_dprl.distributions.truncation import as_truncation, check_truncation, truncation_level


class DirichletProcess(RandomMeasure):
    """A prior over distributions, drawn by truncated stick breaking.

    A draw is a `DiscreteMeasure` with `StickBreakingWeights` on atoms from the base.

    ```python
    prior = DirichletProcess(2.0, tfd.Normal(0.0, 1.0))
    draws = prior.posterior([0.3, 1.2, 0.8]).sample(200, seed=(0, 1))
    draws.quantile(0.5)  # 200 posterior samples of the median
    ```

    Args:
      concentration: How many observations the prior is worth. 0 is the limit in which
        a draw is a single atom and the posterior is the Bayesian bootstrap.
      base_distribution: The mean of the process: any TFP distribution, joint ones too.
        Its batch shape broadcasts with the concentration's shape.
      truncation: Atoms in a draw, at most a million. None: `truncation_level`.
    """

    def __init__(
        self,
        concentration: TensorLike,
        base_distribution: tfd.Distribution,
        truncation: TensorLike | None = None,
        *,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DirichletProcess",
    ) -> None:
        parameters = dict(locals())
        dtype = _arguments.float_dtype(concentration, base_distribution)
        self._concentration = _arguments.as_tensor(concentration, dtype)
        self._base_distribution = base_distribution
        self._truncation = None if truncation is None else as_truncation(truncation)
        super().__init__(
            dtype=dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {
            "concentration": concentration_properties(),
            "base_distribution": _base_measure.properties(),
        }

    @property
    def concentration(self) -> tf.Tensor:
        """How many observations the prior is worth."""
        return self._concentration

    @property
    def base_distribution(self) -> tfd.Distribution:
        """The mean of the process."""
        return self._base_distribution

    @property
    def truncation(self) -> int | tf.Tensor | None:
        """As given to the constructor. `event_shape` has the number of atoms in any case."""
        return self._truncation

    def posterior(
        self, observations: Nest, *, counts: TensorLike | None = None
    ) -> "DirichletProcessPosterior":
        """The process given `observations`; see `DirichletProcessPosterior`."""
        return DirichletProcessPosterior(
            self, observations, counts=counts, validate_args=self.validate_args
        )

    def predictive(self) -> tfd.Distribution:
        """The distribution of the first observation, which is the base."""
        return self.base_distribution

    def _num_atoms(self) -> int | tf.Tensor:
        return truncation_level(self.concentration) if self.truncation is None else self.truncation

    def _event_shape(self) -> tf.TensorShape:
        if self.truncation is None and tf.get_static_value(self.concentration) is None:
            return tf.TensorShape([None])
        return tf.TensorShape([tf.get_static_value(self._num_atoms())])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.stack([self._num_atoms()])

    def _draw(self, shape: tf.Tensor, seed: tf.Tensor) -> FactoredDraw:
        weights_seed, atoms_seed = tfp.random.split_seed(seed)
        concentration = _arguments.read(self.concentration, self.dtype)
        num_atoms = self._num_atoms()
        return FactoredDraw(
            data_log_weights=tf.zeros(tf.concat([shape, [0]], 0), self.dtype),
            prior_log_weights=sample_log_weights(concentration, num_atoms, shape, weights_seed),
            prior_atoms=_base_measure.sample(self.base_distribution, shape, num_atoms, atoms_seed),
        )

    def _parameter_control_dependencies(self, is_init: bool) -> list[tf.Operation]:
        checks = []
        if is_init != _arguments.is_reference(self.concentration):
            checks += _arguments.require_non_negative(
                self.concentration, "concentration", validate_args=self.validate_args
            )
        if is_init:
            _base_measure.batch_shape(self.base_distribution)
            if self.truncation is not None:
                checks += check_truncation(self.truncation, validate_args=self.validate_args)
            elif tf.get_static_value(self.concentration) is not None:
                truncation_level(self.concentration)  # Refuses one that needs too many atoms.
        return checks


class DirichletProcessPosterior(RandomMeasure):
    """A Dirichlet process given observations. Made by `DirichletProcess.posterior`.

    The observations' weights and the prior's share are jointly Dirichlet(counts...,
    concentration), and that share is spread over a fresh draw from the prior. So the
    data's part is exact and only the prior's is truncated. Data atoms come first.

    Args:
      prior: A `DirichletProcess`.
      observations: `[n] + event`, nested like the base's samples and shared by the
        whole batch. `n` may be 0.
      counts: `[..., n]`, how often each row was seen; once by default. A row of count 0
        gets weight 0. Leading axes join the batch shape.
    """

    def __init__(
        self,
        prior: DirichletProcess,
        observations: Nest,
        *,
        counts: TensorLike | None = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DirichletProcessPosterior",
    ) -> None:
        parameters = dict(locals())
        base = prior.base_distribution
        data = _observations.convert(observations, base.dtype, base.event_shape)
        self._prior = prior
        self._observations = self._no_dependency(data) if tf.nest.is_nested(data) else data
        self._counts = None if counts is None else _arguments.as_tensor(counts, prior.dtype)
        super().__init__(
            dtype=prior.dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters={**parameters, "counts": self._counts},
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {"prior": tfp.util.BatchedComponentProperties(), **_observations.properties()}

    @property
    def prior(self) -> DirichletProcess:
        """The process before the observations."""
        return self._prior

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
    ) -> "DirichletProcessPosterior":
        """The process given these observations as well."""
        observations, counts = _observations.extend(
            self.observations, self.counts, observations, counts, self.dtype
        )
        return self.prior.posterior(observations, counts=counts)

    def predictive(self) -> tfd.Distribution:
        """The next observation's distribution: `sample`, `cdf`, `quantile`, `mean`, `stddev`."""
        return Predictive(self, validate_args=self.validate_args)

    def _event_shape(self) -> tf.TensorShape:
        sizes = [_observations.static_size(self.observations), self.prior.event_shape[0]]
        return tf.TensorShape([None if None in sizes else sum(sizes)])

    def _event_shape_tensor(self) -> tf.Tensor:
        return self.prior.event_shape_tensor() + _observations.size(self.observations)

    def _data_atoms(self) -> Nest:
        return self.observations

    def _masses(self, shape: tf.Tensor) -> tf.Tensor:
        """`shape + [n + 1]`: the counts, then the concentration."""
        counts = _observations.read_counts(self.observations, self.counts, self.dtype)
        counts = _observations.broadcast_rows(counts, shape)
        concentration = _arguments.read(self.prior.concentration, self.dtype)[..., None]
        # Without data the prior has all the mass, even at concentration 0.
        has_data = tf.reduce_any(counts > 0, -1, keepdims=True)
        return tf.concat([counts, tf.where(has_data, concentration, 1)], -1)

    def _draw(self, shape: tf.Tensor, seed: tf.Tensor) -> FactoredDraw:
        shares_seed, prior_seed = tfp.random.split_seed(seed)
        log_shares = sample_log_dirichlet(self._masses(shape), shares_seed)
        with self.prior._name_and_control_scope("prior"):
            prior = self.prior._draw(shape, prior_seed)
        return FactoredDraw(
            data_log_weights=log_shares[..., :-1],
            prior_log_weights=log_shares[..., -1:] + prior.prior_log_weights,
            prior_atoms=prior.prior_atoms,
        )

    def _parameter_control_dependencies(self, is_init: bool) -> list[tf.Operation]:
        return _observations.check(
            self.observations, self.counts, is_init=is_init, validate_args=self.validate_args
        )
