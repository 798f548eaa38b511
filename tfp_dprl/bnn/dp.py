"""DP-BNN: one network fitted to each draw from a Dirichlet process's posterior."""

from typing import Any

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number, check_size
from tfp_dprl.bnn import _bases
from tfp_dprl.bnn._folds import Folds
from tfp_dprl.bnn._members import fit_members, weigh
from tfp_dprl.bnn._objective import Loss
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import DirichletProcess

_CHECKED_ATOMS = 512


def fit_dp(
    x: Any,
    y: Any,
    *,
    task: str | None = None,
    network: Any = None,
    noise: Any = None,
    likelihood: Any = None,
    exposure: str | int | None = None,
    offset: str | int | None = None,
    classes: Any = None,
    concentration: float = 2.0,
    base_distribution: Any = None,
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
    class_weight: Any = None,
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
        column of y, or one logit for each class. The default is `[48, 48]`, and from 200 rows on
        it sees learnt embeddings of the columns; from 5,000 it is `[64, 64]`.
      noise: The standard deviation of y about the function, in y's units. By default it is
        estimated, and may vary with x.
      likelihood: "normal", "poisson", "negative_binomial", "gamma" or "beta". Or a function to a
        TFP distribution, with an argument for each output of the network. By default the data
        choose among a normal, a warped normal and, for counts, a negative binomial.
      exposure: The name or position of a column of x to which the mean is proportional.
      offset: That of a column which is added to the mean, or to its log or logit.
      classes: All the labels, if y may lack some.
      concentration: How many rows the prior is worth; 0 is the Bayesian bootstrap.
      base_distribution: In the units of `x` and of `Fit.predict`: a joint distribution over
        `(x, y)`, or one whose parts are named "y" and "x" or some of its columns; a dict with a
        distribution or a list of values for each such name; or examples, as a pair `(x, y)` or a
        DataFrame. By default x is normal with twice the data's spread, and y is independent of
        it: spread as the data's is, or uniform over the classes.
      truncation: Prior atoms in a draw; see `DirichletProcess`.
      loss: Maps `(targets, outputs)`, each `[members, rows, outputs]`, to `[members, rows]` or to
        one value for each output. Targets are standardised, or one-hot. By default the squared
        error, weighted by the noise where that varies; or the negative log-likelihood.
      num_members: Posterior draws.
      num_steps: Of Adam. By default the number of rows, but from 2,500 to 6,000.
      batch_size: Atoms that each member draws, by weight, for a step: 48, or 128 from 5,000 rows.
      learning_rate: At the first step; it falls to 0.
      early_stopping: From 20 rows on, keep the parameters of least cross-validated loss or,
        under your own base, the last that are not clearly worse. False gives the paper's plain
        minimisation.
      seed: An integer or a seed pair.
      progress: Whether a fit that takes more than a few seconds shows a bar.
      sample_weight: One for each row. Only their ratios count, and 0 leaves a row out.
      class_weight: A dict from labels to factors on those weights, or "balanced" for classes of
        equal weight. The probabilities are then those of the reweighted data.
    """
    check_number("concentration", concentration, low=0)
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    stated, y_name = base_distribution is not None, getattr(y, "name", None)
    x, y, weights = weigh(x, y, sample_weight, class_weight, outcome)
    draw_stated = _bases.reader(base_distribution, x, y_name) if stated else None
    seeds = _seeds.split(_seeds.as_pair(seed), 6)
    fold_seed, draw_seed, start_seed, fit_seed, look_seed, check_seed = seeds
    model, inputs, targets = prepare(
        x,
        y,
        outcome,
        network,
        method="loss" if loss else "members",
        other_y=draw_stated(_CHECKED_ATOMS, look_seed)[1] if draw_stated else None,
    )
    base = _bases.Examples(model, (inputs, targets), draw_stated)
    folds = Folds.make(
        model, weights, num_members, fold_seed, early_stopping=early_stopping, exact=stated
    )
    if stated:
        examples = base.sample(_CHECKED_ATOMS, seed=check_seed)
        model, folds = model.admitting(*examples), folds.with_prior(examples, concentration)

    prior = DirichletProcess(float(concentration), base, truncation)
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
