"""Scores of a fit on held-out data."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _tables
from tfp_dprl._checks import check_fraction
from tfp_dprl.bnn.fit import Fit

_LEVELS = np.linspace(0.05, 0.95, 19)
_CONFIDENCE_BINS = 10


def evaluate(fit: Fit, x: Any, y: Any, *, level: float = 0.9) -> dict[str, float]:
    """Scores predictions for `x` against `y`, in y's own units.

    Returns:
      `nll`, the mean negative log density or probability, and `calibration_error`, the mean gap
      between the two parts of `calibration_curve`. For regression also `rmse` and the `coverage`
      of the central interval of probability `level`; for classes, `accuracy`.
    """
    check_fraction("level", level)
    outputs, targets = _outputs_and_targets(fit, x, y)
    if fit.classes is None:
        members, values, log_jacobian = _members_and_values(fit, outputs, targets, y)
        log_likelihoods = tf.reduce_sum(members.log_prob(values), -1)
    else:
        log_likelihoods, log_jacobian = fit._model.log_likelihood(outputs, targets, None), 0.0
    nll = -np.mean(tfp.math.reduce_logmeanexp(log_likelihoods, 0)) - log_jacobian / len(targets)
    if fit.classes is None:
        mean, _ = fit._moments(tf.cast(outputs, tf.float64))
        errors = np.reshape(mean, targets.shape) - _tables.as_numbers(y, "y")
        below, up_to = _ranks(members, values)
        is_covered = (up_to >= (1 - level) / 2) & (below <= (1 + level) / 2)
        scores = {"rmse": np.sqrt(np.mean(errors**2)), "coverage": np.mean(is_covered)}
        gap = np.mean(abs(_coverages(below, up_to) - _LEVELS))
    else:
        confidence, accuracy, shares = _reliability(outputs, targets)
        scores, gap = {"accuracy": shares @ accuracy}, shares @ abs(confidence - accuracy)
    return {name: float(v) for name, v in {**scores, "nll": nll, "calibration_error": gap}.items()}


def calibration_curve(fit: Fit, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Stated probabilities, and how often each came true.

    For regression these are central intervals' levels and their coverage. For classes they are
    the mean confidence in the predicted label and its accuracy, in up to ten bins.
    """
    outputs, targets = _outputs_and_targets(fit, x, y)
    if fit.classes is None:
        members, values, _ = _members_and_values(fit, outputs, targets, y)
        return _LEVELS.copy(), _coverages(*_ranks(members, values))
    confidence, accuracy, _ = _reliability(outputs, targets)
    return confidence, accuracy


def _outputs_and_targets(fit: Fit, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    _, targets = fit._model.pair(x, y)
    return fit._outputs(x), targets


def _members_and_values(
    fit: Fit, outputs: tf.Tensor, targets: tf.Tensor, y: Any
) -> tuple[tfd.Distribution, tf.Tensor, float]:
    """The members' predictions and y on one scale, and what y's own adds to the log density."""
    y_map, (means, noise) = fit._model.y, fit._normals(outputs)
    if y_map.likelihood.is_for_counts:
        values = tf.constant(_tables.as_numbers(y, "y"), means.dtype)
        return y_map.distribution(means, noise), values, 0.0
    return tfd.Normal(means, noise), tf.cast(targets, means.dtype), y_map.log_jacobian(targets)


def _ranks(members: tfd.Distribution, values: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The probability of less than each value, and of no more than it."""
    up_to = np.mean(members.cdf(values), 0)
    if isinstance(members, tfd.Normal):
        return up_to, up_to
    return np.mean(members.cdf(np.nextafter(values, values - 1) - 1e-6), 0), up_to


def _coverages(below: np.ndarray, up_to: np.ndarray) -> np.ndarray:
    """A count that straddles an interval's end is covered in part."""

    def share_under(rank: float) -> float:
        return np.mean(np.clip((rank - below) / np.maximum(up_to - below, 1e-12), 0, 1))

    return np.array([share_under((1 + p) / 2) - share_under((1 - p) / 2) for p in _LEVELS])


def _reliability(logits: tf.Tensor, targets: tf.Tensor) -> tuple[np.ndarray, ...]:
    """The mean confidence, the accuracy and the share of rows, in each bin that has any."""
    probabilities = np.mean(tf.nn.softmax(logits), 0)
    confidence = probabilities.max(-1)
    is_right = probabilities.argmax(-1) == np.argmax(targets, -1)
    edges = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    _, bins, sizes = np.unique(edges, return_inverse=True, return_counts=True)
    means = [np.bincount(bins, values) / sizes for values in (confidence, is_right)]
    return *means, sizes / sizes.sum()
