"""Draws the supervised figures of both papers, and prints the numbers that go with them.

    python -m benchmarks.inference.networks [FIGURE ...] [--out docs/images]

methods    the DP paper's Figure 1: every method on five points
measures   its Figures 3 to 6: prior draws, the galaxy posterior and stick weights
spread     DP-BNN's spread against the concentration and the distance from the data
cost       DP-BNN's time beside dropout's, on those five points (numbers only)
gap        the SMC paper's Figure 1: SMC and a randomized-prior ensemble beside long-run HMC
linear     SMC against the closed form of Bayesian linear regression (numbers only)
updates    200 updates of one row each, beside a refit (numbers only)
repeat     the time of a first `fit_dp` to 1,000 rows, and of a second (numbers only)
"""

import argparse
import functools
import pathlib
import time

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from scipy import stats
from tensorflow_probability import distributions as tfd

from benchmarks.pictures import save
from tfp_dprl import bnn, distributions, networks, plots

QUIET = {"seed": 0, "progress": False}


def panels(rows, columns, **options):
    figure = Figure(figsize=(2.9 * columns, 2.5 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options).ravel()


def tanh_network(*hidden_sizes):
    return networks.Mlp(1, hidden_sizes, 1, activation=tf.nn.tanh)


def show(ax, title, fit, grid, x, y, **options):
    plots.predictive_bands(fit, grid, with_noise=False, ax=ax, **options)
    ax.plot(x, y, "k.", zorder=4)
    ax.set_title(title, fontsize=10)


def five_points():
    x = np.array([0.1, 0.2, 0.45, 0.8, 0.9])
    return x, np.sin(3 * x) + 0.1 * np.random.default_rng(0).normal(size=5)


def cost():
    """The same network and number of steps. Each is the median of three fits, taken in turn."""
    options = {"network": tanh_network(24, 24), "noise": 0.1, "num_steps": 2000, **QUIET}
    dp = functools.partial(bnn.fit_dp, num_members=10)
    methods = {
        "MC dropout": bnn.fit_dropout,
        "DP-BNN, concentration 2, 100 atoms": functools.partial(
            dp, concentration=2, truncation=100
        ),
        "DP-BNN, concentration 20, 300 atoms": functools.partial(
            dp, concentration=20, truncation=300
        ),
    }
    seconds = {name: [] for name in methods}
    for name in 3 * list(methods):
        start = time.process_time()
        methods[name](*five_points(), **options)
        seconds[name].append(time.process_time() - start)
    for name, times in seconds.items():
        ratio = np.median(times) / np.median(seconds["MC dropout"])
        print(f"| {name} | {np.median(times):.1f} | {ratio:.1f} |")


def methods():
    """The paper's noise of 1 would hide its sine, so this uses 0.1, and two hidden layers."""
    (x, y), grid = five_points(), np.linspace(-0.5, 1.5, 200)
    base = tfd.JointDistributionSequential([tfd.Uniform(-0.5, 1.5), tfd.Uniform(0.0, 1.0)])
    common = {"noise": 0.1, **QUIET}
    relu, tanh = {"network": [24, 24], **common}, {"network": tanh_network(24, 24), **common}
    dp = {"base_distribution": base, "truncation": 100, "num_steps": 2000}
    fits = {
        "DP-BNN, ReLU": bnn.fit_dp(x, y, **dp, **relu),
        "DP-BNN, tanh": bnn.fit_dp(x, y, **dp, **tanh),
        "DP-BNN, tanh, concentration 0.2": bnn.fit_dp(x, y, concentration=0.2, **dp, **tanh),
        "Deep ensemble": bnn.fit_ensemble(x, y, num_steps=1000, **tanh),
        "Gaussian process": bnn.fit_gp(x, y, **common),
        "HMC": bnn.fit_hmc(x, y, **tanh),
        "MC dropout": bnn.fit_dropout(x, y, **tanh),
        "Mean-field VI": bnn.fit_vi(x, y, **tanh),
    }
    figure, axes = panels(2, 4, sharex=True, sharey=True)
    for ax, (title, fit) in zip(axes, fits.items(), strict=True):
        show(ax, title, fit, grid, x, y, num_functions=10)
    axes[0].set_ylim(-0.75, 1.75)
    return figure


def measures():
    figure, axes = panels(2, 4)
    normal = tfd.Normal(0.0, 1.0)
    for ax, concentration in zip(axes[:2], (5.0, 50.0), strict=True):
        draws = distributions.DirichletProcess(concentration, normal).sample(200, seed=(0, 0))
        grid = np.linspace(-3, 3, 400)
        plots.cdf_bands(draws, grid, ax=ax)
        ax.plot(grid, stats.norm.cdf(grid), "k--", linewidth=1, zorder=4)
        ax.set_title(f"Fig. 3: concentration {concentration:.0f}", fontsize=10)

    velocities = distributions.galaxy_velocities() / 1000
    prior = distributions.DirichletProcess(2.0, tfd.Normal(10.0, 1.0))
    processes = {"prior": prior, "posterior": prior.posterior(velocities)}
    for ax, (name, process) in zip(axes[2:4], processes.items(), strict=True):
        grid = np.linspace(5, 36, 500)
        plots.cdf_bands(process.sample(200, seed=(0, 0)), grid, ax=ax)
        ax.plot(grid, np.mean(velocities[:, None] <= grid, 0), "k", linewidth=1, zorder=4)
        ax.set_title(f"Fig. 4: {name} and galaxies", fontsize=10)
        ax.set_xlabel("velocity (1,000 km/s)")

    for number, concentration, pair in ((5, 2.0, axes[4:6]), (6, 20.0, axes[6:])):
        draw = distributions.DirichletProcess(concentration, normal, 1000).sample(seed=(0, 0))
        plots.stick_weights(draw, ax=pair[0]).set_xscale("log")
        plots.stick_weights(draw, by_atom=True, ax=pair[1])
        for ax in pair:
            ax.set_title(f"Fig. {number}: concentration {concentration:.0f}", fontsize=10)
    return figure


def spread():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 60)
    y = np.sin(3 * x) + 0.1 * rng.normal(size=60)
    places = [np.linspace(-1, 1, 21), [-1.5, 1.5], [-2.5, 2.5]]
    print("| Concentration | On the data | 0.5 beyond | 1.5 beyond |\n|---|---|---|---|")
    for concentration in (2, 0.2, 0.02, 0.002, 0):
        fit = bnn.fit_dp(x, y, concentration=concentration, **QUIET)
        spreads = [np.sqrt(np.mean(fit.uncertainty(place).epistemic)) for place in places]
        print(f"| {concentration} |", " | ".join(f"{value:.3f}" for value in spreads), "|")


