"""Scores of a fit on held-out data."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _tables
from tfp_dprl._checks import check_fraction
from tfp_dprl.bnn import _quantiles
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
    nll = -np.mean(tfp.math.reduce_logmeanexp(fit.log_likelihood(x, y), 0))
    if fit.classes is None:
        mean, _ = fit._moments(tf.cast(outputs, tf.float64))
        errors = np.reshape(mean, targets.shape) - _tables.as_numbers(y, "y")
        below, up_to = _ranks(fit, outputs, y)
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
        return _LEVELS.copy(), _coverages(*_ranks(fit, outputs, y))
    confidence, accuracy, _ = _reliability(outputs, targets)
    return confidence, accuracy


def _outputs_and_targets(fit: Fit, x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    _, targets = fit._model.pair(x, y)
    return fit._outputs(x), targets


def _ranks(fit: Fit, outputs: tf.Tensor, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The probability of less than each value, and of no more than it."""
    members = fit._members(outputs)
    values = _tables.as_numbers(y, "y").astype(_quantiles.float_type(members))
    less = _quantiles.just_below(values)
    return _quantiles.cdf(members, less), _quantiles.cdf(members, values)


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
