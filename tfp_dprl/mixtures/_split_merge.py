"""Metropolis moves that split a cluster or merge two, after Jain and Neal (2004).

Two random rows are the anchors. If they share a cluster it is split, each row taking a side
independently under a mixture of two that is fitted around the anchors. If not, theirs are merged.
"""

import numpy as np
from scipy import special

from tfp_dprl.mixtures._chain import Chain

_ROWS_TO_FIT = 400
_NEAREST_ROUNDS, _MIXTURE_ROUNDS = 3, 3


def split_or_merge(chain: Chain) -> None:
    rng = chain.rng
    anchors = rng.choice(len(chain.rows), 2, replace=False)
    first, second = chain.labels[anchors]
    needed = -rng.standard_exponential()
    if first != second:
        gain = -_gain_of_split(chain, chain.moments[[first, second]])
        if gain < needed:  # The proposal's probability could only lower it.
            return
    members = np.flatnonzero((chain.labels == first) | (chain.labels == second))
    vectors, places = chain.rows.vectors[members], np.searchsorted(members, anchors)
    log_odds = _log_odds(chain, vectors, vectors[places])
    log_odds[places] = -np.inf, np.inf
    if first != second:
        sides = chain.labels[members] == second
    else:
        sides = rng.logistic(size=len(members)) < log_odds
    log_proposal = special.log_expit(np.where(sides, log_odds, -log_odds)).sum()
    if first != second:
        if gain + log_proposal > needed:
            _merge(chain, first, second)
        return
    halves = np.array([part.T @ part for part in (vectors[~sides], vectors[sides])])
    if _gain_of_split(chain, halves) - log_proposal > needed:
        chain.labels[members[sides]] = len(chain.moments)
        chain.relabel(chain.labels)


def merge_best(chain: Chain) -> None:
    """Merges the pair that most raises the partition's posterior, if any does.

    This is for the warm-up alone. With many rows, one Gaussian that began as two clusters would
    otherwise stay so for thousands of sweeps.
    """
    firsts, seconds = np.triu_indices(len(chain.moments), 1)
    shares = chain.log_shares(chain.moments)
    gains = chain.log_shares(chain.moments[firsts] + chain.moments[seconds])
    gains -= shares[firsts] + shares[seconds]
    if gains.max(initial=0) > 0:
        _merge(chain, firsts[gains.argmax()], seconds[gains.argmax()])


def _merge(chain: Chain, first: int, second: int) -> None:
    chain.relabel(np.where(chain.labels == second, first, chain.labels))


def _gain_of_split(chain: Chain, halves: np.ndarray) -> float:
    first, second, whole = chain.log_shares(np.array([*halves, halves.sum(0)]))
    return first + second - whole


def _log_odds(chain: Chain, vectors: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """For each row, of the second anchor's side. It must not depend on their present labels."""
    some, centres = vectors, anchors
    if len(vectors) > _ROWS_TO_FIT:
        some = vectors[chain.rng.choice(len(vectors), _ROWS_TO_FIT, replace=False)]
    for _ in range(_NEAREST_ROUNDS):
        is_second = (some - centres.mean(0)) @ (centres[1] - centres[0]) > 0
        shares = np.array([~is_second, is_second], float)
        totals = anchors + shares @ some
        centres = totals / totals[:, :1]
    for last in np.arange(_MIXTURE_ROUNDS) == _MIXTURE_ROUNDS - 1:
        halves = (shares[:, None] * some.T) @ some
        terms = chain.base.log_predictive(halves, vectors if last else some)
        log_odds = terms[1] - terms[0] + np.log((halves[1, 0, 0] + 1) / (halves[0, 0, 0] + 1))
        shares = special.expit([-log_odds, log_odds])
    return log_odds
