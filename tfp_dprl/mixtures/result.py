"""A sample from a mixture's posterior, and what can be asked of it."""

import os
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special
from tensorflow_probability import distributions as tfd

from tfp_dprl import _archives, _tables
from tfp_dprl._checks import MAX_VALUES, check_count
from tfp_dprl.mixtures import _partitions
from tfp_dprl.mixtures._data import Units
from tfp_dprl.mixtures._moments import Base
from tfp_dprl.mixtures._record import MAX_R_HAT, Draws, r_hats

FORMAT_VERSION = 2


class ConvergenceError(RuntimeError):
    """The chains of a fit disagree."""


class Mixture:
    """The posterior of a Dirichlet-process mixture. Made by `fit` and `load`."""

    def __init__(self, values: np.ndarray, counts: np.ndarray, units: Units, draws: Draws) -> None:
        self._values, self._counts, self._units, self._draws = values, counts, units, draws

    def __repr__(self) -> str:
        low, high = np.quantile(self.num_clusters, [0.05, 0.95], method="nearest")
        return (
            f"<Mixture: {len(self.labels):,} rows, {self.labels.max() + 1} clusters in labels, "
            f"{low} to {high} in 90% of draws{'' if self.converged else ', not converged'}>"
        )

    @property
    def num_clusters(self) -> np.ndarray:
        """In each draw, chain after chain. It counts even a cluster of one row."""
        return self._draws.traces[..., 0].ravel().astype(int)

    @property
    def concentration(self) -> np.ndarray:
        """In each draw."""
        return self._draws.traces[..., 1].ravel()

    @property
    def labels(self) -> np.ndarray:
        """Each fitted row's cluster in one partition that is near most draws. 0 is the largest."""
        return self._draws.labels

    @property
    def r_hat(self) -> dict[str, float]:
        """Split R-hat of four traces, one of them the entropy of the clusters' sizes."""
        return r_hats(self._draws.traces)

    @property
    def converged(self) -> bool:
        """Whether every `r_hat` is at most 1.1."""
        return not self._doubt()

    def check(self) -> None:
        """Raises `ConvergenceError`, with what to try, unless `converged`."""
        if doubt := self._doubt():
            raise ConvergenceError(doubt)

    def similarity(self, rows: Any = None) -> np.ndarray:
        """`[rows, rows]`: the probability that two fitted rows are in one cluster.

        Args:
          rows: The positions of those to compare, at most 16,384. By default all.
        """
        partitions = self._draws.partitions[:, slice(None) if rows is None else np.ravel(rows)]
        size = partitions.shape[1]
        if size**2 > MAX_VALUES:
            raise ValueError(
                f"The similarity of {size:,} rows is over the limit of {MAX_VALUES:,} numbers. "
                "Choose some: similarity(rows=range(1000))."
            )
        total = np.zeros([size, size], np.float32)
        for labels in partitions:
            total += labels[:, None] == labels
        total /= len(partitions)
        return total

    def predictive(self, num_draws: int = 100) -> tfd.Distribution:
        """The float64 distribution of a new row, which may open a new cluster.

        It is a mixture of Student t distributions, with a scalar event if x had one column.

        Args:
          num_draws: Average over so many draws; 100 to 200 are kept. The cost of `log_prob` is in
            proportion to this times the rows.
        """
        check_count("num_draws", num_draws)
        draws, units = self._draws, self._units
        used = np.isin(draws.owners, np.linspace(0, draws.owners[-1], min(num_draws, 1000)).round())
        loc = units.centre + units.spread * draws.loc[used]
        roots = units.spread[:, None] * draws.scale_tril[used]
        if loc.shape[1] == 1:
            parts = tfd.StudentT(draws.df[used], loc[:, 0], roots[:, 0, 0])
        else:
            scale = tf.linalg.LinearOperatorLowerTriangular(roots, is_non_singular=True)
            parts = tfd.MultivariateStudentTLinearOperator(draws.df[used], loc, scale)
        return tfd.MixtureSameFamily(tfd.Categorical(draws.log_weights[used]), parts)

    def membership(self, x: Any = None) -> np.ndarray:
        """`[rows, clusters]`: the probability that a row is in each of the clusters in `labels`.

        Args:
          x: New rows, which are set against those clusters as they stand. By default the fitted
            rows, and the shares of the draws that put them there.
        """
        if x is not None:
            return special.softmax(self._log_joint(x), 0).T
        return _partitions.votes(self._draws.partitions, self.labels) / len(self._draws.partitions)

    def classify(self, x: Any) -> np.ndarray:
        """The likeliest of the clusters in `labels`, for each row of x."""
        return np.argmax(self._log_joint(x), 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `load`: arrays and JSON, with no code. It holds the fitted rows."""
        units = self._units
        table = {"columns": units.columns, "readers": list(map(_tables.describe, units.readers))}
        header = {"format_version": FORMAT_VERSION, "mixture": table}
        data = {"values": self._values, "counts": self._counts}
        scales = {"centre": units.centre, "spread": units.spread}
        _archives.write(path, header, data | scales | self._draws._asdict())

    def _log_joint(self, x: Any) -> np.ndarray:
        draws = self._draws
        base = Base(float(draws.precision), draws.scatter, float(draws.dof))
        terms = base.log_predictive_of_known(draws.moments, self._units.vectors(x))
        return terms + np.log(draws.moments[:, :1, 0] + 1e-300)

    def _doubt(self) -> str:
        name, worst = max(self.r_hat.items(), key=lambda pair: pair[1])
        if worst <= MAX_R_HAT:
            return ""
        return (
            f"The chains disagree: R-hat of {name} is {worst:.3g}, and should be at most "
            f"{MAX_R_HAT}. Raise num_warmup and num_draws. If that does not help, several "
            "partitions fit about equally well, and their shares of the draws mean little."
        )


def load(path: str | os.PathLike[str]) -> Mixture:
    """Restores what `Mixture.save` wrote. Nothing in the file is run."""
    header, arrays = _archives.read(path, "Mixture.save", "mixture", FORMAT_VERSION)
    table, centre = header["mixture"], arrays["centre"]
    readers = table.get("readers", [{"kind": "number"}] * len(centre))  # Version 1 had no others.
    units = Units(table["columns"], centre, arrays["spread"], list(map(_tables.restore, readers)))
    draws = Draws(*(arrays[name] for name in Draws._fields))
    return Mixture(arrays["values"], arrays["counts"], units, draws)
