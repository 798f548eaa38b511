"""The result type and its metrics, against NumPy and SciPy applied to the members."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_dprl import bnn

RNG = np.random.default_rng(0)
X = RNG.normal(5, 20, (60, 2))
Y = 1000 + 3 * X[:, 0] + 10 * RNG.normal(size=60)
LABELS = np.array(["<low>", "mid", "tall"])[np.digitize(Y, [980, 1040])]
QUICK = {"num_members": 6, "num_steps": 100}


@pytest.fixture(scope="module")
def regression():
    return bnn.fit_dp(X, Y, network=[8], seed=0, **QUICK)


@pytest.fixture(scope="module")
def classifier():
    return bnn.fit_dp(X, LABELS, network=[8], learning_rate=0.05, seed=0, **QUICK)


def members(fit):
    return stats.norm(fit.functions(X).numpy()[..., 0].astype(float), fit.noise.numpy())


def test_the_predictive_is_the_mixture_of_the_members(regression):
    predictive = regression.predict(X)
    assert (predictive.dtype, predictive.batch_shape) == (tf.float32, [60])
    np.testing.assert_allclose(predictive.prob(Y), members(regression).pdf(Y).mean(0), rtol=1e-3)
    epistemic, aleatoric = regression.uncertainty(X)
    np.testing.assert_allclose(epistemic, members(regression).mean().var(0), rtol=1e-3)
    np.testing.assert_allclose(epistemic + aleatoric, predictive.variance(), rtol=1e-3)


def test_an_interval_leaves_out_equal_tails(regression):
    for end, probability in zip(regression.interval(X, 0.8), (0.1, 0.9), strict=True):
        np.testing.assert_allclose(members(regression).cdf(end).mean(0), probability, atol=1e-4)


def test_regression_metrics(regression):
    mixture, scores = members(regression), bnn.evaluate(regression, X, Y, level=0.5)
    errors = Y - mixture.mean().mean(0)
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert scores["nll"] == pytest.approx(-np.log(mixture.pdf(Y).mean(0)).mean(), rel=1e-4)
    low, high = regression.interval(X, 0.5)
    assert scores["coverage"] == np.mean((low <= Y) & (high >= Y))


def test_calibration_tells_the_fits_own_samples_from_shifted_ones(regression):
    x = np.tile(X, (100, 1))
    y = regression.predict(x).sample(seed=(0, 0))
    stated, observed = bnn.calibration_curve(regression, x, y)
    np.testing.assert_allclose(observed, stated, atol=4 * 0.5 / np.sqrt(len(x)))
    assert bnn.evaluate(regression, x, y + 1e4)["calibration_error"] == pytest.approx(0.5)


def test_classes(classifier):
    chances = classifier.functions(X).numpy().astype(float)
    mean = chances.mean(0)
    assert classifier.classes.tolist() == ["<low>", "mid", "tall"]
    np.testing.assert_allclose(classifier.predict(X).probs_parameter(), mean, atol=1e-5)
    epistemic, aleatoric = classifier.uncertainty(X)
    np.testing.assert_allclose(aleatoric, stats.entropy(chances, axis=-1).mean(0), atol=1e-5)
    np.testing.assert_allclose(epistemic + aleatoric, stats.entropy(mean, axis=-1), atol=1e-5)

    scores, is_right = bnn.evaluate(classifier, X, LABELS), classifier.classify(X) == LABELS
    assert scores["accuracy"] == pytest.approx(is_right.mean())
    assert scores["accuracy"] > 0.8
    truth = LABELS[:, None] == classifier.classes
    assert scores["nll"] == pytest.approx(-np.log(mean[truth]).mean(), rel=1e-4)
    np.testing.assert_allclose(classifier.predict(X).prob(truth.argmax(1)), mean[truth], rtol=1e-4)
    gaps = np.histogram(mean.max(1), 10, (0, 1), weights=mean.max(1) - is_right)[0]
    assert scores["calibration_error"] == pytest.approx(abs(gaps).sum() / 60, rel=1e-4)


def test_the_seed_decides_the_fit(regression):
    same, other = (bnn.fit_dp(X, Y, network=[8], seed=seed, **QUICK) for seed in (0, 1))
    np.testing.assert_array_equal(same.functions(X), regression.functions(X))
    assert not np.allclose(other.functions(X), regression.functions(X))


def test_save_and_load(regression, classifier, tmp_path):
    for fit, y in ((regression, Y), (classifier, LABELS)):
        fit.save(tmp_path / "new" / "fit")
        loaded = bnn.load(tmp_path / "new" / "fit")
        assert bnn.evaluate(loaded, X, y) == bnn.evaluate(fit, X, y)
        assert loaded.info == fit.info


def test_other_files_and_versions_are_refused(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.save(tmp_path / "array.npy", X)
    (tmp_path / "empty").touch()
    for name in ("table.csv", "array.npy", "empty"):
        with pytest.raises(ValueError, match="not a file written by"):
            bnn.load(tmp_path / name)
    np.savez(tmp_path / "newer.npz", header=json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        bnn.load(tmp_path / "newer.npz")


@pytest.mark.medium
def test_exports_run_on_tensorflow_alone(regression, classifier, tmp_path):
    regression.export(tmp_path / "regression")
    classifier.export(tmp_path / "classifier")
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    script = """
import sys, numpy as np, tensorflow as tf
for name in ("regression", "classifier"):
    model = tf.saved_model.load(name)
    outputs = model.signatures["serving_default"](x=tf.constant(np.load("x.npy")))
    np.savez(name, **{key: value.numpy().tolist() for key, value in outputs.items()})
assert not {"tensorflow_probability", "tfp_dprl"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "regression.npz") as served:
        np.testing.assert_allclose(served["mean"], regression.predict(X).mean(), rtol=1e-5)
        np.testing.assert_allclose(served["stddev"], regression.predict(X).stddev(), rtol=1e-3)
    with np.load(tmp_path / "classifier.npz") as served:
        np.testing.assert_array_equal(served["label"].astype(str), classifier.classify(X))


def test_a_keras_model_is_fitted_saved_and_exported(tmp_path):
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    fit = bnn.fit_dp(X, Y, network=model, concentration=0, learning_rate=0.1, seed=0, **QUICK)
    assert bnn.evaluate(fit, X, Y)["rmse"] < 12
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="pass it again"):
        bnn.load(tmp_path / "fit")
    loaded = bnn.load(tmp_path / "fit", network=model)
    np.testing.assert_array_equal(loaded.functions(X), fit.functions(X))
    fit.export(tmp_path / "model")
    exported = tf.saved_model.load(tmp_path / "model")
    served = exported.predict(X.astype(np.float32))
    np.testing.assert_allclose(served["mean"], fit.predict(X).mean(), rtol=1e-5)


def test_methods_of_the_other_task_say_what_to_use(regression, classifier):
    with pytest.raises(ValueError, match="use predict"):
        regression.classify(X)
    with pytest.raises(ValueError, match="no intervals"):
        classifier.interval(X)
    with pytest.raises(ValueError, match="'huge', which is not among"):
        bnn.evaluate(classifier, X[:1], ["huge"])
