"""Mean-field variational inference and MC dropout: two families fitted by one objective."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds, smc
from tfp_dprl._checks import check_count, check_fraction, check_size
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn._weight_space import WeightSpace
from tfp_dprl.bnn.fit import Fit

_DRAWS_PER_STEP = 4
_BATCH_SIZE = 128


def fit_vi(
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
    prior_scale: float = 1.5,
    num_members: int = 200,
    num_steps: int | None = None,
    learning_rate: float = 0.03,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> Fit:
    """Fits an independent normal to each weight of `fit_smc`'s model, and draws members from it.

    The arguments are those of `fit_dp` and `fit_smc`, but `num_steps` is by default twice the rows,
    from 4,000 to 8,000.
    """
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    model, inputs, targets = prepare(x, y, outcome, network)
    space = WeightSpace(model, prior_scale)

    def draw(family: tf.Tensor, count: int, seed: tf.Tensor) -> tf.Tensor:
        mean, log_stddev = tf.unstack(family)
        return mean + tf.exp(log_stddev) * tf.random.stateless_normal([count, space.size], seed)

    def divergence(family: tf.Tensor) -> tf.Tensor:
        mean, log_stddev = tf.unstack(family)
        return tf.reduce_sum((mean**2 + tf.exp(2 * log_stddev) - 1) / 2 - log_stddev)

    return _fit_family(
        space,
        (inputs, targets),
        method="vi",
        start=lambda point: tf.stack([point, tf.fill(point.shape, -4.0)]),
        draw=draw,
        divergence=divergence,
        num_members=num_members,
        num_steps=num_steps,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
    )


def fit_dropout(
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
    rate: float = 0.05,
    prior_scale: float = 3.0,
    num_members: int = 200,
    num_steps: int | None = None,
    learning_rate: float = 0.03,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> Fit:
    """MC dropout (Gal and Ghahramani, 2016): a member is the trained network under one mask.

    Args:
      rate: The chance that an input of any layer but the first is dropped.
      prior_scale: Sets the weight decay, as the prior of `fit_smc` would.

    The other arguments are those of `fit_dp`.
    """
    check_fraction("rate", rate)
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    model, inputs, targets = prepare(x, y, outcome, network)
    space = WeightSpace(model, prior_scale)
    units = _dropped_units(model.network.shapes, space.size)

    def draw(point: tf.Tensor, count: int, seed: tf.Tensor) -> tf.Tensor:
        kept = tf.random.stateless_uniform([units.max(), count], seed) >= rate
        factors = tf.concat([tf.ones([1, count]), tf.cast(kept, tf.float32) / (1 - rate)], 0)
        return point * tf.transpose(tf.gather(factors, units))

    return _fit_family(
        space,
        (inputs, targets),
        method="dropout",
        start=lambda point: point,
        draw=draw,
        divergence=lambda point: -space.log_prior(point),
        num_members=num_members,
        num_steps=num_steps,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
    )


def _dropped_units(shapes: tuple[tuple[int, ...], ...], size: int) -> np.ndarray:
    """For each coordinate, the number of the unit that it multiplies; 0 if it is never dropped."""
    units, first_free = [], 1
    matrices = [index for index, shape in enumerate(shapes) if len(shape) > 1]
    if len(matrices) < 2:
        raise ValueError("Dropout needs a network with a hidden layer.")
    for index, shape in enumerate(shapes):
        numbers = np.zeros(shape, np.int32)
        if index in matrices[1:]:
            numbers += first_free + np.arange(shape[-2], dtype=np.int32)[:, None]
            first_free += shape[-2]
        units.append(numbers.ravel())
    flat = np.concatenate(units)
    return np.pad(flat, (0, size - len(flat)))


def _fit_family(
    space: WeightSpace,
    data: tuple[tf.Tensor, tf.Tensor],
    *,
    method: str,
    start: Callable[[tf.Tensor], tf.Tensor],
    draw: Callable[[tf.Tensor, int, tf.Tensor], tf.Tensor],
    divergence: Callable[[tf.Tensor], tf.Tensor],
    num_members: int,
    num_steps: int | None,
    learning_rate: float,
    seed: _seeds.Seed | None,
    progress: bool,
) -> Fit:
    """Maximises the expected log-likelihood under `draw`, less the `divergence` from the prior."""
    check_count("num_members", num_members)
    check_size(num_members, space.size, "parameters")
    start_seed, fit_seed, draw_seed = _seeds.split(_seeds.as_pair(seed), 3)
    likelihood = smc.Minibatched(space.log_likelihood, data, batch_size=_BATCH_SIZE)

    def loss(family: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        batch_seed, seed = _seeds.split(seed)
        log_likelihood = likelihood.estimate(draw(family, _DRAWS_PER_STEP, seed), batch_seed)
        return (divergence(family) - tf.reduce_mean(log_likelihood)) / len(data[0])

    *_, (steps, family) = _descent.Descent(loss)(
        start(tf.random.stateless_normal([space.size], start_seed, stddev=0.5)),
        num_steps=min(max(2 * len(data[0]), 4000), 8000) if num_steps is None else num_steps,
        learning_rate=learning_rate,
        seed=fit_seed,
        progress=progress,
    )
    points = draw(family, num_members, draw_seed)
    return space.fit(points, {"method": method, "num_steps": steps}, data[0])
