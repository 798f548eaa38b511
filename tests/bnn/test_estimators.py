import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.utils import estimator_checks

from tfp_dprl import bnn

QUICK = {"num_members": 4, "num_steps": 40, "options": {"learning_rate": 0.03}, "random_state": 0}
RNG = np.random.default_rng(0)
X = pd.DataFrame({"dose": RNG.normal(size=120), "arm": RNG.choice(["a", "b"], 120)})
Y = X["dose"] + 3 * (X["arm"] == "b") + 0.3 * RNG.normal(size=120)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks([bnn.Regressor(**QUICK), bnn.Classifier(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_regressor_gives_its_fits_moments():
    model = bnn.Regressor(**QUICK).fit(X, Y)
    predictive = model.fit_.predict(X)
    np.testing.assert_allclose(
        model.predict(X.iloc[:, ::-1], return_std=True),
        [predictive.mean(), predictive.stddev()],
        atol=1e-4,
    )
    assert model.score(X, Y) > 0.9
    with pytest.raises(ValueError, match="sample_weight needs"):
        bnn.Regressor("smc").fit(X, Y, sample_weight=np.ones(120))


def test_a_classifier_is_cross_validated():
    labels = np.where(Y > 1.5, "high", "low")
    assert model_selection.cross_val_score(bnn.Classifier(**QUICK), X, labels, cv=2).min() > 0.85


def test_counts_in_a_table_of_cells_are_learnt():
    x, y = pd.DataFrame({"arm": list("aabb")}), [0, 1, 0, 1]
    model = bnn.Classifier(**QUICK | {"num_members": 24}).fit(x, y, sample_weight=[80, 20, 30, 70])
    np.testing.assert_allclose(model.predict_proba(x[::2])[:, 1], [0.2, 0.7], atol=0.1)


def test_partial_fit_gives_the_fit_to_all_rows_so_far():
    model = bnn.Regressor(**QUICK).partial_fit(X[:50], Y[:50])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[50:].iloc[:, ::-1], Y[50:])
    whole = bnn.Regressor(**QUICK).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))
    assert X["dose"].to_numpy().tobytes() not in pickle.dumps(whole)
    with pytest.raises(ValueError, match="not pickled"):
        pickle.loads(pickle.dumps(whole)).partial_fit(X, Y)


@pytest.mark.slow
def test_particles_learn_a_class_that_the_first_rows_lack():
    labels, options = np.where(Y > 1.5, "high", "low"), {"num_final_moves": 200}
    first = np.flatnonzero(labels == "low")[:30]
    model = bnn.Classifier("smc", network=[], options=options, random_state=0)
    table = Y.to_frame("y")
    model.partial_fit(table.iloc[first], labels[first], ["low", "high"])
    assert model.partial_fit(table, labels).score(table, labels) > 0.95
