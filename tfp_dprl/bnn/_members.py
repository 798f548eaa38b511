"""Fits many networks at once, each to its own weighting of the data.

Their errors on the rows that they left out say when to stop, and how large the noise is.
"""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl import _tables
from tfp_dprl._checks import check_count, check_lengths, check_size
from tfp_dprl.bnn import _adjustments, _noise
from tfp_dprl.bnn._folds import NETWORKS_PER_FOLD, Folds
from tfp_dprl.bnn._head import Head
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._objective import Loss, Objective
from tfp_dprl.bnn._outcome import MANY_ROWS, Outcome
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import FactoredDraw

_STEPS = 2500, 6000
_PATIENCE, _LEAST_STEPS = 2.5, 150
_MOST_EXCESS = 0.5
_DEGREES = 4  # Of the Student t that scores held-out errors, so that a few do not decide.
_CLEARLY = 2.0  # Standard errors.


def weigh(
    x: Any, y: Any, sample_weight: Any, class_weight: Any, outcome: Outcome
) -> tuple[Any, Any, np.ndarray]:
    """Leaves out the rows of weight 0, and scales the others' weights to a mean of 1."""
    if sample_weight is None and class_weight is None:
        return x, y, np.ones(len(_tables.as_array(y, "y")))
    check_lengths(x, y)
    weights = _tables.as_weights(sample_weight, len(x))
    if class_weight is not None:
        weights = weights * _class_factors(class_weight, y, weights, outcome)
    rows = np.flatnonzero(weights)
    return _tables.take(x, rows), _tables.take(y, rows), weights[rows] / weights[rows].mean()


def _class_factors(class_weight: Any, y: Any, weights: np.ndarray, outcome: Outcome) -> np.ndarray:
    y_map = outcome.targets(y)
    if y_map.classes is None:
        raise ValueError('class_weight needs classes: give task="classification", or leave it out.')
    indices = np.argmax(y_map(y), 1)
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.maximum(np.bincount(indices, weights), 1e-300)[indices]
    if not isinstance(class_weight, dict) or not set(class_weight) <= set(y_map.classes):
        raise ValueError(
            f'class_weight must be "balanced", or a dict with keys among {y_map.classes!r:.200}'
            f"; got {class_weight!r:.200}."
        )
    factors = np.array([class_weight.get(label, 1) for label in y_map.classes], float)[indices]
    if not (np.isfinite(factors).all() and factors.min() >= 0 and factors @ weights > 0):
        raise ValueError("class_weight must have no negative weight, and not all may be zero.")
    return factors


class _Round(NamedTuple):
    """After some steps. `losses` are of the held-out rows, times their weights."""

    steps: int
    parameters: tf.Tensor
    losses: np.ndarray
    sharpness: float


