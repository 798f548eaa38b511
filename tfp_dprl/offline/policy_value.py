"""The result of evaluating a policy."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp


class PolicyValue(tfp.distributions.Empirical):
    """The posterior over a policy's mean discounted return, as draws.

    Use `mean()` and `quantile()`. Its tails may be heavy, so `stddev()` gives no interval.

    `new - old` is the posterior over the gain. Evaluate both on the same log, starts and seed, so
    that their draws are paired.

    Args:
      samples: The draws.
      prior_share: See the attribute.
    """

    def __init__(
        self, samples: Any, prior_share: Any, validate_args: bool = False, name: str = "PolicyValue"
    ) -> None:
        parameters = dict(locals())
        self._prior_share = tf.convert_to_tensor(prior_share, tf.float32)
        super().__init__(samples, validate_args=validate_args, name=name)
        self._parameters = parameters

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        properties = tfp.util.ParameterProperties
        return {"samples": properties(event_ndims=1), "prior_share": properties()}

    @property
    def prior_share(self) -> tf.Tensor:
        """From 0 to 1: how much of the return lies where the log says nothing."""
        return self._prior_share

    def _quantile(self, value: tf.Tensor) -> tf.Tensor:
        return tfp.stats.percentile(self.samples, 100 * value, -1, interpolation="linear")

    def __sub__(self, other: "PolicyValue") -> "PolicyValue":
        if not isinstance(other, PolicyValue):
            return NotImplemented
        share = tf.maximum(self.prior_share, other.prior_share)
        return PolicyValue(self.samples - other.samples, share)
