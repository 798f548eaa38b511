"""Fits many networks at once, each to its own weighting of the data.

Beside the members that are returned, others train without one fold of the rows each.
Their errors on those rows say when to stop and how large the noise is, so the members
themselves lose no data to validation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl._checks import check_count, check_size
from tfp_dprl.bnn import _descent, _noise
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import FactoredDraw

Loss: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_FOLDS = 10
_MEMBERS_PER_FOLD = 3
_MAX_ROWS_PER_FOLD = 500
_MIN_ROWS_TO_STOP_EARLY = 20


class Folds(NamedTuple):
    """`counts` is `[members, rows]`, 0 where a row is held out; `held_out` has each fold's rows."""

    counts: np.ndarray
    held_out: list[np.ndarray]
    stops_early: bool

    @classmethod
    def make(
        cls, model: Model, num_rows: int, num_members: int, early_stopping: bool, seed: tf.Tensor
    ) -> "Folds":
        check_count("num_members", num_members)
        stops_early = early_stopping and num_rows >= _MIN_ROWS_TO_STOP_EARLY
        num_folds = min(_FOLDS, num_rows) * (
            num_rows > 1 and (stops_early or model.estimates_noise)
        )
        total = num_members + num_folds * _MEMBERS_PER_FOLD
        check_size(total, num_rows, "rows")
        check_size(total, model.network.num_parameters, "parameters")
        order = np.argsort(tf.random.stateless_uniform([num_rows], seed))
        held_out = [order[fold::num_folds][:_MAX_ROWS_PER_FOLD] for fold in range(num_folds)]
        counts = np.ones([total, num_rows], np.float32)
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
    batch_size: int,
    num_steps: int | None,
    learning_rate: float,
    seed: tf.Tensor,
    progress: bool,
) -> Fit:
    """Each member minimises the mean of `loss` under its own measure in `draw`."""
    check_count("batch_size", batch_size)
    check_size(len(initial), batch_size * model.row_width, "activations in a batch")
    row_losses = _per_row(loss or _default_loss(model))
    minibatch = _minibatches(inputs, targets, draw, batch_size)

    def total_loss(parameters: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        x, y = minibatch(seed)
        return tf.reduce_sum(row_losses(y, model.outputs(parameters, x, shared=False))) / batch_size

    held_out = tf.gather(targets, np.concatenate(folds.held_out)) if folds.held_out else None
    best_error = math.inf
    for steps, parameters in _descent.descend(
        total_loss,
        initial,
        num_steps=_descent.default_steps(len(inputs)) if num_steps is None else num_steps,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
    ):
        error = math.inf
        if held_out is not None and folds.stops_early:
            mean = tf.reduce_mean(folds.predictions(model, parameters, inputs), 0, keepdims=True)
            error = float(tf.reduce_mean(row_losses(held_out[None], mean)))
        if not error > best_error:
            best_error, best_steps, best = error, steps, parameters

    noise = model.noise
    if model.estimates_noise:
        noise = tf.ones([model.encoding.num_outputs])  # All that a single row can suggest.
        if held_out is not None:
            predictions = folds.predictions(model, best, inputs)
            noise = _noise.likeliest_levels(predictions, held_out, folds.num_members)
    return Fit(model, best[: folds.num_members], noise, {"method": method, "num_steps": best_steps})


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
    if model.is_regression:
        return tf.math.squared_difference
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
