"""The fits as scikit-learn estimators."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn import base, utils
from sklearn.utils import multiclass, validation

from tfp_dprl import _tables
from tfp_dprl._checks import check_choice
from tfp_dprl.bnn import dp, ensemble, gaussian_process, hmc, smc, variational
from tfp_dprl.bnn.fit import Fit

_METHODS: dict[str, Any] = {
    "dp": dp.fit_dp,
    "ensemble": ensemble.fit_ensemble,
    "smc": smc.fit_smc,
    "hmc": hmc.fit_hmc,
    "vi": variational.fit_vi,
    "dropout": variational.fit_dropout,
    "gp": gaussian_process.fit_gp,
}
_WEIGHTED = ("dp", "ensemble")
_MOST_COPIES = 100


class _Estimator(base.BaseEstimator):
    fit_: Fit

    def __init__(
        self,
        method: str = "dp",
        *,
        network: Any = None,
        num_members: int | None = None,
        num_steps: int | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.method, self.network, self.options = method, network, options
        self.num_members, self.num_steps, self.random_state = num_members, num_steps, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, x: Any, *, reset: bool) -> Any:
        if not isinstance(x, pd.DataFrame):
            return validation.validate_data(self, x, reset=reset, ensure_all_finite="allow-nan")
        if not reset and hasattr(self, "feature_names_in_"):
            names = list(self.feature_names_in_)
            with contextlib.suppress(ValueError):  # scikit-learn says which columns are missing.
                x = _tables.select(x, names).set_axis(names, axis=1)
        return validation.validate_data(self, x, reset=reset, skip_check_array=True)

    def _fit(self, x: Any, y: np.ndarray, sample_weight: Any, task: str) -> None:
        check_choice("method", self.method, tuple(_METHODS))
        x = self._read(x, reset=True)
        utils.check_consistent_length(x, y)
        options = {name: getattr(self, name) for name in ("network", "num_members", "num_steps")}
        options = {name: value for name, value in options.items() if value is not None}
        if self.method in _WEIGHTED:
            weights = _tables.as_weights(sample_weight, len(y))
            rows, options["sample_weight"] = _canonical(x, y, weights)
            x, y = _tables.take(x, rows), y[rows]
        elif sample_weight is not None:
            raise ValueError(f"sample_weight needs a method among {_WEIGHTED}.")
        if self.method != "gp" or task != "regression":
            options["task"] = task
        options["seed"] = utils.check_random_state(self.random_state).randint(2**31 - 1)
        self.fit_ = _METHODS[self.method](
            x, y, **{"progress": False} | options | (self.options or {})
        )

    def _outputs(self, x: Any) -> tf.Tensor:
        """In float64, so that a row's result does not depend on the rows beside it."""
        validation.check_is_fitted(self, "fit_")
        return self.fit_._outputs(self._read(x, reset=False), tf.float64)

    def _targets(self, y: Any, **options: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return utils.check_array(y, ensure_2d=False, input_name="y", **options)


class Regressor(base.RegressorMixin, base.MultiOutputMixin, _Estimator):
    """A `Fit` for regression, in scikit-learn's pipelines and searches. `fit_` is that `Fit`.

    Args:
      method: The end of a `fit_*` function's name.
      network, num_members, num_steps: Passed to that function, unless None.
      options: Any more of its arguments.
      random_state: Gives its seed.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Regressor":
        """Only the methods "dp" and "ensemble" take `sample_weight`."""
        if y is not None and np.asarray(y).dtype.kind in "mM":
            raise ValueError("y holds dates or durations: convert it to numbers, in your own unit.")
        y = self._targets(y, dtype=np.float64)
        self._fit(X, y, sample_weight, "regression")
        self._is_flat = y.ndim == 1
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, if asked, the standard deviation, noise included."""
        outputs = self._outputs(X)
        mean, parts = self.fit_._moments(outputs)
        mean, std = (
            np.reshape(values, [-1] if self._is_flat else [len(mean), -1])
            for values in (mean, np.sqrt(tf.add_n(parts)))
        )
        return (mean, std) if return_std else mean


class Classifier(base.ClassifierMixin, _Estimator):
    """A `Fit` for classes, with the arguments of `Regressor`. `fit_` is that `Fit`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Classifier":
        """Only the methods "dp" and "ensemble" take `sample_weight`."""
        y = utils.column_or_1d(self._targets(y, dtype=None), warn=True)
        multiclass.check_classification_targets(y)
        self._fit(X, y, sample_weight, "classification")
        self.classes_ = np.array(self.fit_.classes, y.dtype)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`."""
        return np.mean(tf.nn.softmax(self._outputs(X)), 0)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable labels."""
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]


def _canonical(x: Any, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and weights that are the same for any order, and for copies in place of weights."""
    x_keys, y_keys = (pd.util.hash_pandas_object(pd.DataFrame(t), index=False) for t in (x, y))
    table = pd.DataFrame({"x": x_keys.to_numpy(), "y": y_keys.to_numpy(), "weight": weights})
    table = (
        table[weights > 0].reset_index().groupby(["x", "y"]).agg({"index": "min", "weight": "sum"})
    )
    # Where one x has several y, to hold out all of one y at once would misjudge the fit.
    is_shared = table.index.get_level_values("x").duplicated(keep=False)
    copies = np.where(is_shared, np.clip(table["weight"], 1, _MOST_COPIES), 1).astype(int)
    return np.repeat(table["index"].to_numpy(), copies), np.repeat(table["weight"] / copies, copies)
