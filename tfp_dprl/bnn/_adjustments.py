"""Corrections to networks that were stopped early, of one number each."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from tfp_dprl.bnn._head import Head
from tfp_dprl.bnn._model import Model

_SHARPNESS_SPREAD = 0.3  # Of the log-normal prior on the factor that scales the logits.
_MOST_ROWS, _CAPS = 5000, 12


def sharpened(
    logits: np.ndarray, head: Head, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The factor on what networks add to the classes' base rates that best suits held-out rows."""
    shift = np.array(head.shift, np.float32)
    added = logits.mean(0) - shift

    def loss(log_factor: float) -> float:
        terms = targets * special.log_softmax(shift + np.exp(log_factor) * added, -1)
        return (log_factor / _SHARPNESS_SPREAD) ** 2 / 2 - weights @ terms.sum(-1)

    found = optimize.minimize_scalar(loss, bounds=(-2, 1), options={"xatol": 0.02})
    factor = float(np.exp(found.x))
    return factor, shift + factor * (logits - shift)


def balanced(
    model: Model, parameters: tf.Tensor, inputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray
) -> Model:
    """Scales all means so that those of the fitted rows add up to their y, under a log link.

    Networks that were stopped early miss that total, most of all for rare counts.
    """
    means = np.exp(model.split(model.outputs_in_chunks(parameters, inputs))[0]).mean(0)
    totals = weights @ targets.numpy()
    shift = model.head.shift + np.log(np.where(totals > 0, totals / (weights @ means), 1))
    head = dataclasses.replace(model.head, shift=tuple(shift.tolist()))
    return dataclasses.replace(model, head=head)


def restrained(
    model: Model,
    parameters: tf.Tensor,
    levels: Any,
    inputs: tf.Tensor,
    targets: tf.Tensor,
    weights: np.ndarray,
) -> Model:
    """Caps the noise under a warp, until the rows' means add up to their y within its error.

    A mean grows as exp(noise**2 / 2), so the few widest members would otherwise decide it.
    """
    rows, warp = slice(None, None, len(inputs) // _MOST_ROWS + 1), model.y.warp
    assert warp is not None
    outputs = tf.cast(model.outputs_in_chunks(parameters, inputs[rows]), tf.float64)
    y = model.y.in_own_units(tf.cast(targets[rows, 0], tf.float64)).numpy()
    means, noise = (part[..., 0].numpy() for part in model.predicted(outputs, levels))
    (center,), (scale,), noise = model.y.center, model.y.scale, noise * model.y.scale[0]
    medians = warp.width * np.sinh(center + scale * means)

    def gap(cap: float) -> float:
        found = warp.origin + np.mean(medians * np.exp(np.minimum(noise, cap) ** 2 / 2), 0)
        errors = weights[rows] * (found - y)
        return max(abs(errors.sum()), np.sqrt(len(errors)) * errors.std())

    caps = np.geomspace(warp.most_noise, min(np.median(noise), warp.most_noise), _CAPS)
    gaps = np.array([gap(cap) for cap in caps])
    cap = caps[np.argmax(gaps <= 1.2 * gaps.min())]
    y_map = dataclasses.replace(model.y, warp=dataclasses.replace(warp, most_noise=float(cap)))
    return dataclasses.replace(model, y=y_map)
