"""SMC, HMC and variational inference against the closed form of Bayesian linear regression."""

import numpy as np
import pytest
from scipy import special, stats

from tfp_dprl import bnn
from tfp_dprl.bnn.smc import _replace_stragglers

RNG = np.random.default_rng(0)
X = RNG.normal([10, -3], [5, 0.1], (40, 2))
Y = 100 + X @ [4, 60] + 8 * RNG.normal(size=40)
POINTS = np.array([[10, -3], [25, -3], [10, -2.7], [0, -3.2]])
PRIOR_SCALE, PARTICLES = 1.5, 1000
LINEAR = {"network": [], "prior_scale": PRIOR_SCALE, "seed": 0}
SMC = LINEAR | {"num_particles": PARTICLES, "num_final_moves": 400}


def exact(noise=8.0, scaled_by=slice(None)):
    """The log evidence, and the function's mean and deviation at POINTS, in kernel form."""
    x, y = X[scaled_by], Y[scaled_by]

    def kernel(a, b):
        a, b = ((part - x.mean(0)) / x.std(0) for part in (a, b))
        return (PRIOR_SCALE * y.std()) ** 2 * (1 + a @ b.T / 2)

    covariance = kernel(X, X) + noise**2 * np.eye(len(X))
    gain = np.linalg.solve(covariance, kernel(X, POINTS)).T
    variance = np.diag(kernel(POINTS, POINTS) - gain @ kernel(X, POINTS))
    log_evidence = stats.multivariate_normal(cov=covariance).logpdf(Y - y.mean())
    return log_evidence, y.mean() + gain @ (Y - y.mean()), np.sqrt(variance)


def assert_posterior(fit, mean, stddev):
    """To four standard errors of half as many independent draws."""
    scores = (fit.functions(POINTS).numpy()[..., 0] - mean) / stddev
    error = np.sqrt(2 / fit.num_members)
    np.testing.assert_allclose(scores.mean(0), 0, atol=4 * error)
    np.testing.assert_allclose(scores.std(0), 1, atol=4 * error / np.sqrt(2))


def evidence_tolerance(*fits):
    """Four standard errors: a stage that keeps half the particles adds 1 / particles."""
    return 4 * np.sqrt(sum(fit.info["num_stages"] / fit.num_members for fit in fits))


def test_full_batch_posterior_and_evidence():
    fit = bnn.fit_smc(X, Y, noise=8.0, **SMC)
    log_evidence, *moments = exact()
    assert_posterior(fit, *moments)
    assert fit.log_evidence == pytest.approx(log_evidence, abs=evidence_tolerance(fit))
    assert fit.info["met_ess_target"] and not fit.info["num_replaced"]


@pytest.mark.slow
def test_the_evidence_has_no_bias_that_many_particles_would_show():
    count = 16 * PARTICLES
    fit = bnn.fit_smc(X, Y, noise=8.0, num_particles=count, num_final_moves=4, **LINEAR)
    assert fit.log_evidence == pytest.approx(exact()[0], abs=evidence_tolerance(fit))


@pytest.mark.medium
def test_minibatches_give_the_posterior_and_claim_no_evidence():
    fit = bnn.fit_smc(X, Y, noise=8.0, batch_size=10, num_particles=PARTICLES, **LINEAR)
    assert_posterior(fit, *exact()[1:])
    assert fit.log_evidence is None


@pytest.mark.medium
def test_a_saved_fit_updates_to_the_joint_posterior(tmp_path):
    first = bnn.fit_smc(X[:10], Y[:10], noise=8.0, **SMC)
    first.save(tmp_path / "fit")
    loaded = bnn.load(tmp_path / "fit")
    second = loaded.update(X[10:], Y[10:], seed=0)
    log_evidence, *moments = exact(scaled_by=slice(10))
    assert_posterior(second, *moments)
    assert second.log_evidence == pytest.approx(log_evidence, abs=evidence_tolerance(first, second))
    np.testing.assert_array_equal(loaded.functions(POINTS), first.functions(POINTS))


@pytest.mark.medium
def test_single_rows_are_weighed_in_and_seldom_move_the_particles(tmp_path):
    fits = [bnn.fit_smc(X[:10], Y[:10], noise=8.0, **SMC)]
    for row in range(10, 40):
        fits.append(fits[-1].update(X[[row]], Y[[row]], seed=0))
    log_evidence, *moments = exact(scaled_by=slice(10))
    assert_posterior(fits[-1], *moments)
    assert fits[-1].log_evidence == pytest.approx(log_evidence, abs=evidence_tolerance(*fits))
    assert 0 < sum(fit.info["num_stages"] > 0 for fit in fits[1:]) < 12

    row = max(range(10, 40), key=lambda row: fits[row - 10].info["num_rows_since_move"])
    fits[row - 10].save(tmp_path / "fit")
    resumed = bnn.load(tmp_path / "fit").update(X[[row]], Y[[row]], seed=0)
    assert resumed.log_evidence == pytest.approx(fits[row - 9].log_evidence, abs=1e-3)


