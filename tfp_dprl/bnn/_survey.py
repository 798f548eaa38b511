"""A quick look at a regression before it is fitted: which likelihood and warp suit y?

A small forest stands in for the networks. Each choice is scored by the likelihood of its
out-of-bag errors, in y's own units.
"""

from typing import Any

import numpy as np
import sklearn
from scipy import stats
from sklearn.tree import ExtraTreeRegressor

from tfp_dprl import _tables
from tfp_dprl.bnn import _scales
from tfp_dprl.bnn._targets import Warp

MIN_ROWS, _MOST_ROWS, _TREES = 50, 2000, 30
_DEGREES = 8  # Of the errors' Student t, so that one wild row does not decide.
_GAIN_PER_ROW, _GAIN = 0.01, 5.0  # In nats: what a richer model must bring.
_MOST_LEAST_COUNT, _LARGEST_COUNT = 10, 2**24  # Targets are float32.
_LEAST_DISPERSION = 0.85  # Variance over mean. No negative binomial has less than 1.


def are_whole(y: Any) -> bool:
    """Whether y is whole numbers, none negative, that come near enough to 0 for that to matter."""
    y = _tables.as_numbers(y, "y")
    return bool(y.min() >= 0 and np.any(y.min(0) <= 3 * y.std(0)) and not np.any(y % 1))


def are_counts(y: Any) -> bool:
    """Whether they also reach down to small numbers, where no warp stands in for a count."""
    y = _tables.as_numbers(y, "y")
    return are_whole(y) and y.min() <= _MOST_LEAST_COUNT and y.max() <= _LARGEST_COUNT


def are_overdispersed(x: np.ndarray, y: Any) -> bool:
    """False if these counts are steadier than Poisson's, or have errors more like a normal's."""
    some = _some(_tables.as_numbers(y, "y").ravel())
    if some.max() <= 1:
        return False
    errors = _errors(_some(x), some, leaf=5)
    if np.mean(errors**2) < _LEAST_DISPERSION * some.mean():
        return False
    means, noises = np.maximum(some - errors, 0.02 * some.mean()), np.geomspace(0.02, 10, 40)
    chances = 1 / (1 + means[:, None] * noises**2)
    scores = stats.nbinom.logpmf(some[:, None], noises**-2, chances).mean(0)
    return scores.max() >= stats.norm.logpdf(errors, scale=errors.std()).mean()


def choose_warp(x: np.ndarray, y: Any) -> Warp | None:
    """None, one about 0 for skew, or one about the median for tails on both sides."""
    y = _tables.as_numbers(y, "y").ravel()
    median = float(np.median(y))
    spread = _scales.robust_spread(y - median)
    if spread <= 1e-12 * abs(median) or abs(y - median).max() < 2 * spread or not np.ptp(y):
        return None
    x, some = _some(x), _some(y)
    margin = 10 * _GAIN_PER_ROW + _GAIN / len(some)
    if abs(y - median).max() > 50 * spread:  # Squared errors would see those rows alone.
        margin = -np.inf
    scores: dict[Warp | None, float] = {None: _likelihood(_errors(x, some)) + margin}
    for origin, width in [(0.0, float(np.quantile(abs(y[y != 0]), 0.1))), (median, 2 * spread)]:
        values = np.arcsinh((y - origin) / width)
        most_noise = min(2 * _scales.robust_spread(values - np.median(values)), 2.5)
        least, most = np.sort(values)[[2, -3]]  # A network may learn one wild value by heart.
        low, high = least - (most - least) / 2, most + (most - least) / 2
        warp = Warp(origin=origin, width=width, low=low, high=high, most_noise=most_noise)
        scores[warp] = _likelihood(_errors(x, warp(some))) + warp.log_slopes(some).mean()
    return max(scores, key=scores.__getitem__)


def noise_varies(x: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the size of the errors can be told from x, in any of the first few outputs."""
    x = _some(x)
    for column in _some(targets).T[:3]:
        errors = _errors(x, column)
        sizes = np.log(abs(errors) + 0.1 * _scales.robust_spread(errors))
        foreseen = sizes - _errors(x, sizes, leaf=20)
        gain = _likelihood(errors / np.exp(foreseen)) - foreseen.mean() - _likelihood(errors)
        if gain > _GAIN_PER_ROW + _GAIN / len(x):
            return True
    return False


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]


def _errors(x: np.ndarray, y: np.ndarray, leaf: int = 2) -> np.ndarray:
    offsets = y - np.median(y)
    spread = _scales.robust_spread(offsets)
    x, scaled, rng = np.asarray(x, np.float32), offsets / spread, np.random.RandomState(0)
    tree = ExtraTreeRegressor(
        min_samples_leaf=leaf, max_features=min(x.shape[1], 30), random_state=rng
    )
    totals, votes = np.zeros(len(y)), np.zeros(len(y))
    # scikit-learn's own forest spends three times as long on checks and copies as on its trees.
    with sklearn.config_context(skip_parameter_validation=True):
        for counts in rng.multinomial(len(y), np.ones(len(y)) / len(y), _TREES):
            tree.fit(x, scaled, counts.astype(float), check_input=False)
            totals += (counts == 0) * tree.predict(x, check_input=False)
            votes += counts == 0
    return offsets - spread * totals / np.maximum(votes, 1)


def _likelihood(errors: np.ndarray) -> float:
    """The mean log density, at the best scale."""
    scales = _scales.robust_spread(errors) * np.geomspace(0.25, 8, 60)
    return stats.t.logpdf(errors[:, None], _DEGREES, scale=scales).mean(0).max()
