"""Stated likelihoods, exposures and offsets, against SciPy and scikit-learn's GLMs."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn import linear_model
from tensorflow_probability import distributions as tfd

from tests.bnn.test_inputs import METHODS
from tfp_dprl import bnn
from tfp_dprl.bnn import _count_distributions, _quantiles

QUICK = {"network": [16], "num_steps": 300, "seed": 0}
RNG = np.random.default_rng(0)
X = pd.DataFrame({"dose": RNG.normal(size=2000), "years": RNG.uniform(0.2, 5, 2000)})
LINE = 0.5 + 0.7 * X["dose"].to_numpy()
SHARE = special.expit(LINE)


def laplace(loc, log_scale):
    return tfd.Laplace(loc, tf.exp(log_scale))


TRUTHS = {
    "poisson": stats.poisson(np.exp(LINE)),
    "negative_binomial": stats.nbinom(2, 2 / (2 + 50 * np.exp(LINE))),
    "gamma": stats.gamma(3, scale=1e4 * np.exp(LINE)),
    "beta": stats.beta(30 * SHARE, 30 * (1 - SHARE)),
    laplace: stats.laplace(1e4 + 900 * LINE, 200),
}


@pytest.mark.medium
@pytest.mark.parametrize("likelihood", TRUTHS)
def test_a_stated_likelihood_finds_the_distribution(likelihood, tmp_path):
    truth = TRUTHS[likelihood]
    y, x = truth.rvs(random_state=1), X[["dose"]]
    bnn.fit_dp(x[:1000], y[:1000], likelihood=likelihood, **QUICK).save(tmp_path / "fit")
    fit = bnn.load(tmp_path / "fit", likelihood=likelihood)
    best = (truth.logpmf if hasattr(truth.dist, "pmf") else truth.logpdf)(y)[1000:].mean()
    scores = bnn.evaluate(fit, x[1000:], y[1000:])
    assert -scores["nll"] == pytest.approx(best, abs=0.03)
    assert scores["calibration_error"] < 0.04
    predictive = fit.predict(x[1000:])
    assert np.mean(predictive.log_prob(y[1000:])) == pytest.approx(-scores["nll"], abs=1e-3)
    errors = (fit.quantile(x, [0.1, 0.9]) - truth.ppf([[0.1], [0.9]])) / truth.std()
    assert np.mean(abs(errors)) < 0.2
    fit.export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.predict(x[1000:].to_numpy(np.float32))
    np.testing.assert_allclose(served["mean"], predictive.mean(), rtol=1e-3)


def test_a_linear_network_with_an_exposure_is_poisson_regression(tmp_path):
    counts = RNG.poisson(X["years"] * np.exp(LINE))
    options = {"network": [], "concentration": 0, "early_stopping": False, "num_steps": 500}
    fit = bnn.fit_dp(X, counts, likelihood="poisson", exposure="years", seed=0, **options)
    glm = linear_model.PoissonRegressor(alpha=0).fit(X[["dose"]], counts / X["years"], X["years"])
    new = pd.DataFrame({"years": [1, 1e4, 0.01], "dose": [-1, 0, 1.0]})
    expected = new["years"] * glm.predict(new[["dose"]])
    np.testing.assert_allclose(fit.predict(new).mean(), expected, rtol=0.02)
    fit.save(tmp_path / "fit")
    bnn.load(tmp_path / "fit").export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.predict_columns({name: np.array(new[name], float) for name in new})
    np.testing.assert_allclose(served["mean"], expected, rtol=0.02)
    with pytest.raises(ValueError, match="exposure above 0, and row 0"):
        fit.predict(new.assign(years=0.0))


def test_an_offset_is_added_in_the_units_of_y():
    y = 1000 * X["years"] + LINE + 0.1 * RNG.normal(size=2000)
    fit = bnn.fit_dp(X.to_numpy() * [1, 1000], y, offset=1, **QUICK)
    np.testing.assert_allclose(fit.predict([[0, -5e3], [1, 0]]).mean(), [-4999.5, 1.2], atol=0.06)


def test_a_warp_keeps_the_mean_of_heavy_tailed_amounts():
    scales = np.where(RNG.random(2000) < 0.3, 0.05, 1.0)
    y = np.exp(3 + LINE + scales * np.clip(RNG.normal(size=2000), -2, 2))
    fit = bnn.fit_dp(X, y, **QUICK)
    assert np.mean(fit.predict(X).mean()) == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quantiles_of_a_mixture_are_scipys(dtype):
    places = np.array([[-1e6, -3, 0.2, 5e4]] * 2, dtype)
    found = _quantiles.of_mixture(tfd.Normal(places, 2), 0.3)
    np.testing.assert_allclose(found, stats.norm(places[0], 2).ppf(0.3), rtol=1e-5)
    rates = np.array([[0.01, 3, 40], [0.2, 9, 45]], dtype)
    cdfs = stats.poisson(rates).cdf(np.arange(99)[:, None, None]).mean(1)
    np.testing.assert_array_equal(
        _quantiles.of_mixture(_count_distributions.Poisson(rates), 0.7),
        (cdfs < 0.7).sum(0),
    )


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (LINE, {"likelihood": "gamma"}, "amounts above 0"),
        (abs(LINE), {"likelihood": "poisson"}, "whole numbers"),
        (SHARE.round(), {"likelihood": "beta"}, "moves the ends inside"),
        (SHARE, {"likelihood": "binomial"}, "likelihood must be"),
        (SHARE, {"likelihood": lambda loc: loc}, "scalar TFP distribution"),
        (SHARE, {"likelihood": "gamma", "noise": 1.0}, "for normal errors"),
        (SHARE, {"exposure": np.ones(2000)}, "one of x's columns"),
        (SHARE, {"exposure": "dose"}, "exposure above 0"),
        (SHARE, {"exposure": "years", "likelihood": "beta"}, "log link"),
        (SHARE.round(), {"offset": "years"}, "needs a likelihood"),
        (LINE > 0, {"offset": "years"}, "regression only"),
    ],
)
def test_what_a_likelihood_cannot_take_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        bnn.fit_dp(X, y, **options)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", ["gamma", "beta", "poisson", laplace])
def test_smc_takes_each_likelihood(likelihood):
    truth = TRUTHS[likelihood]
    y, x = truth.rvs(random_state=1), X[["dose"]]
    options = {"network": [], "num_final_moves": 800, "num_particles": 64, "seed": 0}
    fit = bnn.fit_smc(x[:400], y[:400], likelihood=likelihood, **options)
    best = (truth.logpmf if hasattr(truth.dist, "pmf") else truth.logpdf)(y)[400:].mean()
    assert -bnn.evaluate(fit, x[400:], y[400:])["nll"] == pytest.approx(best, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("fit_fn", [fit_fn for fit_fn in METHODS if fit_fn is not bnn.fit_gp])
def test_every_method_scales_with_the_exposure(fit_fn):
    y = RNG.poisson(X["years"][:100])
    fit = fit_fn(X[:100], y, exposure="years", **METHODS[fit_fn])
    means = fit.predict(pd.DataFrame({"dose": 0.0, "years": [1, 30]})).mean().numpy()
    assert means[1] == pytest.approx(30 * means[0], rel=1e-3)


@pytest.mark.medium
def test_a_trend_in_counts_is_followed_beyond_the_first_rows():
    times = np.arange(40.0)
    counts = np.random.default_rng(0).poisson(np.exp(0.15 * times))
    fit = bnn.fit_dp(
        times[:30],
        counts[:30],
        likelihood="poisson",
        network=[],
        concentration=0,
        early_stopping=False,
        seed=0,
    )
    assert np.mean(fit.predict([55.0]).mean()) == pytest.approx(np.exp(0.15 * 55), rel=0.5)
    options = {"likelihood": "poisson", "network": [4], "num_final_moves": 400, "seed": 0}
    fit = bnn.fit_smc(times[:12], counts[:12], num_moves=30, **options)
    fit = fit.update(times[12:], counts[12:], seed=0)
    assert np.mean(fit.predict([39.0]).mean()) == pytest.approx(np.exp(0.15 * 39), rel=0.2)


@pytest.mark.medium
@pytest.mark.parametrize("y", [RNG.poisson(1, 100), np.exp(RNG.normal(0, 1.5, 100))])
def test_a_stated_prior_may_lie_far_above_the_data(y):
    base = {"x": tfd.Uniform(5.0, 6.0), "y": [5000]}
    options = {"base_distribution": base, "concentration": 100, "num_members": 6}
    fit = bnn.fit_dp(np.linspace(0, 1, 100), y, network=[16], seed=0, **options)
    assert fit.quantile([5.5], 0.5).numpy() == pytest.approx([5000], rel=0.3)


def test_cdfs_hold_below_a_support_and_at_large_counts():
    found = _quantiles.of_mixture(tfd.LogNormal([[1.0]], 2.0), 0.05)
    np.testing.assert_allclose(found, stats.lognorm(2, scale=np.e).ppf(0.05), rtol=1e-4)
    ours, y = _count_distributions.Poisson([[2e5]]), np.float32([199_000, 200_500])
    np.testing.assert_allclose(ours.cdf(y)[0], stats.poisson(2e5).cdf(y), rtol=1e-3)
    np.testing.assert_allclose(
        ours.log_prob(y)[0], stats.poisson(2e5).logpmf(y.astype(float)), rtol=1e-3
    )