def fit_members(
    model: Model,
    inputs: tf.Tensor,
    targets: tf.Tensor,
    *,
    method: str,
    folds: Folds,
    draw: FactoredDraw,
    initial: tf.Tensor,
    loss: Loss | None,
    batch_size: int | None,
    num_steps: int | None,
    learning_rate: float,
    seed: tf.Tensor,
    progress: bool,
) -> Fit:
    """Each member minimises the mean of `loss` under its own measure in `draw`."""
    if batch_size is None:
        batch_size = 48 if len(inputs) < MANY_ROWS else 128
    check_count("batch_size", batch_size)
    check_size(len(initial), batch_size * model.row_width, "activations in a batch")
    if not model.is_regression and not loss:
        # Otherwise the first steps, in which small data are best fitted, go to the classes' sizes.
        shares = folds.row_weights @ targets.numpy() + 1
        shift = np.log(shares) - np.log(shares).mean()
        model = dataclasses.replace(model, head=Head(shift=tuple(shift.tolist())))
    objective = Objective.of(model, batch_size, loss)
    rounds = objective.descend(
        model.head,
        initial,
        (inputs, targets),
        draw,
        num_steps=int(np.clip(len(inputs), *_STEPS)) if num_steps is None else num_steps,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
    )
    is_adjusted = folds.stops_early and folds.prior is None and not loss
    x, y, weights = folds.judged(inputs, targets)

    def judge(steps: int, parameters: tf.Tensor) -> _Round:
        outputs = objective.held_out(model.head, parameters, x, folds.num_folds)
        sharpness = 1.0
        if is_adjusted and not model.is_regression:
            sharpness, outputs = _adjustments.sharpened(outputs, model.head, y.numpy(), weights)
        losses = _held_out_losses(model, objective, outputs, y, folds.num_members)
        return _Round(steps, parameters, weights * losses, sharpness)

    if folds.stops_early:
        steps, best, _, sharpness = _stopped((judge(*r) for r in rounds), folds.prior is not None)
        if sharpness != 1:
            head = dataclasses.replace(model.head, gain=(sharpness,))
            model = dataclasses.replace(model, head=head)
    else:
        ((steps, best),) = collections.deque(rounds, 1)

    levels = model.noise
    if model.estimates_noise:
        levels = tf.ones([model.y.size])  # All that a single row can suggest.
        if size := len(folds.weights):
            means, logs = model.split(
                objective.held_out(model.head, best, x[:size], folds.num_folds)
            )
            errors = np.asarray(means), np.asarray(logs), y.numpy()[:size], folds.weights
            if model.y.has_link:
                levels, power = _noise.likeliest_linked(
                    model.y.likelihood, *errors, folds.num_members
                )
            else:
                levels, power = _noise.likeliest(*errors, folds.num_members)
            model = dataclasses.replace(model, power=power)
    best, info = best[: folds.num_members], {"method": method, "num_steps": steps}
    if is_adjusted and model.y.likelihood.has_log_link:
        model = _adjustments.balanced(model, best, inputs, targets, folds.row_weights)
    if is_adjusted and model.y.warp:
        model = _adjustments.restrained(model, best, levels, inputs, targets, folds.row_weights)
    return Fit(model, best, levels, info, model.typical_noise(best, levels, inputs))


def _stopped(rounds: Iterator[_Round], has_prior: bool) -> _Round:
    """The round of least held-out loss. The descent ends once it is long past and clearly better.

    Under a stated prior it goes on, to the last round that is not clearly worse than that. Only
    a fit that has converged gives the prior its whole weight.
    """
    best = chosen = next(rounds)
    for latest in rounds:
        gaps = latest.losses - best.losses
        is_worse = gaps.sum() > _CLEARLY * np.sqrt(len(gaps)) * gaps.std()
        best = latest if gaps.sum() <= 0 else best
        chosen = latest if has_prior and not is_worse else chosen
        if is_worse and not has_prior and latest.steps > max(_PATIENCE * best.steps, _LEAST_STEPS):
            break
    return chosen if has_prior else best


def _held_out_losses(
    model: Model, objective: Objective, outputs: np.ndarray, targets: tf.Tensor, num_members: int
) -> np.ndarray:
    """Roughly each row's loss under all the members, from the `outputs` of a few."""
    if objective.loss or not model.is_regression or model.y.has_link:
        mean = tf.constant(outputs.mean(0, keepdims=True))
        return objective.row_losses(model, targets[None], mean)[0].numpy()
    means = outputs[..., : model.y.size]
    # The mean of a few networks errs by more than that of many, by a known amount.
    excess = means.var(0, ddof=1) * (1 / NETWORKS_PER_FOLD - 1 / num_members)
    squares = np.square(means.mean(0) - targets.numpy())
    # While the networks are still far apart, that difference of two large sums is mostly chance.
    trusted = min(1, _MOST_EXCESS * squares.sum() / max(excess.sum(), 1e-30))
    errors = squares - trusted * excess
    if not model.varies:
        return errors.sum(-1)
    # The noise may still be improving once the mean has stopped, so both count, as in a log score.
    logs = np.mean(model.split(tf.constant(outputs))[1], 0)
    scaled = squares * errors.sum() / squares.sum() * np.exp(-2 * logs)
    level = np.maximum(np.quantile(scaled, 0.63, axis=0), 1e-12)  # That t's scale, squared.
    tails = (_DEGREES + 1) * np.log1p(scaled / (_DEGREES * level))
    # The mean of y has no such tails to hide behind, so its squared error keeps a score too.
    plain = np.log(errors.mean()) + errors / errors.mean()
    return np.sum(logs + (np.log(level) + tails + plain) / 2, -1)
