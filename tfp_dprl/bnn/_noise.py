"""Estimates observation noise from the errors of networks on rows that they never saw."""

import statistics

import numpy as np

from tfp_dprl.bnn._model import MIN_NOISE

_LEVELS = np.geomspace(MIN_NOISE, 10, 400)
_LOG_SPREADS = np.linspace(0, 1.5, 7)
# In nats: what unequal levels must gain over one level, so that chance seldom chooses them.
_COST_OF_SPREAD = 2.0


def likeliest_levels(predictions: np.ndarray, targets: np.ndarray, num_members: int) -> np.ndarray:
    """Noise levels that, added to the networks' own spread, best explain held-out errors.

    The levels are equal unless the errors have heavy tails. Then they are quantiles of a
    log-normal, so that the members' mixture has such tails too.

    Args:
      predictions: `[networks, rows, outputs]`, standardised, from three networks.
      targets: `[rows, outputs]`.
      num_members: How many levels to return.

    Returns:
      `[num_members, outputs]`.
    """
    predictions = np.asarray(predictions, np.float64)
    errors = predictions.mean(0) - np.asarray(targets)
    variances = predictions.var(0, ddof=1)
    # A variance of so few networks is often small by chance, and the noise would be blamed for
    # the error. So it is pooled with a typical one; log 2 is the median's bias for three networks.
    variances = (variances + np.median(variances, 0) / np.log(2)) / 2
    variances *= 1 + 1 / len(predictions)
    columns = zip(errors.T, variances.T, strict=True)
    return np.stack([_for_one_output(*column, num_members) for column in columns], -1)


def _for_one_output(errors: np.ndarray, variances: np.ndarray, num_members: int) -> np.ndarray:
    totals = _LEVELS[:, None] ** 2 + variances
    densities = np.exp(-0.5 * errors**2 / totals) / np.sqrt(totals)
    normal = statistics.NormalDist()
    quantiles = np.array([normal.inv_cdf((k + 0.5) / num_members) for k in range(num_members)])
    medians = np.arange(len(_LEVELS))[:, None]

    def best(log_spread: float) -> tuple[float, np.ndarray]:
        offsets = np.rint(log_spread * quantiles / np.log(_LEVELS[1] / _LEVELS[0])).astype(int)
        choices = np.clip(medians + offsets, 0, len(_LEVELS) - 1)
        shares = np.stack([np.bincount(row, minlength=len(_LEVELS)) for row in choices])
        scores = np.log(shares @ densities + np.finfo(float).tiny).sum(-1)
        return scores.max() - _COST_OF_SPREAD * (log_spread > 0), choices[scores.argmax()]

    _, chosen = max(map(best, _LOG_SPREADS), key=lambda result: result[0])
    return _LEVELS[chosen].astype(np.float32)
