"""Functions of a state and an action: kernels at some tried pairs, waves, and a constant.

The prior is a Gaussian process. Its kernel is a mix of a rough and a smooth one between states,
times a correlation between actions. Values are fitted with the kernels, and the waves make draws
from that prior (Rahimi and Recht, 2007). Each function is one of the state, times a *gate* for each
choice.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tfp_dprl import _constants as constants
from tfp_dprl.intervals.rows import Rows

ROUNDING = 0.003  # Of the kernel's cusp, in lengths. At a sharp one float32 would lose its digits.
_FASTEST = 1 / ROUNDING
_MOST_GATES = 2**22


def sizes(choices: int) -> tuple[int, int]:
    """The most kernels, and the number of waves. Many choices leave room for fewer."""
    room = _MOST_GATES // choices
    return min(constants.CENTRES, room), min(constants.WAVES, room)


def kernel(squares: Any, xp: Any) -> Any:
    """Of squared distances, in lengths. `xp` is NumPy or TensorFlow."""
    rough = xp.exp(-xp.sqrt(abs(squares) + ROUNDING**2))
    return constants.ROUGH * rough + (1 - constants.ROUGH) * xp.exp(-squares)


class Basis(NamedTuple):
    """The kernels come first, then the constant, and then the waves.

    Attributes:
      pairs: Those at which the kernels are centred.
      length: The unit of distance, in which the next two are given.
      centres: `[kernels, entries]`.
      frequencies: `[entries, waves]`.
      phases: `[waves]`.
      gates: `[functions, choices]`.
    """

    pairs: np.ndarray
    length: float
    centres: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray
    gates: np.ndarray

    @classmethod
    def draw(cls, rows: Rows, parts: int, rng: np.random.Generator) -> "Basis":
        """`parts` is that of an action, among which its shares are divided."""
        (count, choices), entries = rows.pair_shares.shape, rows.states.shape[1]
        most, waves = sizes(choices)
        lots = rng.exponential(size=count) / rows.by_pair(1.0)
        pairs = np.argsort(lots)[: most if count <= most else most // 2]
        length = constants.LENGTH * math.sqrt(2 * rows.states[rows.pair_states].var(0).sum()) or 1.0

        shared = constants.SHARED
        gates = shared + (1 - shared) * parts * rows.pair_shares[pairs].toarray()
        signs = rng.choice([-1, 1], [waves, choices]) * math.sqrt(parts)
        signs[: int(shared * waves)] = 1
        speeds = np.minimum(1 / np.abs(rng.standard_normal(waves)), _FASTEST)  # Cauchy's law.
        speeds[rng.random(waves) > constants.ROUGH] = math.sqrt(2)
        return cls(
            pairs,
            length,
            rows.states[rows.pair_states[pairs]] / length,
            rng.standard_normal([entries, waves]) * speeds,
            rng.uniform(0, 2 * math.pi, waves),
            np.concatenate([gates, np.ones([1, choices]), signs * math.sqrt(2 / waves)]),
        )

    @property
    def fitted(self) -> slice:
        """The kernels and the constant."""
        return slice(len(self.pairs) + 1)

    @property
    def waves(self) -> slice:
        return slice(len(self.pairs) + 1, None)

    def at(self, states: np.ndarray) -> np.ndarray:
        """`[states, functions]`, before the gates."""
        points = states / self.length
        squares = np.sum(points**2, 1)[:, None] + np.sum(self.centres**2, 1)
        squares -= 2 * points @ self.centres.T
        kernels = kernel(squares.astype(np.float32), np)
        waves = np.cos((points @ self.frequencies + self.phases).astype(np.float32))
        return np.concatenate([kernels, np.ones_like(kernels[:, :1]), waves], 1)

    def gated(self, at_states: np.ndarray, shares: Any) -> np.ndarray:
        """`[states, functions]` for one action in each."""
        return at_states * (shares @ self.gates.T)
