"""Pinned joint distributions, several runs, and the tables made of them."""

import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl import _progress, smc

tfd = tfp.distributions
Y = np.array([1.0, -2.0], np.float32)
COUNTS = np.array([6.0, 1.0, 0.0], np.float32)


def coroutine():
    shares = yield tfd.Dirichlet(tf.ones(3) / 10, name="shares")
    yield tfd.Multinomial(7.0, probs=shares, name="counts")
    mu = yield tfd.Normal(tf.zeros(2), 1.0, name="mu")
    yield tfd.Normal(mu, 1.0, name="y")


def named():
    return tfd.JointDistributionNamed(
        {
            "shares": tfd.Dirichlet(tf.ones(3) / 10),
            "counts": lambda shares: tfd.Multinomial(7.0, probs=shares),
            "mu": tfd.Sample(tfd.Normal(0.0, 1.0), 2),
            "y": lambda mu: tfd.Independent(tfd.Normal(mu, 1.0), 1),
        }
    )


def assert_right(state, info):
    table = smc.summary(state, info)
    evidence = stats.norm(0, 2**0.5).logpdf(Y).sum()
    evidence += stats.dirichlet_multinomial.logpmf(COUNTS, np.full(3, 0.1), 7)
    assert abs(table.attrs["log_evidence"] - evidence) < 4 * table.attrs["log_evidence_error"]
    assert sorted(table.index) == ["mu[0]", "mu[1]", "shares[0]", "shares[1]", "shares[2]"]
    expected = [-1, 0.5**0.5, *stats.norm(-1, 0.5**0.5).ppf([0.05, 0.5, 0.95])]
    np.testing.assert_allclose(table.loc["mu[1]"].iloc[:5], expected, atol=0.2)
    assert table["mean"]["shares[0]"] == pytest.approx(6.1 / 7.3, abs=0.025)


@pytest.fixture(scope="module")
def runs():
    return smc.sample(named().experimental_pin(y=Y, counts=COUNTS), num_runs=3, seed=0)


@pytest.mark.medium
def test_a_pinned_model_in_several_runs(runs):
    assert_right(*runs)
    table, (state, info) = smc.summary(*runs), runs
    assert info.ok and info.num_runs == len(info.temperatures) == 3
    assert 1 < table["r_hat"].max() < 1.01 and 1 < info.r_hat < 1.01
    means = np.reshape(state.particles["mu"], [3, 1000, 2]).mean(1)
    assert table["mcse"]["mu[0]"] == pytest.approx(stats.sem(means[:, 0]), rel=1e-3)


@pytest.mark.slow
def test_a_pinned_coroutine():
    model = tfd.JointDistributionCoroutineAutoBatched(coroutine)
    assert_right(*smc.sample(model.experimental_pin(y=Y, counts=COUNTS), seed=0))


@pytest.mark.medium
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_takes_it(runs):
    import arviz

    data = smc.to_arviz(*runs)
    assert data.posterior["mu"].shape == (3, 1000, 2)
    theirs, ours = arviz.summary(data, round_to=4), smc.summary(*runs)
    np.testing.assert_allclose(theirs["mean"][ours.index], ours["mean"], atol=1e-3)
    arviz.plot_trace(data, var_names=["mu"])


@pytest.mark.medium
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_uneven_weights_count(runs, monkeypatch):
    state = smc.State.from_particles(tf.range(4.0), log_weights=np.log([1e-9, 3, 1e-9, 1]))
    info = runs[1]._replace(stages=runs[1].stages._replace(ess=tf.ones(1)))
    assert list(smc.summary(state, info).loc["x", ["5%", "50%", "95%"]]) == [1, 1, 3]
    np.testing.assert_array_equal(smc.to_arviz(state, info).posterior["x"], [[1, 1, 1, 3]])
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match="pip install arviz"):
        smc.to_arviz(state, info)


@pytest.mark.medium
def test_a_simplex_continues_from_a_sample():
    prior = tfd.Dirichlet(tf.ones([2, 3]) / 20)
    path = smc.Path.from_prior(prior, lambda p: tf.reduce_sum(COUNTS * tf.math.log(p), [1, 2]))
    start = smc.State.from_particles(tf.maximum(prior.sample(1000, seed=(0, 0)), 1e-30))
    state, _ = smc.temper(start, path, seed=0)
    np.testing.assert_allclose(state.expectation(), [(COUNTS + 0.05) / 7.15] * 2, atol=0.025)


def test_a_long_run_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_progress, "_SECONDS_PER_LINE", 0)
    for progress in (None, False):
        smc.sample(tfd.Normal(0.0, 1.0), tf.sin, num_moves=0, progress=progress, seed=0)
        assert ("temperature 1" in capsys.readouterr().err) == (progress is None)


def test_refusals():
    with pytest.raises(TypeError, match="experimental_pin"):
        smc.sample(named())
    with pytest.raises(TypeError, match="experimental_pin"):
        smc.sample(named().experimental_pin(y=Y), tf.sin)
    with pytest.raises(ValueError, match="num_runs must be"):
        smc.sample(tfd.Normal(0.0, 1.0), tf.sin, num_runs=0)
    with pytest.raises(ValueError, match="max_moves caps"):
        smc.sample(tfd.Normal(0.0, 1.0), tf.sin, num_moves=3, max_moves=9)
