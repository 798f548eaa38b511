"""Runs the chains, and gathers their draws."""

import copy
import dataclasses
import warnings
from typing import Any

import numpy as np
from tensorflow_probability import distributions as tfd

from tfp_dprl import _progress, _seeds, _tables
from tfp_dprl._checks import check_count
from tfp_dprl.mixtures import _chain, _data, _split_merge, _ties, priors
from tfp_dprl.mixtures._moments import Rows
from tfp_dprl.mixtures._record import Record
from tfp_dprl.mixtures.result import Mixture

MAX_CLUSTERS = 250  # A label is a byte.
_DRAWS_PER_ROUND, _MOST_ROUNDS, _ROWS_FOR_ALL_ROUNDS = 300, 5, 10_000
_SPLITS_PER_SWEEP = 2


def fit(
    x: Any,
    *,
    sample_weight: Any = None,
    concentration: float | tfd.Gamma | None = None,
    base: priors.NormalInverseWishart | None = None,
    num_chains: int = 4,
    num_warmup: int = 200,
    num_draws: int | None = None,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> Mixture:
    """Samples the posterior of a Dirichlet-process mixture of Gaussians with full covariances.

    It warns if the chains disagree; see `Mixture.check`.

    Args:
      x: `[rows]` or `[rows, columns]` of numbers in any units: an array or a pandas object.
        Dates and durations count in seconds. Gaps are taken to be missing at random.
      sample_weight: How many times each row was seen. A fraction is rounded up or down at random.
      concentration: A number, or a `tfd.Gamma` prior on it. By default Gamma(2, 2).
      base: The prior on a cluster. By default it is scaled to the data, and learns how wide the
        clusters are, how alike, and how far apart.
      num_chains: Each starts from its own random partition.
      num_warmup: Sweeps that each chain discards.
      num_draws: Sweeps that each chain then makes. By default 300, and as many again until the
        chains agree: up to 1,500, or fewer on over 10,000 rows.
      seed: An integer or a seed pair.
      progress: Whether a fit that takes more than a few seconds shows a bar.
    """
    check_count("num_chains", num_chains, high=1000)
    check_count("num_warmup", num_warmup, low=0)
    if num_draws is not None:
        check_count("num_draws", num_draws, low=4, high=10**7 // num_chains)
    if not isinstance(base, priors.NormalInverseWishart | None):
        raise TypeError(f"base must be a mixtures.NormalInverseWishart, got {base!r}.")
    prior = priors.Concentration.of(concentration)
    entropy = np.random.SeedSequence(_seeds.as_pair(seed).numpy().view(np.uint32).tolist())
    rng, *chain_rngs = map(np.random.default_rng, entropy.spawn(num_chains + 1))

    values, counts, readers = _data.read(x, sample_weight, num_chains, rng)
    repeated = np.repeat(values, counts, 0)
    units = _data.units_of(repeated, _tables.column_names(x), readers)
    start = priors.first_base(values.shape[1])
    if base is not None:
        mean, start = base._in_units(units.spread)
        units = dataclasses.replace(units, centre=mean)
    rows = Rows(_ties.blurred((repeated - units.centre) / units.spread, units.spread, rng))
    # Each chain fills the gaps in its own way.
    copies = [copy.deepcopy(rows) if len(rows.gaps.rows) else rows for _ in chain_rngs]
    chains = [
        _chain.Chain(own_rows, prior, base is None, own_rng, start, prior.mean)
        for own_rows, own_rng in zip(copies, chain_rngs, strict=True)
    ]

    rounds = np.clip(_MOST_ROUNDS * _ROWS_FOR_ALL_ROUNDS // len(rows), 1, _MOST_ROUNDS)
    record = Record(units.vectors_of(values), counts, rng)
    with _progress.late_bar(progress, desc="Sampling", unit=" sweeps") as bar:
        for index in range(num_warmup):
            if num_warmup // 8 < index < num_warmup // 2:
                for chain in chains:
                    _split_merge.merge_best(chain)
            sweep(chains)
            bar.update()
        for count in range(1, 1 + (num_draws or rounds * _DRAWS_PER_ROUND)):
            record.add(chains, sweep(chains))
            bar.update()
            if not num_draws and count % _DRAWS_PER_ROUND == 0 and record.has_converged():
                break
    result = Mixture(values, counts, units, record.draws(rows))
    if doubt := result._doubt():
        warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    return result


def sweep(chains: list[_chain.Chain]) -> list[float]:
    """Moves each chain, and returns the log likelihoods of the mixtures that they drew."""
    for chain in chains * _SPLITS_PER_SWEEP:
        _split_merge.split_or_merge(chain)
    log_likelihoods = _chain.redraw_all(chains)
    if max(len(chain.counts) for chain in chains) > MAX_CLUSTERS:
        raise ValueError(
            f"The mixture has passed the limit of {MAX_CLUSTERS} clusters. Rows that repeat "
            "can each become one: drop copies, or scale sample_weight down."
        )
    return log_likelihoods
