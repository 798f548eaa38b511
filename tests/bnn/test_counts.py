"""A y of counts, against SciPy and the distributions that made it."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.bnn.test_inputs import METHODS
from tfp_dprl import bnn
from tfp_dprl.bnn import _count_distributions, _survey

QUICK = {"network": [16], "num_members": 6, "num_steps": 300, "seed": 0}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 2))
MEAN = np.exp(0.3 + 0.9 * X[:, 0])
TRUTH = stats.nbinom(1.5, 1.5 / (1.5 + MEAN))
SKEWED, STEADY = TRUTH.rvs(random_state=0), RNG.binomial(3, stats.norm.cdf(X[:, 0] - 0.5))


@pytest.fixture(scope="module")
def fit():
    return bnn.fit_dp(X[:2000], SKEWED[:2000], **QUICK)


def test_skewed_counts_get_their_mean_and_their_distribution(fit):
    predictive = fit.predict(X)
    # Three standard errors of the mean of 2,000 rows.
    assert np.mean(predictive.mean()) == pytest.approx(MEAN.mean(), rel=0.09)
    assert np.mean(predictive.mean()[:2000]) == pytest.approx(SKEWED[:2000].mean(), rel=0.005)
    assert not np.any(predictive.cdf(-0.5))
    nll = -np.mean(predictive.log_prob(SKEWED)[2000:])
    assert nll == pytest.approx(-TRUTH.logpmf(SKEWED)[2000:].mean(), abs=0.02)
    assert bnn.evaluate(fit, X[2000:], SKEWED[2000:])["nll"] == pytest.approx(nll, abs=1e-4)


def test_intervals_and_calibration_count_whole_numbers(fit):
    cdfs = np.cumsum(fit.predict(X[:50]).prob(np.arange(200.0)[:, None]), 0)
    np.testing.assert_array_equal(fit.interval(X[:50]), [(cdfs < p).sum(0) for p in (0.05, 0.95)])
    y, (low, high) = fit.predict(X[:800]).sample(seed=(0, 0)).numpy(), fit.interval(X[:800])
    scores = bnn.evaluate(fit, X[:800], y)
    assert scores["coverage"] == np.mean((low <= y) & (y <= high))
    assert scores["calibration_error"] < 2 * 0.5 / np.sqrt(800)
    with pytest.raises(ValueError, match="only counts"):
        bnn.evaluate(fit, X[:2], [1, -1])


@pytest.mark.medium
@pytest.mark.parametrize("rows", [30, 1000])
def test_steady_counts_keep_their_mean_and_stay_above_zero(rows, tmp_path):
    x, y = X[:rows], STEADY[:rows]
    bnn.fit_dp(x, y, **QUICK).save(tmp_path / "fit")
    fit = bnn.load(tmp_path / "fit")
    assert np.mean(fit.predict(x).mean()) == pytest.approx(y.mean(), abs=2 / np.sqrt(rows))
    assert not np.any(fit.predict(5 * x).cdf(-0.01))
    assert np.min(fit.interval(5 * x)[0]) == 0
    assert bnn.evaluate(fit, x, y)["coverage"] > 0.85
    fit.export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.predict(x.astype(np.float32))
    np.testing.assert_allclose(served["mean"], fit.predict(x).mean(), atol=1e-4)


def test_counts_are_saved_and_exported(fit, tmp_path):
    fit.save(tmp_path / "fit")
    bnn.load(tmp_path / "fit").export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.predict(X.astype(np.float32))
    np.testing.assert_allclose(served["mean"], fit.predict(X).mean(), rtol=1e-4)
    np.testing.assert_allclose(served["stddev"], fit.predict(X).stddev(), rtol=1e-3)


def test_only_whole_numbers_near_zero_are_counts():
    assert _survey.are_counts(SKEWED) and _survey.are_counts(SKEWED + 1.0)
    for y in (SKEWED - 1, SKEWED / 2, 300 + 1000 * SKEWED, STEADY + 6):
        assert not _survey.are_counts(y)
    assert not _survey.are_overdispersed(X, np.round(abs(40 * X[:, 0])))


@pytest.mark.parametrize("total_count", [0.3, 1e6])
def test_the_negative_binomial_is_scipys(total_count):
    ours = _count_distributions.NegativeBinomial(total_count, float(np.log(4 / total_count)))
    theirs, y = stats.nbinom(total_count, total_count / (total_count + 4)), np.r_[-1, 0, 3, 12.0]
    np.testing.assert_allclose(ours.log_prob(y), theirs.logpmf(y), rtol=1e-4)
    np.testing.assert_allclose(ours.cdf(y + 0.5), theirs.cdf(y), rtol=1e-4)


def test_a_rectified_normal_has_the_mean_asked_for():
    means = np.array([0.003, 0.1, 1, 5, 400], np.float32)
    ours = _count_distributions.RectifiedNormal.with_mean(tf.constant(means), tf.constant(2.0))
    np.testing.assert_allclose(ours.mean(), means, rtol=1e-4)
    normals = stats.norm(ours.loc.numpy(), 2)
    values = np.maximum(normals.ppf((np.arange(10**5)[:, None] + 0.5) / 10**5), 0)
    np.testing.assert_allclose(values.mean(0), means, rtol=2e-3)
    np.testing.assert_allclose(ours.stddev(), values.std(0), rtol=5e-3)
    np.testing.assert_allclose(ours.prob(0.0), normals.cdf(0), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("fit_fn", METHODS)
def test_every_method_takes_counts(fit_fn):
    fit = fit_fn(X[:300], SKEWED[:300], **METHODS[fit_fn])
    assert not np.any(fit.predict(X).cdf(-0.5))
    assert np.isfinite(list(bnn.evaluate(fit, X[:300], SKEWED[:300]).values())).all()


@pytest.mark.slow
def test_smc_finds_the_distribution_of_counts():
    fit = bnn.fit_smc(X[:1000], SKEWED[:1000], network=[8], num_final_moves=1000, seed=0)
    nll = bnn.evaluate(fit, X[2000:], SKEWED[2000:])["nll"]
    assert nll == pytest.approx(-TRUTH.logpmf(SKEWED)[2000:].mean(), abs=0.02)


def test_large_counts_are_never_predicted_below_zero():
    y = np.round(25 + abs(300 + 150 * X[:300, 0] + 40 * RNG.normal(size=300)))
    predictive = bnn.fit_dp(X[:300], y, **QUICK).predict([[-2.0, 0.0], [-5.0, 0.0]])
    assert not np.any(predictive.cdf(-0.5))
