"""The map from fractions of a stick to the pieces that they break off."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp


def log_remainders(log_kept: tf.Tensor) -> tf.Tensor:
    """Log length `[..., T]` of the stick before each piece, from `log(1 - v)`, `[..., T - 1]`."""
    whole = tf.zeros(tf.concat([tf.shape(log_kept)[:-1], [1]], 0), log_kept.dtype)
    return tf.cumsum(tf.concat([whole, log_kept], -1), axis=-1)


def log_weights_from_logits(logits: tf.Tensor) -> tf.Tensor:
    """Log weights `[..., T]`, from the logits of the fractions, `[..., T - 1]`."""
    remainders = log_remainders(-tf.nn.softplus(logits))
    pieces = remainders[..., :-1] - tf.nn.softplus(-logits)
    log_weights = tf.concat([pieces, remainders[..., -1:]], -1)
    return tf.ensure_shape(log_weights, _resize_last_axis(logits.shape, 1))


def floored(weights: tf.Tensor) -> tf.Tensor:
    return tf.maximum(weights, np.finfo(weights.dtype.as_numpy_dtype).tiny)


class StickBreaking(tfp.bijectors.AutoCompositeTensorBijector):
    """Maps fractions `[..., T - 1]` in the unit interval to the simplex `[..., T]`.

    `w[k] = v[k] * prod(1 - v[:k])`, and the last weight is what remains. No weight is
    found by subtraction, so none is negative. The log-determinants are those of the
    first `T - 1` weights, which is the convention of `tfd.Dirichlet`'s density.

    ```python
    StickBreaking().forward([0.5, 0.5])  # [0.5, 0.25, 0.25]
    ```
    """

    def __init__(self, *, validate_args: bool = False, name: str = "stick_breaking") -> None:
        parameters = dict(locals())
        super().__init__(
            forward_min_event_ndims=1, validate_args=validate_args, parameters=parameters, name=name
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType) -> dict[str, Any]:
        return {}

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        x = self._checked_fractions(x)
        remainders = tf.exp(log_remainders(tf.math.log1p(-x)))
        weights = tf.concat([x * remainders[..., :-1], remainders[..., -1:]], -1)
        return tf.ensure_shape(weights, self._forward_event_shape(x.shape))

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        # Once the stick is used up every fraction gives the same weights: choose 0.
        return tf.math.divide_no_nan(y[..., :-1], self._remainders(y))

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        x = self._checked_fractions(x)
        later_fractions = tf.cast(tf.range(tf.shape(x)[-1] - 1, -1, -1), x.dtype)
        return tf.reduce_sum(tf.math.xlog1py(later_fractions, -x), -1)

    def _inverse_log_det_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.math.log(self._remainders(y)), -1)

    def _forward_event_shape(self, shape: tf.TensorShape) -> tf.TensorShape:
        return _resize_last_axis(shape, 1)

    def _inverse_event_shape(self, shape: tf.TensorShape) -> tf.TensorShape:
        return _resize_last_axis(shape, -1)

    def _forward_event_shape_tensor(self, shape: tf.Tensor) -> tf.Tensor:
        return tf.concat([shape[:-1], shape[-1:] + 1], 0)

    def _inverse_event_shape_tensor(self, shape: tf.Tensor) -> tf.Tensor:
        return tf.concat([shape[:-1], shape[-1:] - 1], 0)

    def _checked_fractions(self, x: tf.Tensor) -> tf.Tensor:
        if self.validate_args:
            tf.debugging.assert_equal((x >= 0) & (x <= 1), True, "Fractions must lie in [0, 1].")
        return x

    def _remainders(self, y: tf.Tensor) -> tf.Tensor:
        if self.validate_args:
            tf.debugging.assert_non_negative(y, "Weights must not be negative.")
            total = tf.reduce_sum(y, -1)
            tf.debugging.assert_near(
                total, tf.ones_like(total), atol=1e-4, message="Weights must sum to 1."
            )
        # Summing from the far end keeps tiny remainders, which 1 - cumsum would lose.
        return tf.cumsum(y, axis=-1, reverse=True)[..., :-1]


class LogitStickBreaking(StickBreaking):
    """`StickBreaking` after a sigmoid, without the fractions between them, which round to 1."""

    def _forward(self, x: tf.Tensor) -> tf.Tensor:
        return floored(tf.exp(log_weights_from_logits(x)))

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        y = floored(y)
        later = tf.concat([self._remainders(y)[..., 1:], y[..., -1:]], -1)
        return tf.math.log(y[..., :-1]) - tf.math.log(later)

    def _forward_log_det_jacobian(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(log_weights_from_logits(x), -1)

    def _inverse_log_det_jacobian(self, y: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.math.log(floored(y)), -1)


def _resize_last_axis(shape: tf.TensorShape, change: int) -> tf.TensorShape:
    if not shape.rank or shape[-1] is None:
        return shape
    return shape[:-1].concatenate([shape[-1] + change])
