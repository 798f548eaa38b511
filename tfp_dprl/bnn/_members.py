"""Fits many networks at once, each to its own weighting of the data.

Beside the members that are returned, others train without one fold of the rows each.
Their errors on those rows say when to stop and how large the noise is, so the members
themselves lose no data to validation.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl import _tables
from tfp_dprl._checks import check_count, check_lengths, check_size
from tfp_dprl.bnn import _descent, _noise
from tfp_dprl.bnn._likelihoods import NegativeBinomial, Normal
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import FactoredDraw

Loss: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_FOLDS = 10
_MEMBERS_PER_FOLD = 3
_HELD_OUT_ROWS, _MAX_ROWS_PER_FOLD = 700, 3000  # Only as many folds train as hold out the first.
_MIN_ROWS_TO_STOP_EARLY = 20
_LOG_LEVEL = -1.5  # Of the noise, while the networks learn its factors.


def weigh(x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, np.ndarray]:
    """Leaves out the rows of weight 0, and scales the others' weights to a mean of 1."""
    if sample_weight is None:
        return x, y, np.ones(len(_tables.as_array(y, "y")))
    weights = _tables.as_weights(sample_weight, len(x))
    check_lengths(x, y)
    rows = np.flatnonzero(weights)
    return _tables.take(x, rows), _tables.take(y, rows), weights[rows] / weights[rows].mean()


