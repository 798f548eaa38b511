"""DP-BNN against closed forms of the Dirichlet process and of weighted least squares."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl import bnn
from tfp_dprl.bnn import _objective

tfd = tfp.distributions

MEMBERS = 400
EXACT = {"network": [], "early_stopping": False, "seed": 0, "num_members": MEMBERS}
EXACT |= {"num_steps": 300, "learning_rate": 0.05}
Y = np.array([10.0, 12.0, 13.0, 17.0, 28.0])


def base(y):
    return tfd.JointDistributionNamed({"x": tfd.Deterministic(0.0), "y": y})


def fitted_constants(y, **options):
    """With x constant, a linear network is a constant."""
    return bnn.fit_dp(np.zeros(len(y)), y, **EXACT, **options).functions([0.0]).numpy()[:, 0]


@pytest.mark.parametrize("concentration", [0.0, 3.0])
def test_a_fitted_constant_has_the_moments_of_the_mean_of_a_draw(concentration):
    means = fitted_constants(
        Y, concentration=concentration, base_distribution=base(tfd.Normal(0.0, 4.0))
    )[:, 0]
    total = concentration + len(Y)
    mean = Y.sum() / total
    variance = (((Y**2).sum() + concentration * 4**2) / total - mean**2) / (total + 1)
    assert means.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / MEMBERS))
    assert means.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / MEMBERS))


@pytest.mark.medium
def test_a_stated_prior_has_its_whole_weight_on_defaults():
    y = np.random.default_rng(0).normal(size=50)
    prior = base(tfd.Normal(10.0, 1.0))
    fit = bnn.fit_dp(np.zeros(50), y, concentration=50, base_distribution=prior, seed=0)
    mean = (y.sum() + 50 * 10) / 100
    deviation = np.sqrt((((y**2).sum() + 50 * 101) / 100 - mean**2) / 101)
    assert np.mean(fit.functions([0.0])) == pytest.approx(mean, abs=3 * deviation / np.sqrt(24))


SITES = pd.DataFrame({"site": ["north", "south"] * 10, "dose": 1.0})
EXAMPLES = pd.DataFrame({"dose": [1.0], "site": ["south"], "gain": [9.5]})


@pytest.mark.medium
@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (EXAMPLES, [0.5, 5]),
        ((EXAMPLES[["dose", "site"]], [9.5]), [0.5, 5]),
        ({"site": "north", "gain": tfd.Normal(9.5, 0.1)}, [5, 0.5]),
        (
            tfd.JointDistributionNamed({"dose": tfd.Deterministic(1.0), "y": tfd.Normal(9.5, 0.1)}),
            3.5,
        ),
    ],
)
def test_a_base_may_name_columns_or_be_examples(stated, expected):
    y = pd.Series(np.full(20, 0.5), name="gain")
    options = EXACT | {"learning_rate": 0.5, "num_members": 200}
    fit = bnn.fit_dp(SITES, y, concentration=10, base_distribution=stated, **options)
    # A share that is Beta(10, 10) or Beta(5, 10), times 9, has a deviation near 1.
    np.testing.assert_allclose(fit.predict(SITES[:2]).mean(), expected, atol=4 * 1.1 / 200**0.5)


def test_a_base_with_an_unknown_column_is_refused():
    with pytest.raises(ValueError, match=r"columns \['site', 'dose'\].*'does'"):
        bnn.fit_dp(SITES, np.arange(20.0), base_distribution={"does": [1.0], "y": [0.0]})
    with pytest.raises(ValueError, match="level or a gap that the data lack"):
        bnn.fit_dp(SITES, np.arange(20.0), base_distribution={"site": ["east"], "y": [0.0]})


@pytest.mark.medium
@pytest.mark.parametrize(("class_weight", "chance"), [({"yes": 3}, 0.25), ("balanced", 0.5)])
def test_class_weights_reweigh_the_probabilities(class_weight, chance):
    labels = ["no"] * 180 + ["yes"] * 20
    chances = fitted_constants(labels, concentration=0, class_weight=class_weight)
    assert chances[:, 1].mean() == pytest.approx(chance, abs=0.01)
    with pytest.raises(ValueError, match="keys among"):
        fitted_constants(labels, class_weight={"Yes": 2})


def test_fits_of_one_shape_share_a_graph_and_nothing_else():
    x, options = np.linspace(-1, 1, 40), {"network": [], "num_steps": 300, "seed": 0}
    first = bnn.fit_dp(x, x > 0.6, **options).functions(x)
    misses = _objective._shared.cache_info().misses
    other = bnn.fit_dp(x[:33], x[:33] < 0.4, **options)
    assert _objective._shared.cache_info().misses == misses
    _objective._shared.cache_clear()
    np.testing.assert_array_equal(
        other.functions(x), bnn.fit_dp(x[:33], x[:33] < 0.4, **options).functions(x)
    )
    np.testing.assert_array_equal(first, bnn.fit_dp(x, x > 0.6, **options).functions(x))


def test_class_probabilities_are_beta_distributed():
    chances = fitted_constants(
        ["no", "no", "no", "yes", "yes"], base_distribution=base(tfd.Bernoulli(probs=0.9))
    )
    assert stats.kstest(chances[:, 1], stats.beta(2 + 1.8, 3 + 0.2).cdf).pvalue > 1e-3


def test_the_absolute_error_fits_medians():
    medians = fitted_constants(Y, concentration=0, loss=lambda y, f: tf.abs(y - f))[:, 0]
    # The weighted median of a Bayesian bootstrap is at position Binomial(n - 1, 1/2).
    shares = np.bincount(abs(medians[:, None] - Y).argmin(1), minlength=5) / MEMBERS
    np.testing.assert_allclose(shares, stats.binom(4, 0.5).pmf(range(5)), atol=2 / MEMBERS**0.5)


@pytest.mark.medium
def test_the_spread_tends_to_that_of_the_bayesian_bootstrap():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 15)
    y = 3 * x + 0.3 * rng.normal(size=15)
    lines = [np.polyfit(x, y, 1, w=np.sqrt(w)) for w in rng.dirichlet(np.ones(15), 4000)]
    bootstrap = np.std(np.array(lines) @ [2, 1])
    wide, narrower, limit = (
        np.std(bnn.fit_dp(x, y, concentration=alpha, **EXACT).functions([2.0]))
        for alpha in (2.0, 0.2, 1e-6)
    )
    assert wide > narrower > 1.5 * limit
    assert limit == pytest.approx(bootstrap, rel=4 / np.sqrt(2 * MEMBERS))


def test_the_spread_grows_away_from_the_data():
    x = np.linspace(-1, 1, 60)
    y = np.sin(3 * x) + 0.05 * np.random.default_rng(0).normal(size=60)
    fit = bnn.fit_dp(x, y, network=[24, 24], num_members=16, num_steps=800, seed=0)
    inside = np.linspace(-0.8, 0.8, 9)
    near, middle, far = (
        np.sqrt(np.mean(fit.uncertainty(points).epistemic)) for points in (inside, [-2, 2], [-4, 4])
    )
    assert 2 * near < middle < far
    np.testing.assert_allclose(fit.predict(inside).mean(), np.sin(3 * inside), atol=0.15)


def test_noise_is_estimated_for_each_output_in_its_own_units():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = 1e3 + x @ [[1, 100], [2, 0]] + [0.5, 80] * rng.normal(size=(500, 2))
    fit = bnn.fit_dp(x, y, network=[], concentration=0, num_steps=400, seed=0)
    # Four standard errors, and the 2% between the levels that are tried.
    np.testing.assert_allclose(np.mean(fit.noise, 0), [0.5, 80], rtol=4 / 1000**0.5 + 0.02)
    assert (fit.predict(x).batch_shape, fit.predict(x).event_shape) == ([500], [2])


def test_early_stopping_keeps_pure_noise_from_being_learnt():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1060, 8)), rng.normal(size=1060)
    options = {"network": [32], "num_members": 8, "num_steps": 400, "seed": 0}
    stopped, plain = (
        bnn.evaluate(bnn.fit_dp(x[:60], y[:60], early_stopping=flag, **options), x[60:], y[60:])
        for flag in (True, False)
    )
    assert stopped["rmse"] < 1.15 < plain["rmse"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"base_distribution": tfd.Normal(0.0, 1.0)}, ValueError, "joint TFP distribution"),
        ({"base_distribution": base(tfd.Normal(np.nan, 1.0))}, ValueError, "unlike the data"),
        ({"loss": lambda y, f: tf.reduce_mean(y - f)}, ValueError, "Do not average"),
        ({"loss": lambda y, f: y}, ValueError, "no gradient"),
        ({"loss": lambda y, f: tf.sqrt(-(f**2) - 1)}, FloatingPointError, "NaN"),
    ],
)
def test_unusable_bases_and_losses(options, error, message):
    with pytest.raises(error, match=message):
        bnn.fit_dp(Y, Y, network=[], num_steps=5, **options)
