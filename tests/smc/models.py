"""Models whose posterior is known without sampling. Each gives `(prior, likelihood, truth)`."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import integrate, special, stats

from tfp_dprl import distributions

tfd = tfp.distributions


def funnel(width=3.0):
    """Neal's, in ten dimensions, reached from a normal prior. The top variable is N(0, 9)."""
    prior = tfd.Sample(tfd.Normal(0.0, width), 10)

    def log_likelihood(x):
        rest = tfd.Normal(0.0, tf.exp(x[:, :1] / 2)).log_prob(x[:, 1:])
        return tfd.Normal(0.0, 3.0).log_prob(x[:, 0]) + tf.reduce_sum(rest, 1) - prior.log_prob(x)

    return prior, log_likelihood, {"log_evidence": 0.0, "x[0]": 0.0}


def tight_regression():
    """Five predictors with correlation 0.9, and a posterior far narrower than the prior."""
    rng = np.random.default_rng(0)
    x = 100 * (0.9**0.5 * rng.normal(size=(100, 1)) + 0.1**0.5 * rng.normal(size=(100, 5)))
    y = x.sum(1) + rng.normal(size=100)
    prior = tfd.JointDistributionNamed(
        {
            "variance": tfd.InverseGamma(np.float64(2), 2),
            "beta": lambda variance: tfd.Sample(tfd.Normal(np.float64(0), 10 * variance**0.5), 5),
        }
    )

    def log_likelihood(p):
        noise = tfd.Normal(p["beta"] @ x.T, p["variance"][:, None] ** 0.5)
        return tf.reduce_sum(noise.log_prob(y), 1)

    precision = x.T @ x + np.eye(5) / 100
    mean = np.linalg.solve(precision, x.T @ y)
    rate = 2 + (np.sum((y - x @ mean) ** 2) + mean @ mean / 100) / 2
    log_evidence = special.gammaln(52) - 52 * np.log(rate) + 2 * np.log(2) - 50 * np.log(2 * np.pi)
    log_evidence -= np.linalg.slogdet(100 * precision)[1] / 2
    truth = {"log_evidence": log_evidence, "beta[0]": mean[0], "variance": rate / 51}
    return prior, log_likelihood, truth


def sparse_dirichlet():
    before, counts = np.full(5, 0.005), np.array([30, 10, 5, 0, 0], np.float32)

    def log_beta(a):
        return special.gammaln(a).sum() - special.gammaln(a.sum())

    truth = {"log_evidence": log_beta(before + counts) - log_beta(before)}
    truth |= {"x[0]": 30.005 / 45.025, "x[4]": 0.005 / 45.025}
    prior = tfd.Dirichlet(before.astype(np.float32))
    return prior, lambda p: tf.reduce_sum(counts * tf.math.log(p), -1), truth


def sticks():
    prior = tfd.JointDistributionNamed(
        {
            "alpha": tfd.Gamma(2.0, 2.0),
            "w": lambda alpha: distributions.StickBreakingWeights(alpha, 30),
        }
    )

    def joint(a):
        return (
            stats.gamma(2, scale=0.5).pdf(a) * a**2 * special.beta(71, a + 30) * special.beta(31, a)
        )

    total, first = (integrate.quad(lambda a, k=k: 1e30 * a**k * joint(a), 0, 20)[0] for k in (0, 1))
    truth = {"log_evidence": np.log(total / 1e30), "alpha": first / total}
    return prior, lambda p: 70 * tf.math.log(p["w"][:, 0]) + 30 * tf.math.log(p["w"][:, 1]), truth


def normal_means():
    y = np.linspace(-2, 2, 8).astype(np.float32)
    truth = {"log_evidence": stats.norm(0, 1.01**0.5).logpdf(y).sum(), "x[0]": -2 / 1.01}
    prior = tfd.Sample(tfd.Normal(0.0, 1.0), 8)
    return prior, lambda x: tf.reduce_sum(tfd.Normal(x, 0.1).log_prob(y), 1), truth


def poisson_rates():
    y = np.array([0, 3, 40, 7], np.float32)
    truth = {"log_evidence": stats.nbinom(2, 0.2 / 1.2).logpmf(y).sum(), "x[2]": 42 / 1.2}
    prior = tfd.Sample(tfd.Gamma(2.0, 0.2), 4)
    return prior, lambda x: tf.reduce_sum(tfd.Poisson(x).log_prob(y), 1), truth


def mean_and_variance():
    y = np.random.default_rng(0).normal(2, 0.5, 30).astype(np.float32)
    prior = tfd.JointDistributionNamed(
        {
            "variance": tfd.InverseGamma(3.0, 3.0),
            "mean": lambda variance: tfd.Normal(0.0, 3 * variance**0.5),
        }
    )

    def log_likelihood(p):
        noise = tfd.Normal(p["mean"][:, None], p["variance"][:, None] ** 0.5)
        return tf.reduce_sum(noise.log_prob(y), 1)

    marginal = stats.multivariate_t(np.zeros(30), np.eye(30) + 9, df=6)
    return (
        prior,
        log_likelihood,
        {"log_evidence": marginal.logpdf(y), "mean": y.sum() / (30 + 1 / 9)},
    )


def two_modes():
    prior, centres = tfd.Sample(tfd.Normal(0.0, 4.0), 2), np.array([[-4, -4], [4, 4]], np.float32)
    modes = tfd.MixtureSameFamily(
        tfd.Categorical(probs=[0.3, 0.7]), tfd.Independent(tfd.Normal(centres, 0.2), 1)
    )
    truth = {"log_evidence": 2 * stats.norm(0, 16.04**0.5).logpdf(4), "x[0]": 1.6 * 16 / 16.04}
    return prior, modes.log_prob, truth
