"""One partition that stands for many."""

import numpy as np
from scipy import special

_DRAWS = 40


def point_estimate(draws: np.ndarray) -> np.ndarray:
    """Labels of low expected variation of information (Wade and Ghahramani, 2018), largest first.

    The candidates are some of the draws, `[draws, rows]`, and a vote of them all.
    """
    some = draws[np.unique(np.linspace(0, len(draws) - 1, _DRAWS).astype(int))]

    def loss(labels: np.ndarray) -> float:
        joint = np.mean([_entropy(_overlaps(draw, labels)) for draw in some])
        return 2 * float(joint) - _entropy(np.bincount(labels))

    best = min(some, key=loss)
    best = min(best, votes(draws, best).argmax(1), key=loss)
    return np.argsort(np.argsort(-np.bincount(best), kind="stable"))[best]


def votes(draws: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[rows, clusters of labels]`. A draw's cluster votes for the one that it overlaps most."""
    found = np.zeros([len(labels), int(labels.max()) + 1], np.int32)
    for draw in draws:
        found[np.arange(len(labels)), _overlaps(draw, labels).argmax(1)[draw]] += 1
    return found


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many rows have each pair of labels."""
    height, width = int(first.max()) + 1, int(second.max()) + 1
    pairs = first.astype(int) * width + second
    return np.bincount(pairs, minlength=height * width).reshape(height, width)


def _entropy(counts: np.ndarray) -> float:
    return special.entr(counts / counts.sum()).sum()
