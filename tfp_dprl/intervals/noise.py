"""How much of the TD targets' variation is noise."""

import numpy as np

from tfp_dprl import _constants as constants
from tfp_dprl.intervals.rows import Rows

LEAST_RIDGE = 1e-6
_RIDGES = np.geomspace(LEAST_RIDGE, 1e3, 91)
_USUAL_RIDGE, _RIDGE_SPREAD = 0.1, 2.0  # A weak prior on its logarithm, for when no row repeats.


def likeliest(
    spectrum: np.ndarray, pulls: np.ndarray, squares: float, count: float
) -> tuple[float, float]:
    """The variances of the noise and of the weights that maximise a ridge regression's evidence.

    Args:
      spectrum: The Gram matrix, which is diagonal.
      pulls: The features' products with the targets.
      squares: The sum of the targets' squares.
      count: Of rows.
    """
    if squares <= 0:
        return 0.0, 0.0
    left = squares - np.sum(pulls**2 / (spectrum + _RIDGES[:, None]), 1)
    variances = np.maximum(left, 1e-12 * squares) / (free := max(count - 1, 1))
    costs = free * np.log(variances) + np.sum(np.log1p(spectrum / _RIDGES[:, None]), 1)
    best = np.argmin(costs + (np.log(_RIDGES / _USUAL_RIDGE) / _RIDGE_SPREAD) ** 2)
    return float(variances[best]), float(variances[best] / _RIDGES[best])


def of_pairs(rows: Rows, errors: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """The deviation of the sum of each pair's noise.

    A pair with many rows has its own residuals, as under the Bayesian bootstrap. Where it has few,
    the prior lends it those of its action, and an action with few gets those of all.

    Args:
      errors: Each row's TD error.
      leverage: Each pair's: the share of a row's noise that the fit has absorbed.
    """
    squares = rows.by_pair(errors**2)
    free = rows.by_pair(np.maximum(1 - leverage[rows.pair] * np.maximum(rows.weight, 1), 1e-9))
    worth, taken = constants.NOISE_PRIOR_ROWS, abs(rows.pair_shares)
    mean = np.average(rows.reward, weights=rows.weight)
    guess = np.average((rows.reward - mean) ** 2, weights=rows.weight)
    pooled = (squares.sum() + worth * guess) / (free.sum() + worth)
    lent = taken @ ((taken.T @ squares + worth * pooled) / (taken.T @ free + worth))
    loan = constants.POOLED_ROWS * leverage * rows.by_pair(1.0)
    variance = (squares + loan * lent) / (free + loan)
    # A row that stands for several has the noise of one, several times over.
    return np.sqrt(variance * rows.by_pair(np.maximum(rows.weight, 1)))
