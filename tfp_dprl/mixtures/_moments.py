"""A cluster as one matrix, and the normal-inverse-Wishart arithmetic on it.

A row is v = (1, x), measured from the prior's mean. A cluster's *moments* are the sum of its rows'
v v', which holds their count, sum and squares. The prior is such a matrix too, so a posterior is
a sum, and everything else follows from its Cholesky factor.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from tfp_dprl.mixtures._gaps import Gaps


class Rows:
    """Each row's distinct products, so that sums and quadratic forms are one matrix product.

    A gap in x holds 0 until it is filled.
    """

    def __init__(self, x: np.ndarray) -> None:
        self.gaps = Gaps(np.c_[np.ones(len(x)), x])
        self.vectors = np.c_[np.ones(len(x)), np.nan_to_num(x)]
        self._upper = first, second = np.triu_indices(x.shape[1] + 1)
        self._times = np.where(first == second, 1.0, 2.0)
        self._places = np.zeros([x.shape[1] + 1] * 2, int)
        self._places[first, second] = self._places[second, first] = np.arange(len(first))
        self._products = self.vectors[:, first]
        self._products *= self.vectors[:, second]

    def __len__(self) -> int:
        return len(self.vectors)

    def fill(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        self.vectors[rows] = vectors
        self._products[rows] = vectors[:, self._upper[0]] * vectors[:, self._upper[1]]

    def moments(self, labels: np.ndarray, count: int) -> np.ndarray:
        """`[count, size, size]`, of the rows with each label."""
        size = len(labels)
        members = sparse.csc_array((np.ones(size), labels, np.arange(size + 1)), (count, size))
        return (members @ self._products)[:, self._places]

    def forms(self, matrices: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        """`[matrices, rows]`: v' A v."""
        return (matrices[:, self._upper[0], self._upper[1]] * self._times) @ self._products[rows].T


class Students(NamedTuple):
    """Weighted multivariate Student t distributions."""

    log_weights: np.ndarray
    df: np.ndarray
    loc: np.ndarray
    scale_tril: np.ndarray


class Base(NamedTuple):
    """Covariance ~ InverseWishart(dof, scatter), and mean ~ Normal(0, covariance / precision)."""

    precision: float
    scatter: np.ndarray
    dof: float

    def updated(self, moments: np.ndarray) -> np.ndarray:
        """The posterior's matrix."""
        total = moments.copy()
        total[..., 0, 0] += self.precision
        total[..., 1:, 1:] += self.scatter
        return total

    def log_marginal(self, moments: np.ndarray) -> np.ndarray:
        """The log density of each cluster's rows, with its mean and covariance integrated out."""
        return self.log_marginal_at(moments[..., 0, 0], np.linalg.slogdet(self.updated(moments))[1])

    def log_marginal_at(self, counts: np.ndarray, log_dets: np.ndarray) -> np.ndarray:
        """The same, from the log determinants of the posteriors' matrices."""
        size, dofs = len(self.scatter), self.dof + counts
        halves, log_precisions = np.arange(size) / 2, np.log(self.precision + counts)
        gammas = special.gammaln(dofs[..., None] / 2 - halves) - special.gammaln(
            self.dof / 2 - halves
        )
        return (
            gammas.sum(-1)
            + self.dof / 2 * np.linalg.slogdet(self.scatter)[1]
            - dofs / 2 * (log_dets - log_precisions)
            + size / 2 * (math.log(self.precision) - log_precisions - counts * math.log(math.pi))
        )

    def log_predictive(self, moments: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """`[clusters, rows]`: the log density of each of `vectors` as one more row of a cluster."""
        posteriors, counts = self.updated(moments), moments[:, 0, 0]
        now, more = self.log_marginal_at(counts + np.c_[:2], np.linalg.slogdet(posteriors)[1])
        leverages = np.array([np.sum(vectors @ m * vectors, 1) for m in np.linalg.inv(posteriors)])
        return (more - now)[:, None] - (self.dof + counts[:, None] + 1) / 2 * np.log1p(leverages)

    def log_predictive_of_known(self, moments: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The same with the NaNs left out. The other columns have such a prior of their own."""
        terms = np.empty([len(moments), len(vectors)])
        patterns, owners = np.unique(~np.isnan(vectors), axis=0, return_inverse=True)
        order = np.argsort(owners.ravel(), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(owners.ravel()))[:-1])
        for is_known, rows in zip(patterns, groups, strict=True):
            scatter = self.scatter[is_known[1:]][:, is_known[1:]]
            base = Base(self.precision, scatter, self.dof - np.sum(~is_known))
            own = moments[:, is_known][:, :, is_known]
            terms[:, rows] = base.log_predictive(own, vectors[rows][:, is_known])
        return terms

    def draw(self, moments: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian from each posterior, as A and c in log density = c - v' A v / 2.

        `A[1:, 1:]` is its precision matrix P, and `A[0, 0]` is mean' P mean.
        """
        count, size = len(moments), len(self.scatter)
        # Bartlett's factor of a Wishart draw, after a column of noise for the mean.
        factors = rng.standard_normal([count, size, size + 1]) * np.triu(
            np.ones([size, size + 1]), 2
        )
        factors[:, :, 0] = rng.standard_normal([count, size])
        axis = np.arange(size)
        factors[:, axis, axis + 1] = np.sqrt(rng.chisquare(self.dof + moments[:, :1, 0] - axis))
        whiteners = factors @ np.linalg.inv(np.linalg.cholesky(self.updated(moments)))
        log_dets = np.linalg.slogdet(whiteners[:, :, 1:])[1]
        return whiteners.transpose(0, 2, 1) @ whiteners, log_dets - size / 2 * math.log(2 * math.pi)

    def predictive(self, moments: np.ndarray, masses: np.ndarray) -> Students:
        """The distribution of another row, if it joins each cluster in proportion to `masses`."""
        roots, counts = np.linalg.cholesky(self.updated(moments)), moments[:, 0, 0]
        df = self.dof + counts - len(self.scatter) + 1
        widening = np.sqrt((1 + 1 / (self.precision + counts)) / df)
        return Students(
            np.log(masses / masses.sum()),
            df,
            roots[:, 1:, 0] / roots[:, :1, 0],
            roots[:, 1:, 1:] * widening[:, None, None],
        )
