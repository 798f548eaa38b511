"""The weights of a truncated Dirichlet process."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.bijectors.stick_breaking import (
    LogitStickBreaking,
    StickBreaking,
    floored,
    log_remainders,
)
from tfp_dprl.distributions import _arguments
from tfp_dprl.distributions._arguments import TensorLike
from tfp_dprl.distributions.truncation import as_truncation, check_truncation


def sample_log_weights(
    concentration: tf.Tensor, truncation: int | tf.Tensor, shape: tf.Tensor, seed: Any
) -> tf.Tensor:
    """Draws log weights `shape + [truncation]`; `concentration` broadcasts to `shape`."""
    dtype = concentration.dtype
    uniform = tf.random.stateless_uniform(
        tf.concat([shape, [truncation - 1]], 0), tfp.random.sanitize_seed(seed), dtype=dtype
    )
    uniform = tf.maximum(uniform, np.finfo(dtype.as_numpy_dtype).eps / 2)
    # For v ~ Beta(1, a), 1 - v is uniform ** (1 / a): v itself would round to 1 at small a.
    log_kept = tf.math.log1p(-uniform) / concentration[..., None]
    remainders = log_remainders(log_kept)
    pieces = remainders[..., :-1] + tfp.math.log1mexp(log_kept)
    # The sum is 1 already but for the rounding that a long cumulative sum gathers.
    return tf.nn.log_softmax(tf.concat([pieces, remainders[..., -1:]], -1))


def concentration_properties() -> tfp.util.ParameterProperties:
    return tfp.util.ParameterProperties(default_constraining_bijector_fn=tfp.bijectors.Softplus)


class StickBreakingWeights(tfd.AutoCompositeTensorDistribution):
    """`truncation - 1` Beta(1, concentration) fractions, put through `StickBreaking`.

    Sampling is done in log space. A weight too small for the dtype is returned, and is
    read by `log_prob`, as the smallest normal number, so densities stay finite.

    ```python
    sticks = StickBreakingWeights(2.0, 10)
    sticks.log_prob(sticks.sample(5, seed=(0, 1)))
    ```

    Args:
      concentration: Positive; its shape is the batch shape.
      truncation: The number of weights.
    """

    def __init__(
        self,
        concentration: TensorLike,
        truncation: TensorLike,
        *,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "StickBreakingWeights",
    ) -> None:
        parameters = dict(locals())
        dtype = _arguments.float_dtype(concentration)
        self._concentration = _arguments.as_tensor(concentration, dtype)
        self._truncation = as_truncation(truncation)
        super().__init__(
            dtype=dtype,
            reparameterization_type=tfd.FULLY_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {"concentration": concentration_properties()}

    @property
    def concentration(self) -> tf.Tensor:
        """The larger it is, the more slowly the weights fall."""
        return self._concentration

    @property
    def truncation(self) -> int | tf.Tensor:
        """The number of weights."""
        return self._truncation

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([tf.get_static_value(self.truncation)])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.stack([self.truncation])

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        concentration = tf.convert_to_tensor(self.concentration)
        shape = tf.concat([[n], tf.shape(concentration)], 0)
        return floored(tf.exp(sample_log_weights(concentration, self.truncation, shape, seed)))

    def _log_prob(self, weights: tf.Tensor) -> tf.Tensor:
        concentration = tf.convert_to_tensor(self.concentration)
        bijector = StickBreaking(validate_args=self.validate_args)
        weights = tf.ensure_shape(weights, weights.shape[:-1].concatenate(self.event_shape))
        weights = tf.where(weights < 0, weights, floored(weights))
        # The Beta densities multiply out to a power of prod(1 - v), the last weight.
        breaks = tf.cast(self.truncation - 1, self.dtype)
        betas = breaks * tf.math.log(concentration)
        betas += (concentration - 1) * tf.math.log(weights[..., -1])
        return betas + bijector.inverse_log_det_jacobian(weights, event_ndims=1)

    def _mean(self) -> tf.Tensor:
        # The fractions are independent and the map is linear in each.
        fraction = 1 / (1 + tf.convert_to_tensor(self.concentration)[..., None])
        return StickBreaking().forward(fraction * tf.ones([self.truncation - 1], self.dtype))

    def _default_event_space_bijector(self) -> tfp.bijectors.Bijector:
        return LogitStickBreaking(validate_args=self.validate_args)

    def _parameter_control_dependencies(self, is_init: bool) -> list[tf.Operation]:
        checks = []
        if is_init != _arguments.is_reference(self.concentration):
            checks += _arguments.require(
                self.concentration,
                lambda x: (x > 0) & (x < np.inf),
                "concentration must be finite and positive",
                validate_args=self.validate_args,
            )
        if is_init:
            checks += check_truncation(self.truncation, validate_args=self.validate_args)
        return checks
