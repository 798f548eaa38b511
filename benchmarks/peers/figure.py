"""Draws the README's picture from the committed tables: DP-DQN beside the tuned peers."""

import argparse
import pathlib

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.pictures import save

BENCHMARKS = pathlib.Path(__file__).parents[1]
TITLES = {
    "cartpole": "CartPole",
    "acrobot": "Acrobot",
    "mountain-car": "MountainCar",
    "lunar-lander": "LunarLander",
    "box-mountain-car": "Continuous MountainCar",
    "box-pendulum": "Pendulum",
}


def draw(ax, runs, met, offset, color, label):
    """A dot for each run that `met` its threshold, and an arrowhead where one ended short of it."""
    height = runs["row"].map(list(TITLES).index) + offset
    ax.scatter(runs["steps"][met], height[met], color=color, alpha=0.8, label=label)
    ax.scatter(runs["steps"][~met], height[~met], marker=">", facecolor="none", edgecolor=color)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label", default="dp-dqn", help="of our runs in results/suite.csv")
    label = parser.parse_args().label
    ours = pd.read_csv(BENCHMARKS / "results/suite.csv", dtype={"label": str})
    ours = ours[(ours["label"] == label) & ours["row"].isin(TITLES)]
    if ours.empty:
        parser.error(f"results/suite.csv has no run of the peer's rows under {label!r}")
    ours = ours.drop_duplicates(["row", "seed"], keep="last")
    met, ours["steps"] = ours["steps"].notna(), ours["steps"].fillna(ours["played"])
    peer = pd.read_csv(BENCHMARKS / "results/tuned-peer.csv")
    peer = peer[peer["row"].isin(TITLES)]

    figure = Figure(figsize=(8, 3.3), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="environment steps to learn the task")
    draw(ax, ours, met, -0.14, "C0", "DP-DQN, on its defaults")
    draw(ax, peer, peer["reached_by"].notna(), 0.14, "C1", "DQN or SAC, tuned for each task")
    ax.scatter([], [], marker=">", facecolor="none", edgecolor="gray", label="not learnt by then")
    for row in range(0, len(TITLES), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    ax.set_yticks(range(len(TITLES)), TITLES.values())
    ax.set_ylim(len(TITLES) - 0.5, -0.5)
    ax.set_xticks([1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5])
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    save(figure, BENCHMARKS.parent / "docs/images/tuned-peer.png", dpi=100)


if __name__ == "__main__":
    main()
