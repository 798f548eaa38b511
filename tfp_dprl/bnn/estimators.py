"""The fits as scikit-learn estimators."""

import contextlib
import copy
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

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the rows only if they came through `partial_fit`."""
        state = dict(super().__getstate__())
        if not state.get("_is_growing"):
            state.pop("_rows", None)
        return state

    def _grow(self, x: Any, y: np.ndarray, sample_weight: Any, **options: Any) -> None:
        """`partial_fit`. The `options` are those of `_fit`."""
        if not hasattr(self, "fit_"):
            self._fit(x, y, sample_weight, **options)
        elif isinstance(self.fit_, smc.SmcFit) and sample_weight is None:
            self.fit_ = self.fit_.update(
                self._read(x, reset=False), y, seed=self._seed(), progress=False
            )
        elif isinstance(self.fit_, smc.SmcFit):
            raise ValueError(f"sample_weight needs a method among {_WEIGHTED}.")
        elif not hasattr(self, "_rows"):
            raise ValueError(
                "The rows that this estimator was fitted to were not pickled with it. Fit it to "
                "them again, and with partial_fit if its pickle is to keep them."
            )
        else:
            x, (old_x, old_y, old_weights) = self._read(x, reset=False), self._rows
            self.fit_._model.x(x)  # A column that has changed its kind is named here.
            utils.check_consistent_length(x, y)
            if sample_weight is not None or old_weights is not None:
                pairs = (old_weights, len(old_y)), (sample_weight, len(y))
                sample_weight = np.concatenate([_tables.as_weights(*pair) for pair in pairs])
            x = _joined(old_x, x)
            self._fit(x, np.concatenate([old_y, y]), sample_weight, **options)
        self._is_growing = True

    def _seed(self) -> int:
        return utils.check_random_state(self.random_state).randint(2**31 - 1)

    def _fit(self, x: Any, y: np.ndarray, sample_weight: Any, **given: Any) -> None:
        check_choice("method", self.method, tuple(_METHODS))
        x = self._read(x, reset=True)
        utils.check_consistent_length(x, y)
        kept = copy.deepcopy((x, y, sample_weight))
        options = {name: getattr(self, name) for name in ("network", "num_members", "num_steps")}
        options = {name: value for name, value in (options | given).items() if value is not None}
        if self.method in _WEIGHTED:
            weights = _tables.as_weights(sample_weight, len(y))
            rows, options["sample_weight"] = _canonical(x, y, weights)
            x, y = _tables.take(x, rows), y[rows]
        elif sample_weight is not None or "class_weight" in options:
            name = "class_weight" if sample_weight is None else "sample_weight"
            raise ValueError(f"{name} needs a method among {_WEIGHTED}.")
        if self.method == "gp" and options["task"] == "regression":
            del options["task"]
        options |= {"seed": self._seed(), "progress": False}
        self.fit_ = _METHODS[self.method](x, y, **options | (self.options or {}))
        self._rows, self._is_growing = kept, False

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
        y = self._numbers(y)
        self._fit(X, y, sample_weight, task="regression")
        self._is_flat = y.ndim == 1
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Regressor":
        """Adds rows. The method "smc" updates its particles; any other refits all rows so far."""
        y = self._numbers(y)
        self._grow(X, y, sample_weight, task="regression")
        self._is_flat = y.ndim == 1
        return self

    def _numbers(self, y: Any) -> np.ndarray:
        if y is not None and np.asarray(y).dtype.kind in "mM":
            raise ValueError("y holds dates or durations: convert it to numbers, in your own unit.")
        return self._targets(y, dtype=np.float64)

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
    """A `Fit` for classes, with the arguments of `Regressor`. `fit_` is that `Fit`.

    Args:
      class_weight: As for `fit_dp`.
    """

    def __init__(
        self,
        method: str = "dp",
        *,
        network: Any = None,
        num_members: int | None = None,
        num_steps: int | None = None,
        class_weight: Any = None,
        options: dict[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        sizes: dict[str, Any] = {"num_members": num_members, "num_steps": num_steps}
        super().__init__(
            method, network=network, options=options, random_state=random_state, **sizes
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Classifier":
        """Only the methods "dp" and "ensemble" take `sample_weight`."""
        y = self._labels(y)
        self._fit(X, y, sample_weight, task="classification", class_weight=self.class_weight)
        self.classes_ = np.array(self.fit_.classes, y.dtype)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> "Classifier":
        """Adds rows, as `Regressor` does. The first call needs `classes` if its y lacks some."""
        y, known = self._labels(y), getattr(self, "classes_", None)
        if known is None:
            known = np.unique(y if classes is None else classes)
        elif classes is not None and set(np.unique(classes)) != set(known):
            raise ValueError(f"classes must stay {known.tolist()!r:.200}, as at the first call.")
        options = {"task": "classification", "class_weight": self.class_weight}
        self._grow(X, y, sample_weight, classes=known, **options)
        self.classes_ = known
        return self

    def _labels(self, y: Any) -> np.ndarray:
        y = utils.column_or_1d(self._targets(y, dtype=None), warn=True)
        multiclass.check_classification_targets(y)
        return y

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`."""
        return np.mean(tf.nn.softmax(self._outputs(X)), 0)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable labels."""
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]


def _joined(old: Any, new: Any) -> Any:
    """The rows of both, in the form of the first."""
    if not isinstance(old, pd.DataFrame):
        return np.concatenate([old, new])
    joined = pd.concat([old, pd.DataFrame(new).set_axis(old.columns, axis=1)], ignore_index=True)
    return joined.astype(dict.fromkeys(old.select_dtypes("category"), "category"))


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
