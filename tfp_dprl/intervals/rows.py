"""Transitions with each distinct state, and each distinct state and action, listed once."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

MOST_ENTRIES = 64  # A longer vector is projected at random, which keeps distances to about 10%.


class Rows(NamedTuple):
    """A value is linear in an action's *shares*: a row that sums to 1, such as a one-hot vector.

    Attributes:
      states: `[states, entries]`, points whose distances say how alike they are.
      pair_states: `[pairs]`, the state of each pair that was tried.
      pair_shares: `[pairs, choices]`, sparse: its action.
      pair: `[rows]`, where each transition began.
      ahead: `[rows]`, the state to which it led.
      discount: `[rows]`, with gamma.
      weight: `[rows]`, for how many transitions each stands.
    """

    states: np.ndarray
    pair_states: np.ndarray
    pair_shares: Any
    pair: np.ndarray
    ahead: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls, states: np.ndarray, here: np.ndarray, shares: Any, ahead: np.ndarray, *outcomes: Any
    ) -> "Rows":
        """From each row's state and action, its next state, and the last three fields."""
        shares = sparse.csr_array(shares, dtype=np.float64)
        first, pair = distinct(np.column_stack([here, labels(shares)]))
        outcomes = tuple(np.asarray(x, np.float64) for x in outcomes)
        return cls(states.astype(np.float64), here[first], shares[first], pair, ahead, *outcomes)

    def by_pair(self, values: np.ndarray | float) -> np.ndarray:
        """The weighted sum over each pair's rows."""
        return np.bincount(self.pair, self.weight * values, len(self.pair_states))

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest return that these rewards and discounts allow."""
        horizons = 1 / np.maximum(1 - np.array([self.discount.min(), self.discount.max()]), 1e-12)
        ends = np.outer(horizons, [self.reward.min(), self.reward.max()])
        return float(ends.min()), float(ends.max())

    def moves(self) -> Any:
        """`[pairs, states]`, sparse: the discounted count of transitions from each to each."""
        shape = len(self.pair_states), len(self.states)
        return sparse.csr_array((self.weight * self.discount, (self.pair, self.ahead)), shape)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row of a matrix, and for every row, which of those it equals."""
    keys = pd.util.hash_pandas_object(pd.DataFrame(rows + 0.0), index=False)
    kinds = keys.factorize()[0]  # In order of appearance, so that later rows renumber none.
    return np.unique(kinds, return_index=True)[1], kinds


def labels(matrix: Any) -> np.ndarray:
    """A number for each row of a wide matrix, which differs where the rows do."""
    return sparse.csr_array(matrix) @ np.random.default_rng(0).random(matrix.shape[1])


@functools.lru_cache(4)
def projection(size: int) -> np.ndarray:
    """`[size, entries]`, from scaled observations to states."""
    if size <= MOST_ENTRIES:
        return np.eye(size, dtype=np.float32)
    slopes = np.random.default_rng(0).standard_normal([size, MOST_ENTRIES], np.float32)
    return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
