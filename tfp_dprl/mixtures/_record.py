"""What is kept of the chains' draws, and whether the chains agree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tfp_dprl.mixtures import _partitions
from tfp_dprl.mixtures._chain import Chain, choose
from tfp_dprl.mixtures._moments import Base, Rows
from tfp_dprl.smc import runs

MAX_R_HAT = 1.1
_TRACED = ("num_clusters", "concentration", "log_likelihood", "entropy")
_KEPT_DRAWS, _KEPT_LABELS = 200, 2**24
_FILLINGS = 20


class Draws(NamedTuple):
    """What the sampler leaves, in its own units.

    Attributes:
      traces: `[chains, draws, _TRACED]`.
      partitions: `[some draws, rows]`.
      labels, moments: The point estimate and its clusters.
      precision, scatter, dof: The posterior mean of the `Base`.
      owners: For each of the `Students` in the other fields, the number of its draw.
    """

    traces: np.ndarray
    partitions: np.ndarray
    labels: np.ndarray
    moments: np.ndarray
    precision: Any
    scatter: Any
    dof: Any
    owners: np.ndarray
    log_weights: np.ndarray
    df: np.ndarray
    loc: np.ndarray
    scale_tril: np.ndarray


def r_hats(traces: np.ndarray) -> dict[str, float]:
    """Each chain's two halves count as two chains."""
    half = traces.shape[1] // 2
    halves = np.concatenate([traces[:, :half], traces[:, -half:]])
    draws = halves.reshape(-1, len(_TRACED))
    ratios = runs.r_hat(np.zeros(len(draws)), draws, len(halves)).numpy()
    return dict(zip(_TRACED, ratios.tolist(), strict=True))


class _Thinned:
    """Evenly spaced sweeps of all chains, with at most `limit` draws if that is two sweeps."""

    def __init__(self, limit: int, take: Callable[[Chain], Any]) -> None:
        self._limit, self._take, self._period = limit, take, 1
        self._sweeps: list[list[Any]] = []

    def add(self, index: int, chains: list[Chain]) -> None:
        if index % self._period == 0:
            self._sweeps.append([self._take(chain) for chain in chains])
            if len(self._sweeps) > max(self._limit // len(chains), 2):
                self._sweeps, self._period = self._sweeps[::2], 2 * self._period

    def by_chain(self) -> list[Any]:
        return [draw for chain in zip(*self._sweeps, strict=True) for draw in chain]


class Record:
    """A few numbers of every draw, and the labels and clusters of some.

    Args:
      vectors: The user's rows.
      counts: How many of the sampler's rows each of them became.
      rng: Draws the labels of those that became none.
    """

    def __init__(self, vectors: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> None:
        self._counts, self._is_seen, self._rng = counts, counts > 0, rng
        self._first_copies = (np.cumsum(counts) - counts)[self._is_seen]
        self._unseen = vectors[~self._is_seen]
        self._traces: list[list[tuple[float, ...]]] = []
        self._labels = _Thinned(max(_KEPT_LABELS // len(counts), _KEPT_DRAWS), self._labels_of)
        self._clusters = _Thinned(
            _KEPT_DRAWS, lambda c: (c.base, c.with_empty(1), np.r_[c.counts, c.concentration])
        )

    def add(self, chains: list[Chain], log_likelihoods: list[float]) -> None:
        self._labels.add(len(self._traces), chains)
        self._clusters.add(len(self._traces), chains)
        self._traces.append(
            [
                (len(c.counts), c.concentration, value, special.entr(c.counts / len(c.rows)).sum())
                for c, value in zip(chains, log_likelihoods, strict=True)
            ]
        )

    def has_converged(self) -> bool:
        return max(r_hats(np.swapaxes(self._traces, 0, 1)).values()) <= MAX_R_HAT

    def draws(self, rows: Rows) -> Draws:
        partitions, clusters = np.array(self._labels.by_chain()), self._clusters.by_chain()
        labels = _partitions.point_estimate(partitions)
        bases, _, _ = zip(*clusters, strict=True)
        base = Base._make(np.mean(part, 0) for part in zip(*bases, strict=True))
        students = [own.predictive(moments, masses) for own, moments, masses in clusters]
        return Draws(
            np.swapaxes(self._traces, 0, 1),
            partitions,
            labels,
            self._moments(rows, base, labels),
            *base,
            np.repeat(np.arange(len(students)), [len(each.df) for each in students]),
            *map(np.concatenate, zip(*students, strict=True)),
        )

    def _moments(self, rows: Rows, base: Base, labels: np.ndarray) -> np.ndarray:
        """Of one partition's clusters. Gaps are averaged over, by a chain that keeps its labels."""
        count, labels = labels.max() + 1, np.repeat(labels, self._counts)
        found = [rows.moments(labels, count)]
        for _ in range(2 * _FILLINGS * bool(len(rows.gaps.rows))):
            gaussians, _ = base.draw(found[-1], self._rng)
            for gaps in rows.gaps.blocks(count):
                rows.fill(gaps.rows, gaps.filled(gaussians, labels[gaps.rows], self._rng))
            found.append(rows.moments(labels, count))
        return np.mean(found[-_FILLINGS:], 0)

    def _labels_of(self, chain: Chain) -> np.ndarray:
        labels = np.empty(len(self._is_seen), np.uint8)
        labels[self._is_seen] = chain.labels[self._first_copies]
        if len(self._unseen):
            terms = chain.base.log_predictive_of_known(chain.moments, self._unseen)
            labels[~self._is_seen], _ = choose(terms + np.log(chain.counts)[:, None], self._rng)
        return labels
