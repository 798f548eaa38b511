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
        normals = tfd.Normal(*fit._normals(outputs))
        log_likelihoods = tf.reduce_sum(normals.log_prob(tf.cast(targets, normals.dtype)), -1)
    else:
        log_likelihoods = fit._model.log_likelihood(outputs, targets, None)
    nll = -np.mean(tfp.math.reduce_logmeanexp(log_likelihoods, 0))
    nll -= fit._model.y.log_jacobian(targets) / len(targets)
    if fit.classes is None:
        mean, _ = fit._moments(tf.cast(outputs, tf.float64))
        errors = np.reshape(mean, targets.shape) - _tables.as_numbers(y, "y")
        needed = _level_needed(fit, outputs, targets)
        scores = {"rmse": np.sqrt(np.mean(errors**2)), "coverage": np.mean(needed <= level)}
        gap = np.mean(abs(_coverages(needed) - _LEVELS))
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
        return _LEVELS.copy(), _coverages(_level_needed(fit, outputs, targets))
    confidence, accuracy, _ = _reliability(outputs, targets)
    return confidence, accuracy


def _outputs_and_targets(fit: Fit, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    _, targets = fit._model.pair(x, y)
    return fit._outputs(x), targets


def _level_needed(fit: Fit, outputs: tf.Tensor, targets: tf.Tensor) -> np.ndarray:
    """The level of the narrowest central interval that holds each target."""
    normals = tfd.Normal(*fit._normals(outputs))
    return abs(2 * np.mean(normals.cdf(tf.cast(targets, normals.dtype)), 0) - 1)


def _coverages(needed: np.ndarray) -> np.ndarray:
    return np.array([np.mean(needed <= level) for level in _LEVELS])


def _reliability(logits: tf.Tensor, targets: tf.Tensor) -> tuple[np.ndarray, ...]:
    """The mean confidence, the accuracy and the share of rows, in each bin that has any."""
    probabilities = np.mean(tf.nn.softmax(logits), 0)
    confidence = probabilities.max(-1)
    is_right = probabilities.argmax(-1) == np.argmax(targets, -1)
    edges = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    _, bins, sizes = np.unique(edges, return_inverse=True, return_counts=True)
    means = [np.bincount(bins, values) / sizes for values in (confidence, is_right)]
    return *means, sizes / sizes.sum()