def gap():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-2, -0.7, 30), rng.uniform(0.7, 2, 30)])
    y = np.sin(2 * x) + 0.15 * rng.normal(size=60)
    grid = np.linspace(-3, 3, 121)
    model = {"network": tanh_network(16, 16), "noise": 0.15, "prior_scale": 1.5, "progress": False}
    long_run = {"num_chains": 32, "num_warmup": 300, "num_draws": 50, "thinning": 10}
    methods = {
        "HMC": (bnn.fit_hmc, long_run | {"num_leapfrog_steps": 100}, [0, 1]),
        "Minibatch SMC": (bnn.fit_smc, {"num_particles": 128, "batch_size": 16}, [0, 1, 2]),
        "Randomized priors": (
            bnn.fit_ensemble,
            {"num_members": 128, "batch_size": 16, "early_stopping": False},
            [0, 1, 2],
        ),
    }
    figure, axes = panels(1, 3, sharey=True)
    quantiles = {}
    for ax, (name, (fit_fn, options, seeds)) in zip(axes, methods.items(), strict=True):
        start = time.process_time()
        fits = [fit_fn(x, y, seed=seed, **model, **options) for seed in seeds]
        print(name, f"{(time.process_time() - start) / len(seeds):.0f} CPU s a fit", fits[0].info)
        show(ax, name, fits[0], grid, x, y)
        quantiles[name] = np.array(
            [np.quantile(fit.functions(grid)[..., 0], [0.05, 0.25, 0.75, 0.95], 0) for fit in fits]
        )

    reference, quantiles["HMC"] = quantiles["HMC"][0], quantiles["HMC"][1:]
    print("| Mean distance from HMC's quantiles | Everywhere | In the gap |\n|---|---|---|")
    for name, values in quantiles.items():
        distances = abs(values - reference)
        cells = [distances.mean((1, 2)), distances[..., abs(grid) < 0.7].mean((1, 2))]
        print(f"| {name} |", " | ".join(", ".join(f"{d:.3f}" for d in c) for c in cells), "|")
    return figure


