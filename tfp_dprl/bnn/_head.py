"""From a network's outputs, which start near 0, to those that a likelihood takes."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from tfp_dprl.bnn._likelihoods import Beta, Likelihood, Own

_MOST_GROWTH = 10.0  # Times the largest y: a limit on a member's mean, far from the data.
LARGEST_LOG = 40.0  # Of any mean, so that its square is a float32.
_MOST_ROWS = 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Head:
    """`shift + gain * outputs`, leaving out those for the noise.

    Attributes:
      shift, gain: One number for all those outputs, or one for each.
      highest: A limit on predictions, before any offset, under a log link. No fit sees it.
    """

    shift: Any = (0.0,)
    gain: Any = (1.0,)
    highest: float | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, likelihood: Likelihood, targets: np.ndarray, offsets: np.ndarray) -> "Head":
        """Outputs of 0 give the best constant, for a likelihood with a link."""
        if isinstance(likelihood, Own):
            return _of_own(likelihood, targets, offsets)
        if isinstance(likelihood, Beta):
            return cls(shift=tuple(special.logit(targets.mean(0)).tolist()))
        totals = np.where(targets.any(0), targets.sum(0), 0.5)
        means = totals / np.exp(offsets).sum()
        head = cls(shift=tuple(np.log(means).tolist()), highest=math.log(means.max()))
        return head.admitting(targets / np.exp(offsets))

    @classmethod
    def restore(cls, shift: Any = (0.0,), gain: Any = (1.0,), highest: Any = None) -> "Head":
        return cls(shift=tuple(shift), gain=tuple(gain), highest=highest)

    def admitting(self, rates: np.ndarray) -> "Head":
        """With any limit well above these y, at an offset of 0."""
        if self.highest is None or rates.max() <= 0:
            return self
        highest = max(self.highest, math.log(_MOST_GROWTH * rates.max()))
        return dataclasses.replace(self, highest=highest)

    def __call__(self, outputs: tf.Tensor, *, limited: bool) -> tf.Tensor:
        shift, gain = (tf.cast(values, outputs.dtype) for values in (self.shift, self.gain))
        outputs = shift + gain * outputs
        if limited and self.highest is not None:
            return tf.clip_by_value(outputs, -LARGEST_LOG, self.highest)
        return outputs


def _of_own(likelihood: Own, targets: np.ndarray, offsets: np.ndarray) -> Head:
    """The gains follow the loss, so that any units of y will do."""
    rows = slice(None, None, len(targets) // _MOST_ROWS + 1)
    y, size = tf.constant(targets[rows], tf.float32), likelihood.num_outputs
    offset = tf.constant(offsets[rows] * (np.arange(size) == 0), tf.float32)
    likelihood.distribution(offset, y)  # Its errors are clearer outside a graph.

    @tf.function(autograph=False)
    def losses(constant: tf.Tensor) -> tf.Tensor:
        return likelihood.loss(y, constant + offset)

    def mean_loss(constant: np.ndarray) -> float:
        value = np.mean(traced(tf.constant(constant, tf.float32)), dtype=float)
        return float(np.nan_to_num(value, nan=1e30, posinf=1e30))

    traced = losses.get_concrete_function(tf.TensorSpec([size]))
    starts = np.r_[np.zeros([1, size]), np.eye(size) * np.median(targets)]
    found = [optimize.minimize(mean_loss, start, method="Powell") for start in starts]
    best = min(found, key=lambda result: result.fun)
    if best.fun >= 1e30:
        raise ValueError(
            "likelihood gives some y no probability, whatever its arguments. They may be any "
            "number, so put a scale through tf.exp, and check that y is in the support."
        )

    def reach(axis: np.ndarray) -> float:
        """How far the constant can move before the mean loss rises by the losses' own spread."""
        for step in np.geomspace(1e-9, 1e12, 71):
            if max(mean_loss(best.x + side * step * axis) for side in (-1, 1)) > enough:
                return float(step)
        return 1.0

    enough = best.fun + np.std(traced(tf.constant(best.x, tf.float32)))
    return Head(shift=tuple(best.x.tolist()), gain=tuple(map(reach, np.eye(size))))
