"""Estimates observation noise from the errors of networks on rows that they never saw."""

import numpy as np
import tensorflow as tf
from scipy import special

from tfp_dprl.bnn._likelihoods import Likelihood
from tfp_dprl.bnn._model import MIN_NOISE

_LEVELS = np.geomspace(MIN_NOISE, 10, 400)
_LOG_SPREADS = np.linspace(0, 1.5, 11)
_POWERS = np.linspace(0, 1.25, 6)
# In nats: what unequal levels must gain over one level, so that chance seldom chooses them.
_COST_OF_SPREAD = 2.0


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


def likeliest_level(
    likelihood: Likelihood, outputs: tf.Tensor, targets: tf.Tensor, weights: np.ndarray
) -> tf.Tensor:
    """`[1]`: the noise at which a mixture of the networks best explains held-out targets."""

    def score(level: float) -> float:
        terms = likelihood.log_prob(targets, outputs, tf.constant(level, tf.float32))
        return weights @ special.logsumexp(np.sum(terms, -1), 0)

    return tf.constant([max(_LEVELS[::4], key=score)], tf.float32)


def _fit(
    errors: np.ndarray, variances: np.ndarray, weights: np.ndarray, num_members: int
) -> tuple[float, np.ndarray]:
    totals = _LEVELS[:, None] ** 2 + variances
    densities = np.exp(-0.5 * errors**2 / totals) / np.sqrt(totals)
    quantiles = special.ndtri((np.arange(num_members) + 0.5) / num_members)
    medians = np.arange(len(_LEVELS))[:, None]

    def best(log_spread: float) -> tuple[float, np.ndarray]:
        offsets = np.rint(log_spread * quantiles / np.log(_LEVELS[1] / _LEVELS[0])).astype(int)
        choices = np.clip(medians + offsets, 0, len(_LEVELS) - 1)
        shares = np.stack([np.bincount(row, minlength=len(_LEVELS)) for row in choices])
        # The floor keeps a few wild rows from widening every prediction.
        scores = np.log(shares @ densities + 1e-5 * num_members) @ weights
        return scores.max() - _COST_OF_SPREAD * (log_spread > 0), choices[scores.argmax()]

    score, chosen = max(map(best, _LOG_SPREADS), key=lambda result: result[0])
    return score, _LEVELS[chosen].astype(np.float32)
