"""Plays the runs behind docs/results.md, and writes each study's table and figure.

    python benchmarks/rl_figures.py STUDY ... [--runs runs/results] [--out docs/images]

Studies share their runs. Repeating a command skips the finished ones and resumes the rest.
"""

import argparse
import pathlib
import sys
import textwrap

import numpy as np
from matplotlib.figure import Figure
from pictures import save
from rl_runs import STUDIES

from tfp_dprl import experiments, plots
from tfp_dprl.experiments import deep_sea, folders, reporting, results

TABLES = pathlib.Path(__file__).parent / "results"


def by_agent(runs):
    """Each agent's label, colour and runs."""
    groups = results.group_by(runs, lambda run: run.agent)
    return [(agent, f"C{i}", groups[agent]) for i, agent in enumerate(sorted(groups))]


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
    for agent, color, seeds in by_agent(runs):
        values = [run.episodes["return"] for run in seeds]
        plots.learning_curve(values, ax=ax, label=textwrap.fill(agent, 32), color=color)


def goal_rates(ax, runs):
    """Failures all lie along zero, so the legend counts them."""
    for agent, color, seeds in by_agent(runs):
        goals = [np.diff(run.bsuite["denoised_return"], prepend=0) for run in seeds]
        solved = sum(run.summary["solved_episode"] is not None for run in seeds)
        label = f"{agent}: {solved} of {len(seeds)} solved"
        plots.learning_curve(goals, ax=ax, label=label, color=color, window=30)
    ax.set_ylabel("goal rate, last 30 episodes")
    if max(len(run.episodes) for run in runs) > 1000:
        ax.set(xscale="log", xlim=(50, None))
        ax.set_xticks([50, 100, 200, 500, 1000, 2500], ["50", "100", "200", "500", "1000", "2500"])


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
    parser.add_argument("--tables", type=pathlib.Path, default=TABLES)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for folder in (options.out, options.tables):
        folder.mkdir(parents=True, exist_ok=True)
    for study in options.studies:
        runs = play(study, options.runs, options.workers)
        table = reporting.run_table(runs).drop(columns=["status", "seconds"]).round(2)
        print(study, table.to_string(index=False), reporting.overview(runs), sep="\n\n")
        table.to_csv(options.tables / f"{study}.csv", index=False)
        if study in FIGURES:
            save(FIGURES[study](runs), options.out / f"{study}.png", dpi=100)


if __name__ == "__main__":
    main()
