"""Rows with missing values, which are taken to be missing at random.

A Gaussian is A and c in log density = c - v' A v / 2, as `Base.draw` gives it.
"""

import math
from collections.abc import Iterator

import numpy as np

_VALUES_PER_BLOCK = 2**20


class Gaps:
    """The places of the NaNs in `vectors`. Rows with equally many are worked on together."""

    def __init__(self, vectors: np.ndarray) -> None:
        is_gap = np.isnan(vectors)
        counts = is_gap.sum(1)
        self.rows = np.flatnonzero(counts)
        self._known = np.nan_to_num(vectors) if len(self.rows) else vectors[:0]
        self._groups = [
            (np.flatnonzero(counts == count), np.nonzero(is_gap[counts == count])[1])
            for count in np.unique(counts[counts > 0])
        ]

    def blocks(self, num_gaussians: int) -> Iterator["Block"]:
        for rows, places in self._groups:
            places = places.reshape(len(rows), -1)
            width = num_gaussians * places.shape[1] * self._known.shape[1]
            size = max(_VALUES_PER_BLOCK // width, 1)
            for start in range(0, len(rows), size):
                own = rows[start : start + size]
                yield Block(own, places[start : start + size], self._known[own])


class Block:
    """Some `rows`, the `[rows, gaps]` places of their gaps, and their vectors with 0 there."""

    def __init__(self, rows: np.ndarray, places: np.ndarray, known: np.ndarray) -> None:
        self.rows, self._places, self._known = rows, places, known

    def log_marginals(self, gaussians: np.ndarray) -> np.ndarray:
        """`[gaussians, rows]`, less c: the log densities of what is known."""
        roots, pulls, squares = self._conditionals(gaussians, np.arange(len(gaussians))[:, None])
        log_widths = math.log(2 * math.pi) / 2 - np.log(np.diagonal(roots, 0, -1, -2))
        return (log_widths + pulls**2 / 2).sum(-1) - squares / 2

    def filled(
        self, gaussians: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The vectors, with each row's gaps drawn from its own Gaussian."""
        roots, pulls, _ = self._conditionals(gaussians, labels)
        noise = rng.standard_normal(pulls.shape) - pulls
        values, vectors = (
            np.linalg.solve(roots.swapaxes(-1, -2), noise[..., None]),
            self._known.copy(),
        )
        np.put_along_axis(vectors, self._places, values[..., 0], 1)
        return vectors

    def _conditionals(self, gaussians: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """The root L of the gaps' precision, L^-1 (A v) at the gaps, and v' A v."""
        places, rows = self._places, np.arange(len(self.rows))
        products = (self._known @ gaussians)[labels, rows]
        precisions = gaussians[labels[..., None, None], places[:, :, None], places[:, None, :]]
        roots = np.linalg.cholesky(precisions)
        pulls = np.linalg.solve(roots, products[..., rows[:, None], places, None])[..., 0]
        return roots, pulls, np.sum(products * self._known, -1)