class Folds(NamedTuple):
    """`counts` is `[members, rows]`, 0 where a row is held out; `held_out` has each fold's rows."""

    counts: np.ndarray
    held_out: list[np.ndarray]
    stops_early: bool

    @classmethod
    def make(
        cls, model: Model, weights: np.ndarray, num_members: int, early_stopping: bool, seed: Any
    ) -> "Folds":
        check_count("num_members", num_members)
        num_rows = len(weights)
        stops_early = early_stopping and num_rows >= _MIN_ROWS_TO_STOP_EARLY
        num_folds = min(_FOLDS, num_rows, math.ceil(_HELD_OUT_ROWS * _FOLDS / num_rows))
        num_folds *= num_rows > 1 and (stops_early or model.estimates_noise)
        total = num_members + num_folds * _MEMBERS_PER_FOLD
        check_size(total, num_rows, "rows")
        check_size(total, model.network.num_parameters, "parameters")
        order = np.argsort(tf.random.stateless_uniform([num_rows], seed))
        held_out = [order[fold::_FOLDS][:_MAX_ROWS_PER_FOLD] for fold in range(num_folds)]
        counts = np.tile(weights.astype(np.float32), [total, 1])
        for fold, rows in enumerate(held_out):
            counts[num_members + fold * _MEMBERS_PER_FOLD :][:_MEMBERS_PER_FOLD, rows] = 0
        return cls(counts, held_out, stops_early)

    @property
    def num_members(self) -> int:
        return len(self.counts) - len(self.held_out) * _MEMBERS_PER_FOLD

    def predictions(self, model: Model, parameters: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """`[members per fold, held-out rows, outputs]`, from members that never saw the row."""
        groups = tf.split(parameters[self.num_members :], len(self.held_out))
        pairs = zip(groups, self.held_out, strict=True)
        return tf.concat([model.outputs_in_chunks(p, tf.gather(inputs, r)) for p, r in pairs], 1)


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
        batch_size = 64 if len(inputs) < 5000 else 128
    check_count("batch_size", batch_size)
    check_size(len(initial), batch_size * model.row_width, "activations in a batch")
    row_losses = _per_row(loss or _default_loss(model))
    minibatch = _minibatches(inputs, targets, draw, batch_size)

    def total_loss(parameters: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        x, y = minibatch(seed)
        return tf.reduce_sum(row_losses(y, model.outputs(parameters, x, shared=False))) / batch_size

    rows = np.concatenate([np.zeros(0, int), *folds.held_out])
    held_out, weights = tf.gather(targets, rows), folds.counts[0, rows]
    is_normal = isinstance(model.y.likelihood, Normal)

    def held_out_error(parameters: tf.Tensor) -> float:
        """What the loss of the mean of all the members would be."""
        outputs, _ = model.split(folds.predictions(model, parameters, inputs))
        mean = tf.reduce_mean(outputs, 0, keepdims=True)
        if loss or not model.is_regression or not is_normal:
            return float(weights @ row_losses(held_out[None], mean)[0].numpy())
        # The mean of a few networks errs by more than that of many, by a known amount.
        excess = np.var(outputs, 0, ddof=1) * (1 / _MEMBERS_PER_FOLD - 1 / folds.num_members)
        return float(weights @ np.sum(np.square(mean[0] - held_out) - excess, -1))

    best_error = math.inf
    for steps, parameters in _descent.descend(
        total_loss,
        initial,
        num_steps=min(max(len(inputs), 2500), 6000) if num_steps is None else num_steps,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
        decay=getattr(model.network, "decay", None),
    ):
        error = held_out_error(parameters) if folds.stops_early else math.inf
        if not error > best_error:
            best_error, best_steps, best = error, steps, parameters

    levels = model.noise
    if model.estimates_noise:
        levels = tf.ones([model.y.size])  # All that a single row can suggest.
        if len(rows):
            means, logs = model.split(folds.predictions(model, best, inputs))
            if is_normal:
                levels, power = _noise.likeliest(means, logs, held_out, weights, folds.num_members)
                model = dataclasses.replace(model, power=power)
            else:
                levels = _noise.likeliest_level(model.y.likelihood, means, held_out, weights)
    best, info = best[: folds.num_members], {"method": method, "num_steps": best_steps}
    if isinstance(model.y.likelihood, NegativeBinomial):
        model = _balanced(model, best, inputs, targets, folds.counts[0])
    return Fit(model, best, levels, info, model.typical_noise(best, levels, inputs))


def _balanced(
    model: Model, parameters: tf.Tensor, inputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray
) -> Model:
    """Scales all means so that those of the fitted rows add up to their counts.

    Networks that were stopped early miss that total on the log scale, most of all for rare counts.
    """
    counts = model.y.likelihood
    assert isinstance(counts, NegativeBinomial)
    means = counts.distribution(model.outputs_in_chunks(parameters, inputs), tf.ones([])).mean()
    ratio = float(weights @ targets.numpy()[:, 0] / (weights @ np.mean(means, (0, 2))))
    counts = dataclasses.replace(counts, typical=counts.typical * ratio)
    return dataclasses.replace(model, y=model.y.with_likelihood(counts))


def _minibatches(
    inputs: tf.Tensor, targets: tf.Tensor, draw: FactoredDraw, batch_size: int
) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """Picks atoms in proportion to each member's weights, by stratified sampling."""
    members, num_atoms = draw.prior_log_weights.shape
    log_weights = tf.concat([draw.data_log_weights, draw.prior_log_weights], -1)
    edges = tf.cumsum(tf.exp(tf.cast(log_weights, tf.float64)), axis=-1)
    edges /= edges[:, -1:]
    # One table: the shared data, then every member's prior atoms.
    tables = [
        tf.concat([data, tf.reshape(atoms, [members * num_atoms, *data.shape[1:]])], 0)
        for data, atoms in zip((inputs, targets), draw.prior_atoms, strict=True)
    ]
    offsets = tf.range(members)[:, None] * num_atoms

    def minibatch(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        jitter = tf.random.stateless_uniform([members, batch_size], seed, dtype=tf.float64)
        rows = tf.searchsorted(edges, (np.arange(batch_size) + jitter) / batch_size, side="right")
        rows = tf.where(rows < inputs.shape[0], rows, rows + offsets)
        return tf.gather(tables[0], rows), tf.gather(tables[1], rows)

    return minibatch


def _default_loss(model: Model) -> Loss:
    def with_noise(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Seitzer et al.'s (2022) beta-NLL at 1/2: plain NLL would neglect the noisy rows."""
        means, logs = model.split(outputs)
        noise = tf.exp(logs + _LOG_LEVEL)
        return (tf.square((targets - means) / noise) / 2 + logs) * tf.stop_gradient(noise)

    if model.varies:
        return with_noise
    if model.is_regression:
        return model.y.likelihood.loss
    return lambda targets, logits: -model.log_likelihood(logits, targets, None)


def _per_row(loss: Loss) -> Loss:
    def row_losses(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        values = tf.convert_to_tensor(loss(targets, outputs))
        if values.shape.rank not in (2, 3) or values.shape[:2] != outputs.shape[:2]:
            raise ValueError(
                f"loss must return [members, rows] = {outputs.shape[:2]}, or one value for each "
                f"output; got shape {values.shape}. Do not average over the rows."
            )
        return values if values.shape.rank == 2 else tf.reduce_sum(values, -1)

    return row_losses
