"""Runs Stable-Baselines3 on one thread: DQN, or SAC on a continuous task.

The settings are the tuned ones of RL Baselines3 Zoo (Antonin Raffin and others, MIT licence):
`hyperparams/dqn.yml` and `sac.yml` in https://github.com/DLR-RM/rl-baselines3-zoo.

It needs the peers' environment, and writes `episodes.csv` and `summary.json` as our runs do.
"""

import argparse
import json
import pathlib
import time
from typing import Any, TextIO

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback

LUNAR_LANDER = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.99,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
CARTPOLE = LUNAR_LANDER | {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
MOUNTAIN_CAR = LUNAR_LANDER | {
    "learning_rate": 4e-3,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "gamma": 0.98,
    "target_update_interval": 600,
    "train_freq": 16,
    "gradient_steps": 8,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.07,
}
CONTINUOUS_CAR = {
    "learning_rate": 3e-4,
    "batch_size": 512,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "gamma": 0.9999,
    "tau": 0.01,
    "ent_coef": 0.1,
    "train_freq": 32,
    "gradient_steps": 32,
    "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}
# Each task's algorithm, the steps that it was tuned for, and its settings.
TUNED = {
    "CartPole-v1": (stable_baselines3.DQN, 50_000, CARTPOLE),
    "Acrobot-v1": (stable_baselines3.DQN, 100_000, LUNAR_LANDER),
    "MountainCar-v0": (stable_baselines3.DQN, 120_000, MOUNTAIN_CAR),
    "LunarLander-v3": (stable_baselines3.DQN, 100_000, LUNAR_LANDER),
    "MountainCarContinuous-v0": (stable_baselines3.SAC, 50_000, CONTINUOUS_CAR),
    "Pendulum-v1": (stable_baselines3.SAC, 20_000, {"learning_rate": 1e-3}),
}


class EpisodeLog(BaseCallback):
    """Writes a line for each episode, and stops after `steps`.

    Stopping here, and not through `learn`, keeps the tuned schedule of exploration.
    """

    def __init__(self, file: TextIO, steps: int) -> None:
        super().__init__()
        self._file, self._steps = file, steps
        self._episodes, self._start = 0, time.perf_counter()
        print("episode,steps,return,seconds", file=file)

    def _on_step(self) -> bool:
        episode: Any = self.locals["infos"][0].get("episode")
        if episode:
            self._episodes, now = self._episodes + 1, time.perf_counter()
            line = self._episodes, episode["l"], episode["r"], now - self._start
            print(*line, sep=",", file=self._file)
            self._start = now
        return self.num_timesteps < self._steps


def tuned_agent(task: str, seed: int) -> Any:
    torch.set_num_threads(1)
    kind, _, settings = TUNED[task]
    return kind("MlpPolicy", task, seed=seed, device="cpu", **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TUNED)
    for name in ("seed", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--out", type=pathlib.Path, required=True)
    options = parser.parse_args()
    _, tuned_steps, _ = TUNED[options.task]
    if not 1 <= options.steps <= tuned_steps:
        parser.error(f"--steps must be from 1 to {tuned_steps:,}, the length it was tuned for")

    torch.set_num_interop_threads(1)
    agent = tuned_agent(options.task, options.seed)
    options.out.mkdir()
    with open(options.out / "episodes.csv", "w", buffering=1) as log:
        agent.learn(tuned_steps, callback=EpisodeLog(log, options.steps))
    (options.out / "summary.json").write_text(json.dumps({"steps": agent.num_timesteps}))


if __name__ == "__main__":
    main()
