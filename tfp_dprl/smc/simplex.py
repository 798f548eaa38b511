"""Coordinates for a prior's simplices in which no weight underflows.

A small concentration gives weights such as exp(-1000). Here a simplex is its stick-breaking
fractions, which are independent Betas, and each fraction is its logit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.bijectors.stick_breaking import LogitStickBreaking, log_weights_from_logits
from tfp_dprl.distributions import StickBreakingWeights
from tfp_dprl.smc import joints


class Recoding(NamedTuple):
    """A prior over other coordinates, and the maps to and from the values of the first."""

    prior: tfd.Distribution
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def recode(prior: tfd.Distribution) -> Recoding | None:
    """None if `prior` holds no simplex."""
    if isinstance(prior, tfd.JointDistribution):
        return _recode_joint(prior)
    if isinstance(prior, tfd.Independent | tfd.Sample):
        inner = recode(prior.distribution)
        return inner and inner._replace(prior=prior.copy(distribution=inner.prior))
    if isinstance(prior, tfd.Dirichlet):
        counts = tf.convert_to_tensor(prior.concentration)
        codes = _Logit(counts[..., :-1], tf.cumsum(counts, -1, reverse=True)[..., 1:])
        return Recoding(tfd.Independent(codes, 1), _logits, _weights)
    if isinstance(prior, StickBreakingWeights):
        # After asinh, the concentration shifts a logit and does not stretch it, so the two form no
        # funnel. A Dirichlet's Beta(small, small) would have two modes on that scale.
        left = prior.concentration[..., None] * tf.ones([prior.truncation - 1], prior.dtype)
        return Recoding(
            tfd.Independent(_Logit(tf.ones_like(left), left, is_squashed=True), 1),
            lambda weights: tf.asinh(_logits(weights)),
            lambda codes: _weights(tf.sinh(codes)),
        )
    return None


def _recode_joint(prior: tfd.JointDistribution) -> Recoding | None:
    parts = joints.parts(prior)
    recodings = [recode(part) for part in parts]
    if not any(recodings):
        return None

    def stand_in(_: int, part: tfd.Distribution) -> joints.StandIn:
        recoding = recode(part)
        return (recoding.prior, recoding.decode) if recoding else (part, lambda value: value)

    def encode(values: Any) -> list[Any]:
        pairs = zip(recodings, joints.flatten(prior, values), strict=True)
        return [recoding.encode(value) if recoding else value for recoding, value in pairs]

    def decode(codes: list[Any]) -> Any:
        pairs = zip(recodings, codes, strict=True)
        return joints.unflatten(prior, [r.decode(code) if r else code for r, code in pairs])

    like = [(r.prior if r else part).dtype for r, part in zip(recodings, parts, strict=True)]
    return Recoding(joints.rewritten(prior, stand_in, like), encode, decode)


def _logits(weights: tf.Tensor) -> tf.Tensor:
    return LogitStickBreaking().inverse(weights)


def _weights(logits: tf.Tensor) -> tf.Tensor:
    # Above the least number, so that the gradient of count * log(weight) is finite too.
    least = 0.8 * math.log(np.finfo(logits.dtype.as_numpy_dtype).tiny)
    return tf.exp(tf.maximum(log_weights_from_logits(logits), least))


class _Logit(tfd.AutoCompositeTensorDistribution):
    """The logit of a Beta(taken, left) fraction, or its asinh if `is_squashed`."""

    def __init__(
        self, taken: tf.Tensor, left: tf.Tensor, is_squashed: bool = False, name: str = "Logit"
    ) -> None:
        parameters = dict(locals())
        self._taken, self._left, self._is_squashed = taken, left, is_squashed
        super().__init__(
            dtype=taken.dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        return {name: tfp.util.ParameterProperties() for name in ("taken", "left")}

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.constant([], tf.int32)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        counts = tf.stack([self._taken, self._left], -1)
        logs = tfd.ExpGamma(counts, log_rate=tf.zeros([], self.dtype)).sample(n, seed=seed)
        logit = logs[..., 0] - logs[..., 1]
        return tf.asinh(logit) if self._is_squashed else logit

    def _log_prob(self, code: tf.Tensor) -> tf.Tensor:
        logit = tf.sinh(code) if self._is_squashed else code
        powers = self._taken * tf.nn.softplus(-logit) + self._left * tf.nn.softplus(logit)
        log_beta = tf.math.lbeta(tf.stack([self._taken, self._left], -1))
        return (tfp.math.log_cosh(code) if self._is_squashed else 0) - powers - log_beta

    def _default_event_space_bijector(self) -> tfp.bijectors.Bijector:
        return tfp.bijectors.Identity()
