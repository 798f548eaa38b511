"""Which rows each network leaves out, so that its errors on them can judge the fit."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl._checks import check_count, check_size
from tfp_dprl.bnn._model import Model

NETWORKS_PER_FOLD = 3
_FOLDS = 8
_MOST_ROWS_PER_FOLD = 400
_MIN_ROWS_TO_STOP_EARLY = 20


class Folds(NamedTuple):
    """The first networks are the members, and the last ones each leave out a fold.

    Attributes:
      counts: `[networks, rows]`: the rows' weights, with 0 for those left out.
      held_out: `[rows of a fold, folds]`. The last of them may repeat a row, with no weight.
      weights: Of those rows, flattened.
      prior: Examples from a stated prior, and the weight of each beside those rows.
    """

    counts: np.ndarray
    held_out: np.ndarray
    weights: np.ndarray
    num_members: int
    stops_early: bool
    prior: tuple[tuple[tf.Tensor, tf.Tensor], float] | None = None

    @classmethod
    def make(
        cls,
        model: Model,
        weights: np.ndarray,
        num_members: int,
        seed: Any,
        *,
        early_stopping: bool,
        exact: bool = False,
    ) -> "Folds":
        """Members that stop early leave out the folds themselves, unless they are to be `exact`."""
        check_count("num_members", num_members)
        num_rows = len(weights)
        stops_early = early_stopping and num_rows >= _MIN_ROWS_TO_STOP_EARLY
        is_judged = num_rows > 1 and (stops_early or model.estimates_noise)
        num_folds = min(_FOLDS, num_rows) if is_judged else 0
        judges = num_folds * NETWORKS_PER_FOLD
        total = max(num_members, judges) if stops_early and not exact else num_members + judges
        check_size(total, num_rows, "rows")
        check_size(total, model.network.num_parameters, "parameters")
        order = np.argsort(tf.random.stateless_uniform([num_rows], seed))
        size = min(-(-num_rows // _FOLDS), _MOST_ROWS_PER_FOLD)
        places = np.arange(size * num_folds).reshape(size, num_folds)
        held_out = order[np.where(places < num_rows, places, places - num_folds)]
        counts = np.tile(weights.astype(np.float32), [total, 1])
        for index in range(judges):
            counts[total - judges + index, held_out[:, index % num_folds]] = 0
        own = (weights[held_out] * (places < num_rows)).ravel()
        return cls(counts, held_out, own, num_members, stops_early)

    def with_prior(self, examples: tuple[tf.Tensor, tf.Tensor], concentration: float) -> "Folds":
        share = concentration / self.counts.shape[1] * self.weights.sum()
        return self._replace(prior=(examples, share / len(examples[0])))

    @property
    def num_folds(self) -> int:
        return self.held_out.shape[1]

    @property
    def row_weights(self) -> np.ndarray:
        return self.counts.max(0)

    def judged(self, inputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """The held-out rows and then the prior's, with their weights. They take folds in turn."""
        data = [tf.gather(part, self.held_out.ravel()) for part in (inputs, targets)]
        if self.prior is None or not self.stops_early:
            return data[0], data[1], self.weights
        examples, weight = self.prior
        count = len(examples[0]) // self.num_folds * self.num_folds
        x, y = (tf.concat([a, b[:count]], 0) for a, b in zip(data, examples, strict=True))
        return x, y, np.r_[self.weights, np.full(count, weight)]
