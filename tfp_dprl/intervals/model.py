"""Least-squares TD on kernel features, and draws of its error.

The fit is linear in the rewards. So its error is what it would get wrong of a draw from the prior,
plus what a draw of each transition's noise would do to it. Both pass through the Bellman equation,
and the first includes what the features cannot represent.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from tfp_dprl import _constants as constants
from tfp_dprl.intervals import noise
from tfp_dprl.intervals.basis import Basis
from tfp_dprl.intervals.rows import Rows

_JITTER = 1e-5  # Above the kernel's rounding, so that twin centres do no harm.
_FIRST_RIDGE, _ROUNDS = 0.01, 2
_LEAST_RIDGES = 0.0, 0.01, 0.04, 0.16, 0.64, 2.5, 10.0


class Values(NamedTuple):
    """A policy's action values, as weights on the functions of a `Basis`.

    Attributes:
      mean: `[functions]`, to be added to the model's `trust` times its guess.
      errors: `[functions, draws]`, of mean 0.
      spread: The prior's deviation.
      unknown: `[functions, draws]`, what the data leave of the prior's draws in a single step. Its
        variance is about 1 far from all data.
      local: Likewise, with the noise.
      sum_ahead: Maps `[states, columns]` to the weights of their discounted sums over later steps.
    """

    mean: np.ndarray
    errors: np.ndarray
    spread: float
    unknown: np.ndarray
    local: np.ndarray
    sum_ahead: Callable[[np.ndarray], np.ndarray]


class Model:
    """What all policies share: the features of the data, and the random numbers of the draws.

    Args:
      parts: Of an action.
      guess: `[states, choices]` values, such as a network's. They supply the detail that lies
        between the centres.
      least_spread: Of the prior, if it is known by how much values may differ.

    Attributes:
      at_states: The basis at every state.
      trust: The share of the guess that is used, which grows with what the kernels miss of the
        prior. Where they miss little, a network's own detail is mostly noise that it has fitted.
    """

    def __init__(
        self,
        rows: Rows,
        draws: int,
        rng: np.random.Generator,
        *,
        parts: int = 1,
        guess: np.ndarray | None = None,
        least_spread: float = 0.0,
    ) -> None:
        self.rows, self._least_spread = rows, least_spread
        self.basis = basis = Basis.draw(rows, parts, rng)
        self.at_states, self._moves = basis.at(rows.states), rows.moves()
        self._counts = counts = rows.by_pair(1.0)
        self._tried = tried = basis.gated(self.at_states[rows.pair_states], rows.pair_shares)

        # In these coordinates the prior is white, and the data's Gram matrix is diagonal.
        size = len(basis.pairs)
        centre = counts @ tried[:, :size] / counts.sum()
        weighted = (tried[:, :size] - centre) * np.sqrt(counts)[:, None]
        self._kernel = tried[basis.pairs, :size] + _JITTER * np.eye(size)
        spectrum, turn = linalg.eigh(weighted.T @ weighted, self._kernel, check_finite=False)
        self._spectrum = np.append(np.maximum(spectrum, 0), counts.sum())
        self._turn = np.block([[turn, np.zeros([size, 1])], [-centre @ turn, 1]])
        self._features = tried[:, basis.fitted] @ self._turn

        self._waves = balanced(rng, len(basis.phases), draws)
        self._noise = balanced(rng, len(counts), draws)
        self._level = balanced(rng, 1, draws)[0]
        self._prior = tried[:, basis.waves] @ self._waves
        self._prior_pulls = self._features.T @ (counts[:, None] * self._prior)
        self._noise_pulls = self._features.T @ (np.sqrt(counts)[:, None] * self._noise)
        self._variogram = max(float(np.mean(np.var(self._prior, 0))), 0.1)
        self.trust, self._guess = 0.0, guess
        self._guessed = np.zeros(len(counts))  # At each pair.
        if guess is not None:
            through = self._prior[basis.pairs]
            missed = self._prior - tried[:, :size] @ np.linalg.solve(self._kernel, through)
            share = float(np.mean(missed**2)) / self._variogram
            self.trust = min(share / constants.MISSED, 1.0) ** 2
            self._guess = self.trust * guess
            self._guessed = (rows.pair_shares * self._guess[rows.pair_states]).sum(1)

    def values(self, policy: Any) -> Values:
        """Of the policy that has these `[states, choices]` shares.

        Off the data, the Bellman equation can be all but singular, and its solution anything. The
        ridge is then raised, until the values and their errors are such as the rewards allow, and
        the level of all values is taken to be anywhere in that range.
        """
        chosen = self.basis.gated(self.at_states, policy)
        smooth, reward = self._without_detail(policy, chosen)
        system, tried = self._system(chosen), self._tried
        low, high = self.rows.bounds()
        for least in _LEAST_RIDGES:
            values = self._solved(chosen, system, reward, least)
            values.mean[self.basis.fitted] -= smooth
            slack = max(high - low, self._least_spread) / 2 + 1e-3 * max(abs(low), abs(high))
            level = np.mean(self._guessed + tried @ values.mean)
            unsure = np.std(tried.mean(0) @ values.errors)
            if low - slack / 4 <= level <= high + slack / 4 and unsure <= slack:
                break
        if least:  # The shrunken fit's own errors would hide that so little is known.
            values.errors[len(self.basis.pairs)] += slack * self._level
        return values

    def _solved(
        self, chosen: np.ndarray, system: np.ndarray, reward: np.ndarray, least_ridge: float
    ) -> Values:
        rows, features, turn, fitted = self.rows, self._features, self._turn, self.basis.fitted
        pull = features.T @ rows.by_pair(reward)

        def fit(ridge: float) -> tuple[Any, np.ndarray, np.ndarray]:
            factors = linalg.lu_factor(system + np.diag(self._ridges(ridge)))
            weights = turn @ linalg.lu_solve(factors, pull)
            return (
                factors,
                weights,
                reward + rows.discount * (chosen[:, fitted] @ weights)[rows.ahead],
            )

        factors, weights, targets = fit(max(_FIRST_RIDGE, least_ridge))
        for _ in range(_ROUNDS):  # The targets depend on the ridge, and it on them.
            ridge, spread = self._scales(targets)
            factors, weights, targets = fit(ridge := max(ridge, least_ridge))
        errors = targets - (self._tried[:, fitted] @ weights)[rows.pair]
        variances = 1 / (self._spectrum + self._ridges(ridge))

        def solved(sums: np.ndarray) -> np.ndarray:
            found = turn @ linalg.lu_solve(factors, features.T @ sums)
            return np.pad(found, [(0, len(self._waves)), (0, 0)])

        prior_ahead = self._moves @ (chosen[:, self.basis.waves] @ self._waves)
        sums = spread * (self._counts[:, None] * self._prior - prior_ahead)
        sums += noise.of_pairs(rows, errors, features**2 @ variances)[:, None] * self._noise
        unknown, local = (
            np.concatenate([-turn @ (variances[:, None] * pulls), self._waves])
            / self._variogram**0.5
            for pulls in (self._prior_pulls, self._prior_pulls + ridge**0.5 * self._noise_pulls)
        )
        return Values(
            np.pad(weights, (0, len(self._waves))),
            spread * np.pad(self._waves, [(len(turn), 0), (0, 0)]) - solved(sums),
            spread,
            unknown,
            local,
            lambda columns: solved(self._moves @ columns),
        )

    def _system(self, chosen: np.ndarray) -> np.ndarray:
        onward = self._features.T @ (self._moves @ chosen[:, self.basis.fitted])
        return np.diag(self._spectrum) - onward @ self._turn

    def _ridges(self, ridge: float) -> np.ndarray:
        """The constant is all but free, so adding one to every reward changes no error."""
        return np.append(np.full(len(self._spectrum) - 1, ridge), 1e-12 * self._spectrum[-1])

    def _without_detail(self, policy: Any, chosen: np.ndarray) -> tuple[Any, np.ndarray]:
        """The guess's interpolant, and the rewards that are left to explain beside the rest."""
        rows, fitted = self.rows, self.basis.fitted
        if self._guess is None:
            return 0.0, rows.reward
        known = self._guessed[self.basis.pairs]
        smooth = np.append(np.linalg.solve(self._kernel, known - known.mean()), known.mean())
        here = (self._guessed - self._tried[:, fitted] @ smooth)[rows.pair]
        ahead = (policy * self._guess).sum(1) - chosen[:, fitted] @ smooth
        return smooth, rows.reward + rows.discount * ahead[rows.ahead] - here

    def _scales(self, targets: np.ndarray) -> tuple[float, float]:
        """The ridge, and the prior's deviation, given the TD targets."""
        rows = self.rows
        centred = targets - np.average(targets, weights=rows.weight)
        pulls, total = self._features.T @ rows.by_pair(centred), rows.weight.sum()
        squares = rows.weight @ centred**2
        error, signal = noise.likeliest(self._spectrum[:-1], pulls[:-1], squares, total)
        least = max(constants.PRIOR_SPREAD**2 * squares / total, self._least_spread**2)
        variance = max(constants.PRIOR_WIDENING**2 * signal, least / self._variogram)
        fitted = max(constants.FIT_WIDENING**2 * signal, least / self._variogram)
        return max(error / fitted if fitted else 1.0, noise.LEAST_RIDGE), variance**0.5


def balanced(rng: np.random.Generator, count: int, draws: int) -> np.ndarray:
    """`[count, draws]` standard normals, such that each row has mean 0."""
    values = rng.standard_normal([count, draws])
    return (values - values.mean(1, keepdims=True)) * np.sqrt(draws / max(draws - 1, 1))
