"""DP-BNN: one network fitted to each draw from a Dirichlet process's posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_dprl import _seeds, _tables
from tfp_dprl._checks import check_number, check_size
from tfp_dprl.bnn._members import Folds, Loss, fit_members, weigh
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import DirichletProcess

_BASE_WIDTH = 2.0


def fit_dp(
    x: Any,
    y: Any,
    *,
    task: str | None = None,
    network: Any = None,
    noise: Any = None,
    concentration: float = 2.0,
    base_distribution: tfd.Distribution | None = None,
    truncation: int | None = None,
    loss: Loss | None = None,
    num_members: int = 24,
    num_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 0.01,
    early_stopping: bool = True,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
    sample_weight: Any = None,
) -> Fit:
    """Algorithm 1 of the DP paper, with all draws fitted together.

    Args:
      x: `[rows]` or `[rows, ...]`: an array, a pandas object or a tensor, in any units. Columns
        may hold text, categories, truth values, amounts with units, dates, durations and gaps.
      y: `[rows]`, or `[rows, outputs]` for regression.
      task: "regression" or "classification". By default text, truth values and pandas
        categories are classes, and numbers, integers too, are measurements.
      network: Hidden sizes such as `[48, 48]`; a `networks.Network`; or a Keras 2 model, of which
        only the architecture is used. It sees standardised data and returns one value for each
        column of y, or one logit for each class. The default is `[48, 48]`, or from 200 rows on
        `[64, 64]` over learnt embeddings of the columns.
      noise: The standard deviation of y about the function, in y's units. By default it is
        estimated, and may vary with x.
      concentration: How many rows the prior is worth; 0 is the Bayesian bootstrap.
      base_distribution: Over `(x, y)` or `{"x": ..., "y": ...}`, in the units of `x` and of
        `Fit.predict`. By default x is normal with twice the data's spread, and y is independent
        of it: normal with the data's spread, or uniform over the classes.
      truncation: Prior atoms in a draw; see `DirichletProcess`.
      loss: Maps `(targets, outputs)`, each `[members, rows, outputs]`, to `[members, rows]` or to
        one value for each output. Targets are standardised, or one-hot. By default the squared
        error, weighted by the noise where that varies; the cross-entropy; or, for counts, the
        negative binomial's.
      num_members: Posterior draws.
      num_steps: Of Adam. By default the number of rows, but from 2,500 to 6,000.
      batch_size: Atoms that each member draws, by weight, for a step: 64, or 128 from 5,000 rows.
      learning_rate: At the first step; it falls to 0.
      early_stopping: From 20 rows on, keep the parameters of least cross-validated loss.
        False gives the paper's plain minimisation.
      seed: An integer or a seed pair.
      progress: Whether a fit that takes more than a few seconds shows a bar.
      sample_weight: One for each row. Only their ratios count, and 0 leaves a row out.
    """
    check_number("concentration", concentration, low=0)
    x, y, weights = weigh(x, y, sample_weight)
    counts: Any = "any" if base_distribution is None else "ignore"
    model, inputs, targets = Model.prepare(
        x, y, task, network, noise, may_embed=True, has_loss=bool(loss), counts=counts
    )
    fold_seed, draw_seed, start_seed, fit_seed = _seeds.split(_seeds.as_pair(seed), 4)
    folds = Folds.make(model, weights, num_members, early_stopping, fold_seed)

    prior = DirichletProcess(float(concentration), _Examples(model, base_distribution), truncation)
    atom_size = inputs.shape[1:].num_elements() + targets.shape[1]
    check_size(len(folds.counts), prior.event_shape[0] * atom_size, "numbers in prior atoms")
    posterior = prior.posterior((inputs, targets), counts=folds.counts)
    return fit_members(
        model,
        inputs,
        targets,
        method="dp",
        folds=folds,
        draw=posterior.sample_factored(seed=draw_seed),
        initial=model.network.initial_parameters(len(folds.counts), seed=start_seed),
        loss=loss,
        batch_size=batch_size,
        num_steps=num_steps,
        learning_rate=learning_rate,
        seed=fit_seed,
        progress=progress,
    )


class _Examples(tfd.Distribution):
    """A base measure in a model's units: the user's, converted, or the default."""

    def __init__(self, model: Model, base: tfd.Distribution | None) -> None:
        if base is not None:
            dtypes = base.dtype if isinstance(base, tfd.Distribution) else ()
            is_pair = isinstance(dtypes, list | tuple) and len(dtypes) == 2
            if not is_pair and not (isinstance(dtypes, Mapping) and set(dtypes) == {"x", "y"}):
                raise ValueError(
                    "base_distribution must be a joint TFP distribution over (x, y), such as "
                    f"tfd.JointDistributionSequential([x_prior, y_prior]); got {base}."
                )
        self._model, self._base = model, base
        super().__init__(
            dtype=(tf.float32, tf.float32),
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters={},
            name="examples",
        )

    def _batch_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape(self) -> tuple[tf.TensorShape, tf.TensorShape]:
        model = self._model
        return tf.TensorShape(model.x.shape), tf.TensorShape([model.y.size])

    def _sample_n(self, n: int, seed: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        model = self._model
        if self._base is not None:
            return self._converted(self._base.sample(n, seed=seed))
        x_seed, y_seed = _seeds.split(seed)
        x = tf.random.stateless_normal([n, *model.x.shape], x_seed, stddev=_BASE_WIDTH)
        y = tf.random.stateless_normal([n, model.y.size], y_seed)
        if model.is_regression:
            return x, model.y.likelihood.prior_targets(y)
        return x, tf.one_hot(tf.argmax(y, -1), y.shape[1])

    def _converted(self, sample: Any) -> tuple[tf.Tensor, tf.Tensor]:
        model = self._model
        x, y = (sample["x"], sample["y"]) if isinstance(sample, Mapping) else sample
        try:
            if model.y.classes is not None:
                matches = _tables.as_numbers(y, "y") == model.y.outcomes
                if not matches.any(-1).all():
                    raise ValueError(f"y must be one of {model.y.outcomes}.")
                y = np.array(model.y.classes)[matches.argmax(-1)]
            return model.pair(x, y)
        except ValueError as error:
            raise ValueError(f"base_distribution's samples are unlike the data: {error}") from None
