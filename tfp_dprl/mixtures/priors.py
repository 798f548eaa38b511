"""The priors on a mixture's clusters and concentration, and the updates of what they leave open."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tensorflow_probability import distributions as tfd

from tfp_dprl._checks import check_number
from tfp_dprl.mixtures._moments import Base

# The default base's own priors, for data of unit spread. A cluster's typical covariance is Wishart,
# as vague as can be, about this variance.
_TYPICAL_VARIANCE = 0.25
_PRECISION_SHAPE, _PRECISION_RATE = 1.0, 3.0
# How alike the clusters' shapes are: dof - size - 1 is log-normal about size + 1, this widely.
_DOF_SPREAD, _DOF_STEP = 1.5, 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalInverseWishart:
    """A fixed prior on each cluster, in the data's units.

    Attributes:
      mean: `[columns]`, or one number for all. A cluster's mean is normal about it, with the
        cluster's covariance divided by `mean_precision`.
      mean_precision: How many rows `mean` is worth.
      scale: `[columns, columns]`, or a number for that times the identity. A cluster's covariance
        is inverse Wishart with this scale.
      df: That distribution's degrees of freedom, above the number of columns less 1.
    """

    mean: ArrayLike
    mean_precision: float
    scale: ArrayLike
    df: float

    def _in_units(self, spread: np.ndarray) -> tuple[np.ndarray, Base]:
        """The mean, and the base for (x - mean) / spread."""
        size, mean, scale = len(spread), np.asarray(self.mean, float), np.asarray(self.scale, float)
        check_number("mean_precision", self.mean_precision, positive=True)
        check_number("df", self.df, low=size - 1 + 1e-3)
        if mean.shape not in ((), (size,)) or not np.isfinite(mean).all():
            raise ValueError(f"mean must be one finite number, or {size}; got {self.mean!r}.")
        scale = scale * np.eye(size) if scale.size == 1 else scale
        is_symmetric = scale.shape == (size, size) and np.allclose(scale, scale.T)
        if not is_symmetric or not np.all(np.linalg.eigvalsh(scale / np.outer(spread, spread)) > 0):
            raise ValueError(
                f"scale must be a number above 0, or a positive definite {size} by {size} matrix."
            )
        base = Base(self.mean_precision, scale / np.outer(spread, spread), self.df)
        return mean + np.zeros(size), base


@dataclasses.dataclass(frozen=True)
class Concentration:
    """Gamma(shape, rate), or the number `shape` if there is no rate."""

    shape: float
    rate: float | None

    @classmethod
    def of(cls, given: Any) -> "Concentration":
        if given is None:
            return cls(2.0, 2.0)
        if isinstance(given, tfd.Gamma) and not given.batch_shape.rank:
            rate = float(given.concentration / given.mean())
            check_number("The concentration's mean", float(given.mean()), positive=True, high=100)
            return cls(float(given.concentration), rate)
        if isinstance(given, tfd.Distribution):
            raise ValueError(f"concentration must be a number or a scalar tfd.Gamma, got {given}.")
        check_number("concentration", given, positive=True, high=100)
        return cls(float(given), None)

    @property
    def mean(self) -> float:
        return self.shape / (self.rate or 1)

    def update(self, value: float, clusters: int, rows: int, rng: np.random.Generator) -> float:
        """Escobar and West's (1995) Gibbs step."""
        if self.rate is None:
            return value
        shape = self.shape + clusters - (rng.random() < rows / (rows + value))
        return max(rng.gamma(shape) / (self.rate - math.log(rng.beta(value + 1, rows))), 1e-100)


def first_base(size: int) -> Base:
    dof = 2.0 * (size + 1)
    return Base(_PRECISION_SHAPE / _PRECISION_RATE, dof * _TYPICAL_VARIANCE * np.eye(size), dof)


def update_base(
    base: Base, gaussians: np.ndarray, moments: np.ndarray, rng: np.random.Generator
) -> Base:
    """The default base's parameters, given the clusters' `gaussians` and then their `moments`."""
    count, size, total = len(gaussians), len(base.scatter), gaussians.sum(0)
    precision = rng.gamma(_PRECISION_SHAPE + count * size / 2) / (_PRECISION_RATE + total[0, 0] / 2)
    inverse = size / _TYPICAL_VARIANCE * np.eye(size) + base.dof * total[1:, 1:]
    bartlett = np.tril(rng.standard_normal([size, size]), -1)
    bartlett += np.diag(np.sqrt(rng.chisquare(size + count * base.dof - np.arange(size))))
    root = np.linalg.solve(np.linalg.cholesky(inverse).T, bartlett)

    def at(log_excess: float) -> tuple[Base, float]:
        dof = (size + 1) * (1 + math.exp(log_excess))
        candidate = Base(precision, dof * root @ root.T, dof)
        return candidate, candidate.log_marginal(moments).sum() - (
            log_excess / _DOF_SPREAD
        ) ** 2 / 2

    now = math.log(base.dof / (size + 1) - 1)
    (old, before), (new, after) = at(now), at(now + _DOF_STEP * rng.standard_normal())
    return new if after - before > -rng.standard_exponential() else old
