"""Plays the runs behind docs/results.md, prints their outcomes and draws the figures.

    python benchmarks/rl_figures.py STUDY ... [--runs runs/results] [--out docs/images]

Studies share their runs. Repeating a command skips the finished ones and resumes the rest.
"""

import argparse
import pathlib
import sys

import numpy as np
from matplotlib.figure import Figure
from pictures import save
from rl_runs import STUDIES

from tfp_dprl import experiments, plots
from tfp_dprl.experiments import deep_sea, figures, folders, reporting, results, scores

COLORS = {
    "dp-dqn": "C0",
    "smc-dqn": "C1",
    "boot-dqn": "C2",
    "boot-dqn-no-prior": "C3",
    "dqn": "C7",
    "bb-dqn": "C5",
    "dp-dqn-optimism": "C9",
    "dp-dqn loss=literal": "C4",
    "dp-dqn paper": "C6",
    "smc-dqn paper": "C8",
    "smc-dqn-mcmc-only": "C4",
    "smc-dqn-naive-target": "C5",
}
# Read off a figure in HyperAgent's workshop paper, whose criterion is an evaluation return of 0.99.
HYPER_AGENT = {20: 330, 30: 510, 50: 1130, 100: 2890}


def by_agent(runs):
    groups = results.group_by(runs, lambda run: run.agent)
    return [(agent, groups[agent]) for agent in COLORS if agent in groups]


def curves(runs):
    """A panel for each environment. Deep Sea shows regret, since solved runs stop."""
    groups = results.group_by(runs, lambda run: run.config["environment"])
    columns = min(len(groups), 2)
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(4.5 * columns + 2.5, 3.6 * rows), layout="constrained")
    panels, lines = figure.subplots(rows, columns, squeeze=False).ravel(), {}
    for ax, (environment, group) in zip(panels, groups.items(), strict=True):
        is_sea = "deep_sea" in environment
        for agent, seeds in by_agent(group):
            values = [missed_goals(run) if is_sea else run.episodes["return"] for run in seeds]
            window = 1 if is_sea else None
            plots.learning_curve(values, ax=ax, label=agent, color=COLORS[agent], window=window)
        if is_sea:
            ax.set(ylabel="regret: goals missed", xscale="log", yscale="log", xlim=(10, None))
            ax.set_ylim(bottom=3)
        ax.set_title(environment)
        lines |= dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure


def missed_goals(run):
    best = deep_sea.best_goal_rate(run.arguments)
    return best * run.bsuite["episode"] - run.bsuite["denoised_return"]


def scaling(runs):
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    ax = figure.subplots()
    figures.draw_scaling(ax, runs, COLORS)
    sizes = [size for size in HYPER_AGENT if size <= max(run.arguments["size"] for run in runs)]
    published = [HYPER_AGENT[size] for size in sizes]
    ax.plot(sizes, published, "s--", color="0.4", label="HyperAgent, published (other criterion)")
    ax.set(title="Deep Sea", ylim=(0, None))
    ax.legend(frameon=False)
    return figure


def maps(runs):
    figure = Figure(figsize=(3.1 * len(runs), 5.2), layout="constrained")
    for run, (above, below) in zip(runs, figure.subplots(2, len(runs)).T, strict=True):
        with np.load(run.folder / folders.MAPS) as arrays:
            plots.deep_sea_map(arrays["uncertainty"], ax=above, label="spread of Q")
            plots.deep_sea_map(arrays["visits"], ax=below, label="visits", log=True)
        above.images[-1].set_clim(vmin=0)
        above.set_title(f"after {len(run.episodes)} episodes")
    return figure


FIGURES = {
    "scaling": scaling,
    "dp-figure-2": curves,
    "smc-figure-3": curves,
    "smc-figure-4": curves,
    "smc-figure-5": maps,
}


def play(study, folder, workers):
    sweeps = {folder: STUDIES[study]}
    if FIGURES.get(study) is maps:  # One run at several lengths needs a folder for each.
        sweeps = {folder / f"{study}-{config.episodes}": [config] for config in STUDIES[study]}
    outcomes = [
        outcome
        for out, part in sweeps.items()
        for outcome in experiments.sweep(part, out, workers=workers, progress=True)
    ]
    if failed := [f"{outcome.folder}: {outcome.error}" for outcome in outcomes if outcome.error]:
        sys.exit("\n".join(failed))
    return [results.find(outcome.folder)[0][0] for outcome in outcomes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--runs", type=pathlib.Path, default="runs/results")
    parser.add_argument("--out", type=pathlib.Path, default="docs/images")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for study in options.studies:
        runs = play(study, options.runs, options.workers)
        table = reporting.run_table(runs).drop(columns=["status", "seconds"]).round(2)
        print(study, table.to_string(index=False), reporting.overview(runs), sep="\n\n")
        if study.startswith("bsuite"):
            print(f"score {scores.score(runs):.3f}")
        if study in FIGURES:
            save(FIGURES[study](runs), options.out / f"{study}.png", dpi=100)


if __name__ == "__main__":
    main()
