"""Plays Stable-Baselines3, with its tuned settings, on the sets `peer`, `dense` and `partial`.

    .venv-peers/bin/python -m benchmarks.peers.tuned cartpole acrobot --seeds 30 31 32

Its training episodes have random actions in them, so its greedy policy is scored too, 40 times in a
run. A run stops once either meets the goal, except on `dense`, where the last score is what counts.
Each adds a line to the table, once.
"""

import argparse
import collections
import csv
import pathlib
import statistics
import time

import gymnasium
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from benchmarks.peers.sb3 import TUNED, tuned_agent
from benchmarks.suite.rows import ROWS, SETS

COLUMNS = ["row", "seed", "steps", "reached_by", "training_return", "greedy_return", "cpu_seconds"]
EVALUATIONS = 40

# RL Baselines3 Zoo's for CartPole without velocities, with 8 environments that are normalised.
RECURRENT_PPO = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
    "policy_kwargs": {
        "ortho_init": False,
        "activation_fn": torch.nn.ReLU,
        "lstm_hidden_size": 64,
        "net_arch": {"pi": [64], "vf": [64]},
    },
}


class UntilReached(BaseCallback):
    def __init__(self, goal, evaluation, period):
        super().__init__()
        self.goal, self.evaluation, self.period, self.due = goal, evaluation, period, period
        self.episodes = evaluation.num_envs
        self.recent = collections.deque(maxlen=self.episodes)
        self.reached_by, self.greedy_return, self.evaluation_seconds = "", None, 0.0

    def _on_step(self):
        self.recent.extend(i["episode"]["r"] for i in self.locals["infos"] if "episode" in i)
        if len(self.recent) == self.episodes and statistics.fmean(self.recent) >= self.goal:
            self.reached_by = "training"
        elif self.num_timesteps >= self.due:
            began, self.due = time.process_time(), self.due + self.period
            if isinstance(self.evaluation, VecNormalize):
                sync_envs_normalization(self.training_env, self.evaluation)
            self.greedy_return = evaluate_policy(self.model, self.evaluation, self.episodes)[0]
            self.evaluation_seconds += time.process_time() - began
            if self.greedy_return >= self.goal:
                self.reached_by = "greedy"
        return not self.reached_by


def copies(row, seed, count, offset=0):
    def make():
        return gymnasium.wrappers.FlattenObservation(row.make(seed, training=False))

    return make_vec_env(make, count, seed=offset + seed)


def prepared(row, seed):
    """The agent, the steps to train it for, and what watches it."""
    if row in SETS["dense"]:  # The zoo's settings for MuJoCo.
        agent = stable_baselines3.SAC(
            "MlpPolicy", copies(row, seed, 1), learning_starts=10_000, seed=seed
        )
        evaluation = copies(row, seed, row.episodes, 1000)
        return agent, row.budget, UntilReached(float("inf"), evaluation, row.budget)
    if row in SETS["partial"]:
        training, steps = VecNormalize(copies(row, seed, 8), gamma=0.98), max(row.budget, 100_000)
        agent = sb3_contrib.RecurrentPPO("MlpLstmPolicy", training, seed=seed, **RECURRENT_PPO)
        evaluation = VecNormalize(copies(row, seed, row.episodes, 1000), training=False)
        return agent, steps, UntilReached(row.goal, evaluation, steps // EVALUATIONS)
    steps = TUNED[row.task][1]
    evaluation = make_vec_env(row.task, 10 if row.name.startswith("box-") else 20, seed=1000 + seed)
    run = UntilReached(row.goal, evaluation, steps // EVALUATIONS)
    return tuned_agent(row.task, seed), steps, run


def play(name, seed):
    began = time.process_time()
    agent, steps, run = prepared(ROWS[name], seed)
    agent.learn(steps, callback=run)
    seconds = time.process_time() - began - run.evaluation_seconds
    figures = statistics.fmean(run.recent), run.greedy_return, seconds
    return [name, seed, run.num_timesteps, run.reached_by, *(round(float(x), 1) for x in figures)]


def main():
    names = [row.name for name in ("peer", "dense", "partial") for row in SETS[name]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=pathlib.Path, default="runs/tuned-peer.csv")
    options = parser.parse_args()
    torch.set_num_threads(1)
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
