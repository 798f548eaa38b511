"""Plays Stable-Baselines3, with its tuned settings, to the goals of the suite's `peer` set.

    .venv-peers/bin/python -m benchmarks.peer_tuned cartpole acrobot --seeds 30 31 32

Its training episodes have random actions in them, so its greedy policy is scored too, 40 times in a
run. A run stops once either meets the goal. Each adds a line to the table, once.
"""

import argparse
import collections
import csv
import pathlib
import statistics

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peer_sb3 import TUNED, tuned_agent
from benchmarks.suite.rows import SETS

ROWS = {row.name: row for row in SETS["peer"]}
COLUMNS = ["row", "seed", "steps", "reached_by", "training_return", "greedy_return"]
EVALUATIONS = 40


class UntilReached(BaseCallback):
    def __init__(self, goal, evaluation, period):
        super().__init__()
        self.goal, self.evaluation, self.period = goal, evaluation, period
        self.episodes = evaluation.num_envs
        self.recent = collections.deque(maxlen=self.episodes)
        self.reached_by, self.greedy_return = "", None

    def _on_step(self):
        if episode := self.locals["infos"][0].get("episode"):
            self.recent.append(episode["r"])
            if len(self.recent) == self.episodes and statistics.fmean(self.recent) >= self.goal:
                self.reached_by = "training"
        if not self.reached_by and self.num_timesteps % self.period == 0:
            self.greedy_return = evaluate_policy(self.model, self.evaluation, self.episodes)[0]
            if self.greedy_return >= self.goal:
                self.reached_by = "greedy"
        return not self.reached_by


def play(name, seed):
    row = ROWS[name]
    steps = TUNED[row.task][1]
    episodes = 10 if name.startswith("box-") else 20
    evaluation = make_vec_env(row.task, episodes, seed=1000 + seed)
    run = UntilReached(row.goal, evaluation, steps // EVALUATIONS)
    tuned_agent(row.task, seed).learn(steps, callback=run)
    returns = (round(float(x), 1) for x in (statistics.fmean(run.recent), run.greedy_return))
    return [name, seed, run.num_timesteps, run.reached_by, *returns]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=pathlib.Path, default="runs/tuned-peer.csv")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("a+", newline="", buffering=1) as file:
        file.seek(0)
        played = {tuple(line[:2]) for line in csv.reader(file)}
        writer = csv.writer(file, lineterminator="\n")
        if not played:
            writer.writerow(COLUMNS)
        for seed in options.seeds:
            for name in options.rows:
                if (name, str(seed)) not in played:
                    writer.writerow(line := play(name, seed))
                    print(*line)


if __name__ == "__main__":
    main()
