"""Deep ensembles, with or without randomized prior functions."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl.bnn._architectures import WithPrior
from tfp_dprl.bnn._folds import Folds
from tfp_dprl.bnn._members import fit_members, weigh
from tfp_dprl.bnn._objective import Loss
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.distributions import FactoredDraw


def fit_ensemble(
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
    prior_scale: float | None = None,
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
    """Fits networks to the same data from different starting points.

    Args:
      prior_scale: If given, each member adds a frozen network (Osband et al., 2018), drawn from
        the prior that `fit_smc` has at this scale.

    The other arguments are those of `fit_dp`.
    """
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    x, y, weights = weigh(x, y, sample_weight, class_weight, outcome)
    model, inputs, targets = prepare(x, y, outcome, network, method="loss" if loss else "members")
    fold_seed, prior_seed, start_seed, fit_seed = _seeds.split(_seeds.as_pair(seed), 4)
    folds = Folds.make(model, weights, num_members, fold_seed, early_stopping=early_stopping)
    network, members = model.network, len(folds.counts)
    initial = network.initial_parameters(members, seed=start_seed)
    if prior_scale is not None:
        check_number("prior_scale", prior_scale, positive=True)
        scales = network.scales(weight=prior_scale, bias=prior_scale)
        white = tf.random.stateless_normal(initial.shape, prior_seed)
        initial = tf.concat([initial, network.center + scales * white], -1)
        model = dataclasses.replace(model, network=WithPrior(network))
    equal_weights = tf.nn.log_softmax(tf.math.log(folds.counts))
    return fit_members(
        model,
        inputs,
        targets,
        method="ensemble",
        folds=folds,
        draw=FactoredDraw(equal_weights, tf.zeros([members, 0]), (inputs[:0], targets[:0])),
        initial=initial,
        loss=loss,
        batch_size=batch_size,
        num_steps=num_steps,
        learning_rate=learning_rate,
        seed=fit_seed,
        progress=progress,
    )
