"""What users' tables look like, and what is said about those that cannot be used."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl import _progress, bnn, networks

X = np.random.default_rng(0).normal(size=(12, 2))
Y = X[:, 0] - X[:, 1]
TABLE = pd.DataFrame(X, columns=["age", "dose"])
QUICK = {"network": [4], "seed": 0}
METHODS = {
    bnn.fit_dp: QUICK | {"num_steps": 30},
    bnn.fit_smc: QUICK | {"num_particles": 32, "num_moves": 5, "num_final_moves": 40},
    bnn.fit_ensemble: QUICK | {"num_steps": 30},
    bnn.fit_hmc: QUICK | {"num_warmup": 20, "num_draws": 2, "num_leapfrog_steps": 3},
    bnn.fit_vi: QUICK | {"num_steps": 30},
    bnn.fit_dropout: QUICK | {"num_steps": 30},
    bnn.fit_gp: {"num_steps": 5, "seed": 0},
}


def quick(x, y, fit_fn=bnn.fit_ensemble, **options):
    return fit_fn(x, y, **METHODS[fit_fn] | options)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (TABLE.assign(dose=[*map(str, Y[1:]), "?"]), Y, r"'dose' is text, such as '\?'"),
        (TABLE.assign(dose=[f"{v + 9:.3f}".replace(".", ",") for v in Y]), Y, "decimal"),
        (X, [f"{v:.2f} kg" for v in Y], "y is text, such as .* kg"),
        (TABLE.assign(day=["01/02/2020", "03/04/2020"] * 6), Y, "day or the month .* 'day'"),
        (TABLE.assign(day=["2020-01-02", "2020-03-04", "soon"] * 4), Y, "among its dates.*soon"),
        (X[..., None] * np.nan, Y, "x has NaN"),
        (X * np.inf, Y, "x has infinite values in column 0"),
        (X, Y * np.nan, "y has NaN"),
        (X, ["a", None] * 6, "missing labels, first in row 1"),
        (X, [*map(str, Y[1:]), "?"], r"'\?', but mostly reads as numbers"),
        (X, Y[:5], "x has 12 rows and y has 5"),
        (X[:0], Y[:0], "is empty"),
        (TABLE[[]], Y, "x is empty"),
        ([[1, 2], [3]], [1, 2], "different lengths"),
        (None, Y, "one row for each example"),
    ],
)
@pytest.mark.parametrize("fit_fn", [bnn.fit_dp, bnn.fit_smc])
def test_unusable_data(fit_fn, x, y, message):
    with pytest.raises(ValueError, match=message):
        fit_fn(x, y)


@pytest.mark.parametrize(
    ("fit_fn", "options", "message"),
    [
        (bnn.fit_dp, {"concentration": -1}, "concentration must be"),
        (bnn.fit_dp, {"task": "ranking"}, "task must be"),
        (bnn.fit_dp, {"noise": 0}, "noise must be"),
        (bnn.fit_dp, {"num_members": 10**9}, "over the limit"),
        (bnn.fit_dp, {"network": [5000, 5000]}, "over the limit"),
        (bnn.fit_dp, {"network": networks.Mlp(2, [], 3)}, "has 3 outputs and needs 1"),
        (bnn.fit_smc, {"num_particles": 1}, "num_particles must be"),
        (bnn.fit_smc, {"num_particles": 10**9}, "over the limit"),
        (bnn.fit_smc, {"batch_size": 0}, "batch_size must be"),
        (bnn.fit_hmc, {"num_chains": 0}, "num_chains must be"),
        (bnn.fit_dropout, {"rate": 1}, "rate must lie"),
        (bnn.fit_dropout, {"network": []}, "hidden layer"),
    ],
)
def test_unusable_settings(fit_fn, options, message):
    with pytest.raises(ValueError, match=message):
        fit_fn(X, Y, **options)


@pytest.mark.medium
@pytest.mark.parametrize("fit_fn", METHODS)
def test_a_single_row_gives_a_wide_prediction_around_it(fit_fn):
    low, high = quick([[3.0, 0.0]], [200.0], fit_fn).interval([[3.0, 0.0]])
    assert low < 180 and high > 220


def test_a_constant_column_changes_nothing():
    options = {"network": [], "num_steps": 300, "learning_rate": 0.1}
    x = TABLE.assign(year=2024, zero=0.0)
    np.testing.assert_allclose(quick(x, Y, **options).predict(x).mean(), Y, atol=0.01)


def test_containers_and_units_do_not_change_the_fit():
    expected = quick(X, Y).functions(X)
    tensors = quick(tf.constant(X), tf.constant(Y[:, None]))
    np.testing.assert_array_equal(tensors.functions(tf.constant(X)), expected)
    # An offset at which float32 would keep no digit of x.
    table = 1e9 + TABLE * [1, 1e3]
    shifted = quick(table, pd.Series(50 + 1e-2 * Y))
    reordered = table.assign(note="text")[["note", "dose", "age"]]
    np.testing.assert_allclose((shifted.functions(reordered) - 50) / 1e-2, expected, atol=1e-2)
    with pytest.raises(ValueError, match=r"lacks \['dose'\]"):
        shifted.predict(table[["age"]])
    with pytest.raises(ValueError, match=r"shape \[rows, 2\]"):
        shifted.predict(X[0])


@pytest.mark.parametrize(
    ("y", "task", "classes"),
    [
        ([3, 7] * 6, None, None),
        ([3, 7] * 6, "classification", [3, 7]),
        (pd.Series([3, 7] * 6, dtype="category"), None, [3, 7]),
        ([True, False] * 6, None, [False, True]),
        (tf.constant(["b", "a"] * 6), None, ["a", "b"]),
    ],
)
def test_what_counts_as_classes(y, task, classes):
    fit = quick(X, y, task=task)
    assert (None if fit.classes is None else fit.classes.tolist()) == classes
    if classes == [3, 7]:
        assert set(np.unique(fit.predict(X).sample(20, seed=(0, 0)))) == {3, 7}


@pytest.mark.parametrize("progress", [True, False])
def test_long_fits_show_progress(progress, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    quick(X, Y, progress=progress)
    assert ("Fitting" in capsys.readouterr().err) == progress


@pytest.mark.slow
@pytest.mark.parametrize("fit_fn", [bnn.fit_dp, bnn.fit_smc])
def test_defaults_on_an_untidy_table_with_text_labels(fit_fn):
    x = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    table = pd.DataFrame({"metres": 1e4 * x[:, 0], "ratio": 1 + x[:, 1] / 1e3, "year": 2024})
    labels = np.where(x.prod(1) > 0, "same", "opposite")
    fit = fit_fn(table[:300], labels[:300], seed=0)
    assert np.mean(fit.classify(table[300:]) == labels[300:]) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize("fit_fn", [bnn.fit_dp, bnn.fit_smc])
def test_defaults_are_calibrated_on_friedmans_function(fit_fn):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2500, 10))
    a, b, c, d, e = x.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=2500)
    scores = bnn.evaluate(fit_fn(x[:500], y[:500], seed=0), x[500:], y[500:])
    assert scores["rmse"] < 1.7  # The noise is 1, and a linear fit leaves 2.6.
    assert 0.85 < scores["coverage"] < 0.95
