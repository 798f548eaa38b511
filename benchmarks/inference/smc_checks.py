"""Whether `info.ok` tells the truth, on models whose answers are known. Times are CPU seconds.

    python -m benchmarks.inference.smc_checks [--seeds 0 1 2]

A run is off if its log evidence errs by over 0.5, or a mean by over a quarter of a deviation.
A false alarm is a doubt about a run that is not off, and a miss is no doubt about one that is.
"""

import argparse
import collections
import time

import numpy as np
import tensorflow as tf
from scipy import special, stats
from tensorflow_probability import distributions as tfd

from tests.smc import models
from tfp_dprl import smc


def on_grid(prior, log_likelihood, *axes):
    """The truth by the midpoint rule. Each axis is its two ends and its number of cells."""
    ticks = [low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in axes]
    points = np.stack(np.meshgrid(*ticks), -1).reshape(-1, len(axes)).astype(np.float32)
    parts = np.array_split(points, len(points) // 20_000 + 1)
    logs = np.concatenate([prior.log_prob(x) + log_likelihood(tf.constant(x)) for x in parts])
    cell, logs = np.prod([(high - low) / n for low, high, n in axes]), logs.astype(float)
    means = {f"x[{i}]": mean for i, mean in enumerate(special.softmax(logs) @ points)}
    return prior, log_likelihood, {"log_evidence": special.logsumexp(logs) + np.log(cell)} | means


def normal(size, scale=1.0):
    return tfd.Sample(tfd.Normal(0.0, scale), size)


def box(low, high):
    return tfd.Independent(tfd.Uniform(np.float32(low), np.float32(high)), 1)


def errors(mean_fn, y, noise):
    return lambda x: tf.reduce_sum(tfd.Normal(mean_fn(x), noise).log_prob(np.float32(y)), 1)


def sinusoid():
    """An amplitude of either sign, a frequency and a phase: two main modes and many side lobes."""
    rng = np.random.default_rng(0)
    t = np.float32(rng.uniform(0, 10, 50))
    y = 1.5 * np.sin(2.5 * t + 1) + 0.5 * rng.normal(size=50)
    fit = errors(lambda x: x[:, :1] * tf.sin(x[:, 1:2] * t + x[:, 2:]), y, 0.5)
    axes = (-3, 3, 70), (2.3, 2.7, 50), (0, 2 * np.pi, 120)
    return on_grid(box([-3, 0, 0], [3, 10, 2 * np.pi]), fit, *axes)


def three_means():
    """Six modes, one for each order of the labels."""
    y = np.float32(np.repeat([-3, 0, 3], 20) + 0.7 * np.random.default_rng(0).normal(size=60))

    def log_likelihood(x):
        terms = tfd.Normal(x[:, :, None], 0.7).log_prob(y) - np.log(3)
        return tf.reduce_sum(tf.reduce_logsumexp(terms, 1), 1)

    return on_grid(normal(3, 5.0), log_likelihood, *[(-4, 4, 56)] * 3)


def unequal_modes():
    """One is a hundred times narrower than the other."""
    centres, scales = np.float32([[-3] * 3, [2] * 3]), np.float32([[0.01], [1]])
    modes = tfd.MixtureSameFamily(
        tfd.Categorical([0.0, 0.0]), tfd.Independent(tfd.Normal(centres, scales), 1)
    )
    logs = stats.norm(0, np.hypot(3, scales)).logpdf(centres).sum(1) - np.log(2)
    mean = special.softmax(logs) @ (centres * 9 / (9 + scales**2))[:, 0]
    return normal(3, 3.0), modes.log_prob, {"log_evidence": special.logsumexp(logs), "x[0]": mean}


def banana():
    fit = errors(lambda x: x[:, 1:] - x[:, :1] ** 2, [0], 0.05)
    return on_grid(normal(2, 2.0), fit, (-4, 4, 1500), (-1, 10, 600))


def ring():
    fit = errors(lambda x: tf.norm(x - 0.5, axis=1, keepdims=True), [2], 0.02)
    return on_grid(normal(2, 1.5), fit, *[(-2, 3, 600)] * 2)


def product():
    """Only the product of two numbers is seen."""
    return on_grid(
        normal(2), errors(lambda x: x[:, :1] * x[:, 1:], [1], 0.05), *[(-5, 5, 1200)] * 2
    )


def cauchy_place():
    def log_likelihood(x):
        return tf.reduce_sum(tfd.Cauchy(x, 0.1).log_prob([-4.0, 0.5, 0.6, 3.0, 3.2]), 1)

    return on_grid(normal(1, 10.0), log_likelihood, (-60, 60, 40_000))


def decay():
    t = np.float32(np.linspace(0, 3, 20))
    y = 2 * np.exp(-1.3 * t) + 0.1 * np.random.default_rng(0).normal(size=20)
    fit = errors(lambda x: x[:, :1] * tf.exp(-x[:, 1:] * t), y, 0.1)
    return on_grid(box([0, 0], [50, 20]), fit, (1, 3, 200), (0.5, 2.5, 200))


def separable_logistic():
    rows = np.float32(abs(np.random.default_rng(0).normal(size=(30, 2))))

    def log_likelihood(x):
        return -tf.reduce_sum(tf.nn.softplus(-x @ rows.T), 1)

    return on_grid(normal(2, 10.0), log_likelihood, *[(-20, 60, 400)] * 2)


def eight_schools():
    """Rubin's (1981) data, in the non-centred form."""
    y, noise = np.float32([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def marginal(x):
        return errors(lambda x: 5 * x[:, :1], y, tf.sqrt(noise**2 + tf.exp(2 * x[:, 1:] + 3)))(x)

    *_, truth = on_grid(normal(2), marginal, *[(-6, 6, 200)] * 2)
    fit = errors(lambda x: 5 * x[:, :1] + tf.exp(x[:, 1:2] + 1.5) * x[:, 2:], y, noise)
    return normal(10), fit, truth


def wide_regression():
    rng = np.random.default_rng(0)
    rows = np.float32(rng.normal(size=(100, 60)))
    y, covariance = rows @ rng.normal(size=60) + 3 * rng.normal(size=100), rows @ rows.T
    covariance += 9 * np.eye(100, dtype=np.float32)
    truth = {"log_evidence": stats.multivariate_normal(cov=covariance).logpdf(y)}
    truth["x[0]"] = rows[:, 0] @ np.linalg.solve(covariance, y)
    return normal(60), errors(lambda x: x @ rows.T, y, 3.0), truth


def conflict():
    """The data lie twelve of the prior's deviations out."""
    truth = {"log_evidence": 2 * stats.norm(0, 1.04**0.5).logpdf(12), "x[0]": 12 / 1.04}
    return normal(2), errors(lambda x: x, [12, 12], 0.2), truth


MODELS = [
    *(models.normal_means, models.poisson_rates, models.mean_and_variance, models.two_modes),
    *(models.tight_regression, models.sparse_dirichlet, models.sticks, models.funnel),
    *(sinusoid, three_means, unequal_modes, banana, ring, product, cauchy_place, decay),
    *(separable_logistic, eight_schools, wide_regression, conflict),
]


def verdicts(model, seeds, **options):
    prior, log_likelihood, truth = model()
    exact = truth.pop("log_evidence")
    run = tf.function(
        lambda seed: smc.sample(prior, log_likelihood, seed=seed, **options), autograph=False
    )
    start = time.process_time()
    run = run.get_concrete_function(tf.constant([0, 0]))
    for seed in seeds:
        state, info = run(tf.constant([0, seed]))
        seconds, table = time.process_time() - start, smc.summary(state, info)
        error = float(state.log_evidence) - exact
        worst = max(abs(table["mean"][name] - x) / table["sd"][name] for name, x in truth.items())
        is_off = not (abs(error) <= 0.5 and worst <= 0.25)
        verdict = [["false alarm", "right"], ["caught", "miss"]][is_off][bool(info.ok)]
        doubts = [name for name, found in info.doubts._asdict().items() if found]
        print(
            f"{model.__name__:18} {verdict:11} evidence {error:+.2f} mean {worst:.2f}",
            f"{int(info.num_stages)} stages {np.sum(info.num_moves)} moves {seconds:.1f} s",
            *doubts,
            flush=True,
        )
        yield verdict
        start = time.process_time()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--models", nargs="+", choices=[model.__name__ for model in MODELS])
    parser.add_argument("--starved", action="store_true", help="100 particles, one random step")
    options = parser.parse_args()
    starved = {"num_particles": 100, "make_kernel_fn": smc.random_walk(), "num_moves": 1}
    settings = starved | {"jit_compile": False} if options.starved else {}
    chosen = [model for model in MODELS if model.__name__ in (options.models or [model.__name__])]
    found = (each for model in chosen for each in verdicts(model, options.seeds, **settings))
    print(dict(collections.Counter(found)))


if __name__ == "__main__":
    main()