def closed_form(x, y, scaled_by=slice(None)):
    """The function's mean and deviation and the log evidence, for `fit_smc`'s linear model."""
    first_x, first_y, rows = x[scaled_by], y[scaled_by], len(y)
    white, y = (x - first_x.mean(0)) / first_x.std(0), y - first_y.mean()
    features = 1.5 * first_y.std() * np.c_[white / np.sqrt(3), np.ones(rows)]
    covariance = features @ np.linalg.solve(np.eye(4) + features.T @ features, features.T)
    evidence = stats.multivariate_normal(cov=features @ features.T + np.eye(rows)).logpdf(y)
    return first_y.mean() + covariance @ y, np.sqrt(np.diag(covariance)), evidence


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def updates():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(1400, 3)), rng.normal(size=1400)
    cases = {
        "linear": (x @ [1, -2, 0.5] + noise, {"network": [], "noise": 1, "batch_size": None}),
        "network": (np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * noise, {}),
    }
    for name, (y, options) in cases.items():
        fit, total = bnn.fit_smc(x[:200], y[:200], **QUIET, **options), 0
        for row in range(200, 400):
            fit, seconds = timed(fit.update, x[[row]], y[[row]], **QUIET)
            total += seconds
        refit, seconds = timed(bnn.fit_smc, x[:400], y[:400], **QUIET, **options)
        losses = [bnn.evaluate(each, x[400:], y[400:])["nll"] for each in (fit, refit)]
        print(f"{name}: {total:.1f} s against {seconds:.1f}; held-out NLL", *np.round(losses, 3))
        if options:
            mean, stddev, exact = closed_form(x[:400], y[:400], slice(200))
            scores = (fit.functions(x[:400]).numpy()[..., 0] - mean) / stddev
            error, ratio = np.sqrt(np.mean(scores.mean(0) ** 2)), scores.std(0).mean()
            print(f"{error:.2f} sd, {ratio:.2f} times; {fit.log_evidence:.2f} for {exact:.2f}")


def repeat():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * rng.normal(size=1000)
    print(*(f"{timed(bnn.fit_dp, x[i:], y[i:], **QUIET)[1]:.1f} s" for i in range(2)))


def linear():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=200)
    mean, stddev, exact = closed_form(x, y)
    print(f"The exact log evidence is {exact:.2f}.")
    print("| Batch | Seed | Error of the mean, in sd | Ratio of sd | Log evidence |")
    for batch_size, seed in [(None, 0), (None, 1), (None, 2), (128, 0), (16, 0)]:
        options = {"batch_size": batch_size, "seed": seed, "progress": False}
        fit = bnn.fit_smc(x, y, network=[], noise=1, **options)
        scores = (fit.functions(x).numpy()[..., 0] - mean) / stddev
        error, ratio = np.sqrt(np.mean(scores.mean(0) ** 2)), scores.std(0).mean()
        print(f"| {batch_size} | {seed} | {error:.2f} | {ratio:.2f} | {fit.log_evidence} |")


def main():
    every = (methods, measures, spread, cost, gap, linear, updates, repeat)
    figures = {function.__name__: function for function in every}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help="by default, all")
    parser.add_argument("--out", type=pathlib.Path, default=pathlib.Path("docs/images"))
    args = parser.parse_args()
    if unknown := set(args.figures) - set(figures):
        parser.error(f"there is no figure {unknown.pop()!r}; choose from {', '.join(figures)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.figures or figures:
        if figure := figures[name]():
            save(figure, args.out / f"bnn_{name}.png", dpi=80)


if __name__ == "__main__":
    main()
