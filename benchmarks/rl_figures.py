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
    """A panel for each environment."""
    groups = results.group_by(runs, lambda run: run.config["environment"])
    figure = Figure(figsize=(8.5, 3.1 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False).ravel()
    for ax, (environment, group) in zip(panels, groups.items(), strict=True):
        draw = goal_rates if group[0].family in deep_sea.FAMILIES else returns
        draw(ax, group)
        ax.set_title(environment)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def returns(ax, runs):
    for agent, seeds in by_agent(runs):
        values = [run.episodes["return"] for run in seeds]
        plots.learning_curve(values, ax=ax, label=agent, color=COLORS[agent])


def goal_rates(ax, runs):
    """Failures all lie along zero, so the legend counts them."""
    for agent, seeds in by_agent(runs):
        goals = [np.diff(run.bsuite["denoised_return"], prepend=0) for run in seeds]
        solved = sum(run.summary["solved_episode"] is not None for run in seeds)
        label = f"{agent}: {solved} of {len(seeds)} solved"
        plots.learning_curve(goals, ax=ax, label=label, color=COLORS[agent], window=30)
    ax.set_ylabel("goal rate, last 30 episodes")
    if max(len(run.episodes) for run in runs) > 1000:
        ax.set(xscale="log", xlim=(50, None))
        ax.set_xticks([50, 100, 200, 500, 1000, 2500], ["50", "100", "200", "500", "1000", "2500"])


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
            plots.deep_sea_map(arrays["uncertainty_of_max"], ax=above, label="spread of max Q")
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
