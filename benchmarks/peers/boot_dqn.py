"""Runs bsuite's JAX BootDQN, with 10 members, on Deep Sea until it is solved.

It needs the peers' environment, and writes `episodes.csv` and `summary.json` as our runs do.
"""

import argparse
import collections
import json
import pathlib
import time

import numpy as np
from bsuite.baselines.jax import boot_dqn
from bsuite.environments import deep_sea


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("size", "seed", "episodes"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--out", type=pathlib.Path, required=True)
    options = parser.parse_args()

    np.random.seed(options.seed)  # The agent draws from NumPy's global generator.
    environment = deep_sea.DeepSea(options.size, seed=options.seed, mapping_seed=options.seed)
    specs = environment.observation_spec(), environment.action_spec()
    agent = boot_dqn.default_agent(*specs, seed=options.seed, num_ensemble=10)
    goals, solved = collections.deque(maxlen=50), None
    options.out.mkdir()
    with open(options.out / "episodes.csv", "w", buffering=1) as log:
        print("episode,steps,return,seconds", file=log)
        for episode in range(1, options.episodes + 1):
            start, step, total = time.perf_counter(), environment.reset(), 0.0
            while not step.last():
                action = agent.select_action(step)
                following = environment.step(action)
                agent.update(step, action, following)
                step, total = following, total + following.reward
            print(episode, options.size, total, time.perf_counter() - start, sep=",", file=log)
            goals.append(total > 0.5)
            if sum(goals) >= 40:
                solved = episode
                break
    (options.out / "summary.json").write_text(json.dumps({"solved_episode": solved}))


if __name__ == "__main__":
    main()
