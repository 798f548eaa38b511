"""Estimates observation noise from the errors of networks on rows that they never saw."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import optimize, special

from tfp_dprl.bnn._likelihoods import Likelihood
from tfp_dprl.bnn._model import MIN_NOISE

_LEVELS = np.geomspace(MIN_NOISE, 10, 240)
_LOG_SPREADS = np.linspace(0, 1.5, 7)
_POWERS = np.linspace(0, 1.25, 6)
# In nats: what unequal levels must gain over one level, so that chance seldom chooses them.
_COST_OF_SPREAD = 2.0
_MOST_LEVELS = 12


def likeliest(
    means: np.ndarray, logs: np.ndarray, targets: np.ndarray, weights: np.ndarray, num_members: int
) -> tuple[np.ndarray, float]:
    """The noise that, added to the networks' own spread, best explains held-out errors.

    The members' levels are equal unless the errors have heavy tails. Then they are quantiles of a
    log-normal, so that their mixture has such tails too.

    Args:
      means: `[networks, rows, outputs]`, standardised, from three networks.
      logs: Of the factors by which those networks would scale the noise; it broadcasts.
      targets: `[rows, outputs]`.
      weights: `[rows]`.
      num_members: How many levels to return.

    Returns:
      The levels, `[num_members, outputs]`, and the power to which the factors are best raised.
    """
    means = np.asarray(means, np.float64)
    errors, variances = means.mean(0) - np.asarray(targets), means.var(0, ddof=1)
    logs = np.broadcast_to(np.mean(logs, 0), errors.shape)

    def at(power: float) -> tuple[float, np.ndarray, float]:
        factors = np.exp(power * logs)
        # A variance of so few networks is often small by chance, and the noise would be blamed for
        # the error. So it is pooled with a typical one; log 2 is the median's bias for three.
        own = variances / factors**2
        pooled = (own + np.median(own, 0) / np.log(2)) / 2 * (1 + 1 / len(means))
        columns = zip((errors / factors).T, pooled.T, strict=True)
        scores, levels = zip(*(_fit(*pair, weights, num_members) for pair in columns), strict=True)
        return sum(scores) - power * weights @ logs.sum(1), np.stack(levels, -1), float(power)

    return max(map(at, _POWERS if logs.any() else _POWERS[:1]), key=lambda result: result[0])[1:]


def likeliest_linked(
    likelihood: Likelihood, means: Any, logs: Any, targets: Any, weights: Any, num_members: int
) -> tuple[np.ndarray, float]:
    """The same for a likelihood with a link: a mixture of the networks explains the targets."""
    count = min(num_members, _MOST_LEVELS)
    means, logs, targets, weights, places = (
        tf.cast(values, tf.float64)
        for values in (
            np.resize(means, [count, *means.shape[1:]]),
            np.mean(logs, 0),
            targets,
            weights / weights.sum(),
            _quantiles(count)[:, None, None],
        )
    )

    def loss(settings: tf.Tensor) -> tf.Tensor:
        noise = tf.exp(settings[0] * logs + settings[1] * places + settings[2:])
        terms = tf.reduce_logsumexp(likelihood.log_prob(targets, means, noise), 0)
        return -tf.reduce_sum(weights[:, None] * terms)

    def with_gradient(settings: np.ndarray) -> list[np.ndarray]:
        return [part.numpy() for part in tfp.math.value_and_gradient(loss, tf.constant(settings))]

    ranges = [_POWERS, _LOG_SPREADS] + [np.log(_LEVELS)] * targets.shape[1]
    start = np.r_[0.5, 0.2, np.full(targets.shape[1], np.log(likelihood.noise))]
    power, spread, *medians = optimize.minimize(
        with_gradient, start, jac=True, bounds=[r[[0, -1]] for r in ranges], tol=1e-5
    ).x
    levels = np.exp(spread * _quantiles(num_members)[:, None] + medians)
    return levels.astype(np.float32), float(power)


def _quantiles(count: int) -> np.ndarray:
    return special.ndtri((np.arange(count) + 0.5) / count)


def _fit(
    errors: np.ndarray, variances: np.ndarray, weights: np.ndarray, num_members: int
) -> tuple[float, np.ndarray]:
    totals = _LEVELS[:, None] ** 2 + variances
    densities = np.exp(np.maximum(-0.5 * errors**2 / totals, -40)) / np.sqrt(totals)
    choices, shares = _mixtures(num_members)
    # The floor keeps a few wild rows from widening every prediction.
    scores = np.log(shares @ densities.astype(np.float32) + 1e-5) @ weights.astype(np.float32)
    scores -= _COST_OF_SPREAD * (np.arange(len(scores)) >= len(_LEVELS))
    return scores.max(), _LEVELS[choices[scores.argmax()]].astype(np.float32)


@functools.lru_cache(4)
def _mixtures(num_members: int) -> tuple[np.ndarray, np.ndarray]:
    """For each spread and median: the members' places among the levels, and each level's share."""
    step = np.log(_LEVELS[1] / _LEVELS[0])
    offsets = np.rint(np.outer(_LOG_SPREADS, _quantiles(num_members)) / step)
    choices = np.arange(len(_LEVELS))[:, None] + offsets.astype(int)[:, None]
    choices = np.clip(choices, 0, len(_LEVELS) - 1).reshape(-1, num_members)
    counts = [np.bincount(row, minlength=len(_LEVELS)) for row in choices]
    return choices, np.array(counts, np.float32) / num_members
