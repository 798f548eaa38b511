"""Scores an agent on three evenly spaced ids of each bsuite experiment, and draws bsuite's radar.

    python -m benchmarks.bsuite_scores --set memory=true --table runs/bsuite.csv

The table gets a line for each experiment, and one that is there is not played again. So with a full
table this only draws.
"""

import argparse
import concurrent.futures
import multiprocessing
import pathlib

import numpy as np
import pandas as pd
from bsuite import sweep
from matplotlib.figure import Figure

from benchmarks.bsuite_scores import playing
from benchmarks.pictures import save
from tfp_dprl.environments import names

EXPERIMENTS = sorted({name.split("/")[0] for name in sweep.SWEEP})


def by_tag(scores: pd.Series) -> pd.Series:
    """The mean score of the experiments that have each of bsuite's tags."""
    has_tag = {
        tag: [f"{name}/0" in ids for name in scores.index] for tag, ids in sweep.TAGS.items()
    }
    return pd.Series({tag: scores[rows].mean() for tag, rows in sorted(has_tag.items())})


def radar(means: pd.Series, title: str) -> Figure:
    figure = Figure(figsize=(6, 4.6), layout="constrained")
    ax = figure.add_subplot(polar=True, theta_offset=np.pi / 2)
    angles, closed = np.linspace(0, 2 * np.pi, len(means) + 1), [*means, means.iloc[0]]
    ax.plot(angles, closed)
    ax.fill(angles, closed, alpha=0.15)
    ax.set(ylim=(0, 1), title=title)
    ax.set_xticks(angles[:-1], [tag.replace("_", "\n") for tag in means.index])
    ax.tick_params(axis="x", pad=18)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="dp-dqn")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--table", type=pathlib.Path, default="runs/bsuite.csv")
    parser.add_argument("--figure", type=pathlib.Path, default="runs/bsuite.png")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for path in (options.table, options.figure):
        path.parent.mkdir(parents=True, exist_ok=True)
    chosen = dict(map(names.parse_assignment, options.set))
    who = {"agent": " ".join([options.agent, *sorted(options.set)]), "seed": options.seed}

    def played() -> pd.Series:
        if not options.table.exists():
            return pd.Series(dtype=float)
        table = pd.read_csv(options.table, index_col="experiment")
        return table["score"][(table["agent"] == who["agent"]) & (table["seed"] == options.seed)]

    left = [name for name in options.experiments if name not in played()]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.workers, context) as pool:
        jobs = [pool.submit(playing.line, options.agent, chosen, x, options.seed) for x in left]
        for job in concurrent.futures.as_completed(jobs):
            line = pd.DataFrame([who | job.result()])
            line.to_csv(options.table, mode="a", header=not options.table.exists(), index=False)

    scores = played()
    print(by_tag(scores).round(2).to_string())
    print(f"Mean of {len(scores)} experiments: {scores.mean():.3f}")
    save(radar(by_tag(scores), f"{options.agent} on bsuite"), options.figure, dpi=100)


if __name__ == "__main__":
    main()
