"""One Markov chain over partitions, and its Gibbs move."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special
from tensorflow_probability import distributions as tfd

from tfp_dprl import _graph
from tfp_dprl.distributions import DirichletProcess, truncation_level
from tfp_dprl.mixtures import priors
from tfp_dprl.mixtures._moments import Base, Rows

# Of the prior's share. Truncation only errs when two rows take the last atom in the same sweep.
_TAIL = 1e-2
_VALUES_PER_BLOCK = 2**17
_FIRST_CLUSTERS = 12


@dataclasses.dataclass
class Chain:
    """The state. Labels run from 0 with no gap, and `moments` has one matrix for each."""

    rows: Rows
    concentration_prior: priors.Concentration
    learns_base: bool
    rng: np.random.Generator
    base: Base
    concentration: float
    labels: np.ndarray = dataclasses.field(init=False)
    moments: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        """Starts from the cells around some random rows."""
        centres = self.rows.vectors[self.rng.choice(len(self.rows), _FIRST_CLUSTERS)]
        self.relabel(np.argmax(self.rows.vectors @ centres.T - np.square(centres).sum(1) / 2, 1))

    @property
    def counts(self) -> np.ndarray:
        return self.moments[:, 0, 0]

    def relabel(self, labels: np.ndarray) -> np.ndarray:
        """Takes up a partition, and says which of its labels were in use."""
        is_used = np.bincount(labels) > 0
        self.labels = (np.cumsum(is_used) - 1)[labels]
        self.moments = self.rows.moments(self.labels, is_used.sum())
        return np.flatnonzero(is_used)

    def log_shares(self, moments: np.ndarray) -> np.ndarray:
        """Each cluster's term in the partition's log posterior."""
        prior = np.log(self.concentration) + special.gammaln(moments[..., 0, 0])
        return prior + self.base.log_marginal(moments)

    def with_empty(self, count: int) -> np.ndarray:
        return np.concatenate([self.moments, np.zeros([count, *self.moments.shape[1:]])])


def redraw_all(chains: list[Chain]) -> list[float]:
    """Draws a mixture from the Dirichlet process's posterior, and then every label at once.

    Returns:
      For each chain, the log likelihood of the rows under that mixture.
    """
    counts = np.zeros([len(chains), max(len(chain.counts) for chain in chains)])
    for row, chain in zip(counts, chains, strict=True):
        row[: len(chain.counts)] = chain.counts
    concentrations = np.array([chain.concentration for chain in chains])
    atoms = truncation_level(concentrations, tolerance=_TAIL)
    seed = chains[0].rng.integers(2**31, size=2, dtype=np.int32)
    arguments = map(tf.constant, (concentrations, counts, atoms, seed))
    old, new = (part.numpy() for part in _weight_sampler()(*arguments))
    return [
        _redraw(chain, np.r_[old[index, : len(chain.counts)], new[index]])
        for index, chain in enumerate(chains)
    ]


def _redraw(chain: Chain, log_weights: np.ndarray) -> float:
    rng, rows = chain.rng, chain.rows
    gaussians, levels = chain.base.draw(chain.with_empty(len(log_weights) - len(chain.counts)), rng)
    labels, log_totals = np.empty(len(rows), int), np.empty(len(rows))
    size, levels = max(_VALUES_PER_BLOCK // len(gaussians), 1), (levels + log_weights)[:, None]
    for start in range(0, len(rows), size):
        block = slice(start, start + size)
        labels[block], log_totals[block] = choose(rows.forms(-gaussians / 2, block) + levels, rng)
    # A row's last filling would hold it in its cluster, so its label rests on what is known.
    for gaps in rows.gaps.blocks(len(gaussians)):
        labels[gaps.rows], log_totals[gaps.rows] = choose(
            gaps.log_marginals(gaussians) + levels, rng
        )
        rows.fill(gaps.rows, gaps.filled(gaussians, labels[gaps.rows], rng))
    used = chain.relabel(labels)
    if chain.learns_base:
        chain.base = priors.update_base(chain.base, gaussians[used], chain.moments, rng)
    chain.concentration = chain.concentration_prior.update(
        chain.concentration, len(used), len(rows), rng
    )
    return log_totals.sum()


def choose(terms: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An index along the first axis in proportion to exp(terms), and the log of their sum."""
    peaks = terms.max(0)
    # Denormal results would make the exponential many times slower.
    edges = np.exp(np.maximum(terms - peaks, -80).astype(np.float32))
    for index in range(1, len(edges)):
        edges[index] += edges[index - 1]
    return (edges < rng.random(len(peaks)) * edges[-1]).sum(0), peaks + np.log(edges[-1])


@_graph.shared
def _weight_sampler() -> Any:
    """The log weights of a posterior draw: the clusters', and then those of new atoms."""

    def draw(concentration: tf.Tensor, counts: tf.Tensor, atoms: tf.Tensor, seed: Any) -> Any:
        # Over the clusters' numbers, where -1 stands for any new one.
        process = DirichletProcess(concentration, tfd.Deterministic(-1), atoms)
        posterior = process.posterior(tf.range(tf.shape(counts)[1]), counts=counts)
        return posterior.sample_factored(seed=seed)[:2]

    specs = [tf.TensorSpec([None] * rank, tf.float64) for rank in (1, 2)]
    specs += [tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.int32)]
    return tf.function(draw, autograph=False).get_concrete_function(*specs)