@pytest.mark.medium
def test_arviz_estimates_the_exact_leave_one_out_score():
    arviz = pytest.importorskip("arviz")
    white = (X - X.mean(0)) / X.std(0)
    covariance = (PRIOR_SCALE * Y.std()) ** 2 * (1 + white @ white.T / 2) + 64 * np.eye(len(X))
    inverse = np.linalg.inv(covariance)
    scores = inverse @ (Y - Y.mean()) / np.diag(inverse), np.diag(inverse) ** -0.5
    fits = {n: bnn.fit_smc(X, Y, noise=n, **SMC).to_arviz(X, Y) for n in (8.0, 30.0)}
    found = arviz.loo(fits[8.0], pointwise=True)
    total = found.elpd if hasattr(found, "elpd") else found.elpd_loo
    assert total == pytest.approx(stats.norm.logpdf(scores[0], scale=scores[1]).sum(), abs=0.5)
    assert arviz.compare({str(noise): data for noise, data in fits.items()}).index[0] == "8.0"


@pytest.mark.slow
@pytest.mark.parametrize("exact_weights", [True, False])
def test_an_update_in_minibatches(exact_weights):
    options = LINEAR | {"batch_size": 10, "exact_weights": exact_weights}
    first = bnn.fit_smc(X[:15], Y[:15], noise=8.0, **options)
    assert_posterior(first.update(X[15:], Y[15:], seed=0), *exact(scaled_by=slice(15))[1:])


@pytest.mark.medium
def test_estimated_noise_against_quadrature():
    white = np.linspace(-4, 4, 200)
    levels = Y.std() * (1e-3 + np.exp(white - 1))
    log_terms = [exact(level)[0] for level in levels] + stats.norm.logpdf(white)
    posterior = special.softmax(log_terms)
    mean = posterior @ levels
    stddev = np.sqrt(posterior @ (levels - mean) ** 2)

    fit = bnn.fit_smc(X, Y, **SMC)
    assert np.mean(fit.noise) == pytest.approx(mean, abs=4 * stddev * np.sqrt(2 / PARTICLES))
    log_evidence = special.logsumexp(log_terms) + np.log(white[1] - white[0])
    assert fit.log_evidence == pytest.approx(log_evidence, abs=evidence_tolerance(fit))


@pytest.mark.medium
def test_logistic_regression_against_importance_sampling():
    x = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std()
    is_high = Y.mean() < Y
    # The difference of two logits has twice the variance of either.
    slope, bias = np.random.default_rng(1).normal(0, PRIOR_SCALE * 2**0.5, (2, 100_000, 1))
    likelihood = special.expit(np.where(is_high, 1, -1) * (slope * x + bias)).prod(1)
    chance = likelihood @ special.expit(0.3 * slope + bias)[:, 0] / likelihood.sum()

    fit = bnn.fit_smc(x, np.where(is_high, "up", "down"), **SMC)
    error = np.std(fit.functions([0.3])[:, 0, 1]) * np.sqrt(2 / PARTICLES)
    assert fit.predict([0.3]).prob(1.0).numpy() == pytest.approx([chance], abs=4 * error)
    assert fit.log_evidence == pytest.approx(np.log(likelihood.mean()), abs=evidence_tolerance(fit))


@pytest.mark.medium
def test_too_few_stages_are_reported():
    fit = bnn.fit_smc(X, Y, noise=8.0, max_stages=2, **SMC)
    assert (fit.info["num_stages"], fit.info["met_ess_target"]) == (2, False)


def test_hmc():
    fit = bnn.fit_hmc(
        X, Y, noise=8.0, num_chains=400, num_draws=2, num_warmup=60, num_leapfrog_steps=3, **LINEAR
    )
    assert_posterior(fit, *exact()[1:])


def test_mean_field_is_exact_when_the_inputs_are_nearly_uncorrelated():
    fit = bnn.fit_vi(X, Y, noise=8.0, num_members=400, num_steps=1500, **LINEAR)
    assert_posterior(fit, *exact()[1:])


def test_only_particles_far_below_the_rest_are_replaced():
    points = np.repeat(np.arange(5.0)[:, None], 100, 1)
    kept, count = _replace_stragglers(points, np.array([0, -900, 10, -30, 5]))
    assert (kept[:, 0].numpy().tolist(), count) == ([0, 2, 3, 4, 0], 1)


@pytest.mark.slow
def test_a_single_row_does_not_make_long_chains_diverge():
    low, high = bnn.fit_smc([[1.0, 2.0]], [5.0], seed=0).interval([[1.0, 2.0]])
    assert -20 < low < 5 < high < 30


@pytest.mark.slow
def test_a_small_given_noise_does_not_freeze_the_particles():
    x = np.linspace(-2, 2, 50)
    fit = bnn.fit_smc(x, np.sin(3 * x), noise=0.003, network=[24, 24], seed=0)
    assert bnn.evaluate(fit, x, np.sin(3 * x))["rmse"] < 0.05
