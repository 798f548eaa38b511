import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_dprl import bnn, networks

X = np.linspace(0, 20, 30)
Y = 50 + 10 * np.sin(X / 3) + np.random.default_rng(0).normal(size=30)


def test_gaussian_process_paths_have_the_posterior_moments():
    fit = bnn.fit_gp(X, Y, num_members=1000, seed=0)
    amplitude, (length,) = fit.info["amplitude"], fit.info["length_scales"]
    noise = float(fit.noise[0, 0])
    assert noise == pytest.approx(1, abs=4 / np.sqrt(60))

    def kernel(a, b):
        return amplitude**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)

    points = np.array([3.3, 12.0, 23.0, 60.0])
    gain = np.linalg.solve(kernel(X, X) + noise**2 * np.eye(30), kernel(X, points)).T
    stddev = np.sqrt(amplitude**2 - np.diag(gain @ kernel(X, points)))
    scores = (fit.functions(points).numpy()[..., 0] - Y.mean() - gain @ (Y - Y.mean())) / stddev
    np.testing.assert_allclose(scores.mean(0), 0, atol=4 / np.sqrt(1000))
    # The paths' kurtosis of up to 6 doubles the standard error of a normal's spread.
    np.testing.assert_allclose(scores.std(0), 1, atol=8 / np.sqrt(2000))


def test_a_linear_ensemble_collapses_onto_least_squares():
    fit = bnn.fit_ensemble(
        X, Y, network=[], early_stopping=False, num_steps=600, learning_rate=0.05, seed=0
    )
    line = stats.linregress(X, Y)
    expected = np.tile(line.intercept + line.slope * X, (fit.num_members, 1))
    np.testing.assert_allclose(fit.functions(X)[..., 0], expected, atol=0.2)


def test_randomized_priors_widen_an_ensemble_away_from_the_data_only(tmp_path):
    options = {"network": [16], "noise": 1, "early_stopping": False, "num_steps": 500, "seed": 0}
    options["learning_rate"] = 0.05
    plain, wide = (bnn.fit_ensemble(X, Y, prior_scale=scale, **options) for scale in (None, 3.0))
    assert np.std(wide.functions([60.0])) > 1.5 * np.std(plain.functions([60.0]))
    assert bnn.evaluate(wide, X, Y)["rmse"] < 2
    wide.save(tmp_path / "fit")
    np.testing.assert_array_equal(bnn.load(tmp_path / "fit").functions(X), wide.functions(X))


def test_a_dropout_member_is_one_network_under_a_mask():
    unit = networks.Mlp(1, [1], 1, activation=tf.nn.tanh)
    fit = bnn.fit_dropout(X, X, network=unit, rate=0.25, num_members=1000, num_steps=300, seed=0)
    functions, counts = np.unique(fit.functions(X), axis=0, return_counts=True)
    dropped, kept = np.argsort(functions.std((1, 2)))
    assert np.ptp(functions[dropped]) == 0 < np.ptp(functions[kept])
    assert counts[dropped] == pytest.approx(250, abs=4 * np.sqrt(1000 * 0.25 * 0.75))
