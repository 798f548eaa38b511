"""Plays Stable-Baselines3, with its tuned settings, to the thresholds of the suite's rows.

    .venv-peers/bin/python benchmarks/peer_tuned.py cartpole acrobot --seeds 30 31 32

Its training episodes have random actions in them, so its greedy policy is scored too, 40 times in a
run. A run stops once either meets the threshold. Each adds a line to the table, once.
"""

import argparse
import csv
import pathlib

from peer_sb3 import TUNED, tuned_agent
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from suite_criteria import Progress
from suite_rows import ROWS

TASKS = {
    row.name: task for row in ROWS.values() for task in TUNED if row.environment == f"gym:{task}"
}
COLUMNS = ["row", "seed", "steps", "reached_by", "training_return", "greedy_return"]
EVALUATIONS = 40


class UntilReached(BaseCallback):
    def __init__(self, criterion, evaluation, period):
        super().__init__()
        self.criterion, self.evaluation, self.period = criterion, evaluation, period
        self.progress, self.reached_by, self.greedy_return = Progress(), "", None

    def _on_step(self):
        self.progress.steps = self.num_timesteps
        if episode := self.locals["infos"][0].get("episode"):
            self.progress.returns.append(episode["r"])
            if self.criterion.reached(self.progress):
                self.reached_by = "training"
        if not self.reached_by and self.num_timesteps % self.period == 0:
            episodes = self.criterion.window
            self.greedy_return = evaluate_policy(self.model, self.evaluation, episodes)[0]
            if self.greedy_return >= self.criterion.level:
                self.reached_by = "greedy"
        return not self.reached_by


def play(name, seed):
    task, criterion = TASKS[name], ROWS[name].criterion
    steps = TUNED[task][1]
    evaluation = make_vec_env(task, criterion.window, seed=1000 + seed)
    run = UntilReached(criterion, evaluation, steps // EVALUATIONS)
    tuned_agent(task, seed).learn(steps, callback=run)
    returns = (round(float(x), 1) for x in (criterion.value(run.progress), run.greedy_return))
    return [name, seed, run.progress.steps, run.reached_by, *returns]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=TASKS)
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
