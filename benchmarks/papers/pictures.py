"""The figures of docs/results.md, each drawn from a committed table of points alone."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tfp_dprl import plots
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.run_folders import folders


def curve_points(run):
    """A line for each episode, with its return or, on Deep Sea, whether it reached the goal."""
    names = {"environment": run.config["environment"], "agent": run.agent}
    names["seed"] = run.config["seed"]
    if run.family not in deep_sea.FAMILIES:
        return pd.DataFrame(names | {"return": run.episodes["return"]})
    goals = np.diff(run.bsuite["denoised_return"], prepend=0)
    solved = float(run.summary["solved_episode"] is not None)
    return pd.DataFrame(names | {"goal": goals, "solved": solved})


def map_points(run):
    """A line for each cell of the sea."""
    with np.load(run.folder / folders.MAPS) as arrays:
        spread, visits = arrays["uncertainty_of_max"], arrays["visits"]
    row, column = np.indices(visits.shape).reshape(2, -1)
    cells = {"row": row, "column": column, "spread": spread.ravel(), "visits": visits.ravel()}
    return pd.DataFrame({"episodes": len(run.episodes)} | cells)


def curves(points):
    """A panel for each environment."""
    groups = points.groupby("environment", sort=False)
    figure = Figure(figsize=(8.5, 3.1 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False).ravel()
    for ax, (environment, group) in zip(panels, groups, strict=True):
        draw = goal_rates if "goal" in group.dropna(axis=1) else returns
        draw(ax, group)
        ax.set_title(environment)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def by_agent(points):
    """Each agent's label, colour and runs."""
    for i, (agent, group) in enumerate(points.groupby("agent")):
        yield agent, f"C{i}", [run for _, run in group.groupby("seed")]


def returns(ax, points):
    for agent, color, runs in by_agent(points):
        values = [run["return"] for run in runs]
        plots.learning_curve(values, ax=ax, label=textwrap.fill(agent, 32), color=color)


def goal_rates(ax, points):
    """Failures all lie along zero, so the legend counts them."""
    for agent, color, runs in by_agent(points):
        label = f"{agent}: {sum(run['solved'].all() for run in runs)} of {len(runs)} solved"
        goals = [run["goal"] for run in runs]
        plots.learning_curve(goals, ax=ax, label=label, color=color, window=30)
    ax.set_ylabel("goal rate, last 30 episodes")
    if points.groupby(["agent", "seed"]).size().max() > 1000:
        ticks = [50, 100, 200, 500, 1000, 2000, 5000]
        ax.set(xscale="log", xticks=ticks, xticklabels=list(map(str, ticks)), xlim=(50, None))


def maps(points):
    times = points.groupby("episodes")
    figure = Figure(figsize=(3.1 * len(times), 5.2), layout="constrained")
    panels = figure.subplots(2, len(times)).T
    for (episodes, cells), (above, below) in zip(times, panels, strict=True):
        grids = cells.pivot(index="row", columns="column")
        plots.deep_sea_map(grids["spread"].to_numpy(), ax=above, label="spread of max Q")
        plots.deep_sea_map(grids["visits"].to_numpy(), ax=below, label="visits", log=True)
        above.images[-1].set_clim(vmin=0)
        above.set_title(f"after {episodes} episodes")
    return figure


class Picture(NamedTuple):
    """How to get points from one run, and how to draw those of all."""

    points: Callable
    draw: Callable


CURVES, MAPS = Picture(curve_points, curves), Picture(map_points, maps)
FIGURES = {
    "dp-figure-2": CURVES,
    "smc-figures-3-and-4": CURVES,
    "smc-figure-5": MAPS,
}
