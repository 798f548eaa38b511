"""Scores agents on three evenly spaced ids of each bsuite experiment, and draws bsuite's radar.

    python benchmarks/bsuite_sample.py --share 0.1 --table runs/bsuite.csv --figure runs/bsuite.png

MNIST's experiments need a download, and are left out. The table gets a line for each agent and
experiment, and a line that is there is not played again. So with a full table this only draws.
"""

import argparse
import itertools
import pathlib
import sys

import numpy as np
import pandas as pd
from bsuite import sweep
from matplotlib.figure import Figure
from pictures import save

from tfp_dprl import experiments
from tfp_dprl.environments import names
from tfp_dprl.experiments import deep_sea, results, scores

EXPERIMENTS = sorted({name.split("/")[0] for name in sweep.SWEEP if not name.startswith("mnist")})
COLUMNS = ["agent", "experiment", "share", "score"]


def sampled_ids(experiment):
    """The middle of each third."""
    ids = names.bsuite_ids(experiment)
    return [ids[(2 * third + 1) * len(ids) // 6] for third in range(3)]


def play(agent, experiment, share, folder, workers):
    runs = experiments.grid(
        [agent],
        sampled_ids(experiment),
        episodes=round(share * sweep.EPISODES[f"{experiment}/0"]),
        until_solved=experiment in deep_sea.FAMILIES,
    )
    outcomes = experiments.sweep(runs, folder / f"share-{share}", workers=workers, progress=True)
    if failed := [f"{outcome.folder}: {outcome.error}" for outcome in outcomes if outcome.error]:
        sys.exit("\n".join(failed))
    return scores.score([results.find(outcome.folder)[0][0] for outcome in outcomes])


def by_tag(table):
    """`[tags, agents]`: the mean score of the experiments that have each of bsuite's tags."""
    wide = table.pivot(index="experiment", columns="agent", values="score").dropna()
    has_tag = {tag: [f"{name}/0" in ids for name in wide.index] for tag, ids in sweep.TAGS.items()}
    return pd.DataFrame({tag: wide[rows].mean() for tag, rows in sorted(has_tag.items())}).T


def radar(means, share):
    figure = Figure(figsize=(6.5, 4.8), layout="constrained")
    ax = figure.add_subplot(polar=True, theta_offset=np.pi / 2)
    angles = np.linspace(0, 2 * np.pi, len(means) + 1)
    for agent, values in means.items():
        closed = [*values, values.iloc[0]]
        ax.plot(angles, closed, label=agent)
        ax.fill(angles, closed, alpha=0.1)
    ax.set_ylim(0, 1)
    ax.set_xticks(angles[:-1], [tag.replace("_", "\n") for tag in means.index])
    ax.tick_params(axis="x", pad=18)
    ax.set_title(f"A sample of bsuite: 3 ids an experiment, {share:.0%} of the episodes")
    figure.legend(loc="outside lower center", ncols=means.shape[1], frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["dp-dqn", "boot-dqn", "dqn"])
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--share", type=float, default=1.0, help="of bsuite's episodes")
    parser.add_argument("--runs", type=pathlib.Path, default="runs/bsuite")
    parser.add_argument("--table", type=pathlib.Path, default="runs/bsuite.csv")
    parser.add_argument("--figure", type=pathlib.Path, default="runs/bsuite.png")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if not 0 < options.share <= 1:
        parser.error(f"--share must be above 0 and at most 1, got {options.share}")
    for path in (options.table, options.figure):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not options.table.exists():
        pd.DataFrame(columns=COLUMNS).to_csv(options.table, index=False)

    played = set(pd.read_csv(options.table)[COLUMNS[:-1]].itertuples(index=False, name=None))
    for experiment, agent in itertools.product(options.experiments, options.agents):
        if (key := (agent, experiment, options.share)) not in played:
            line = pd.DataFrame([(*key, round(play(*key, options.runs, options.workers), 3))])
            line.to_csv(options.table, mode="a", header=False, index=False)

    table = pd.read_csv(options.table)
    table = table[(table["share"] == options.share) & table["agent"].isin(options.agents)]
    means = by_tag(table)
    print(means.round(2), table.groupby("agent")["score"].agg(["mean", "count"]), sep="\n\n")
    save(radar(means, options.share), options.figure, dpi=100)


if __name__ == "__main__":
    main()
