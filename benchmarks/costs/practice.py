"""What masks and several environments bring. Linux only.

    python -m benchmarks.costs.practice [masks] [copies] [--seeds 6 7 8] [--agents dp-dqn]

masks   two rows of the suite with and without their mask, and the masked actions taken
copies  wall time for a step of CartPole, with one environment and with eight
"""

import argparse
import dataclasses
import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite import agent_player, evaluation, tables
from benchmarks.suite.measure import measure
from benchmarks.suite.rows import ROWS
from tfp_dprl import experiments
from tfp_dprl.experiments import agent_table
from tfp_dprl.experiments.run_folders import config
from tfp_dprl.experiments.run_folders.training import Training


class Masked(gymnasium.Env):
    """Shows the mask of `info` beside the observation, and counts the actions that it forbade.

    It is no `Wrapper`, since Taxi's tables would then be scored without the mask.
    """

    forbidden = 0

    def __init__(self, inner):
        self.inner, self.action_space = inner, inner.action_space
        flags = spaces.MultiBinary(int(inner.action_space.n))
        self.observation_space = spaces.Dict(state=inner.observation_space, mask=flags)

    def reset(self, *, seed=None, options=None):
        return self._join(*self.inner.reset(seed=seed))

    def step(self, action):
        Masked.forbidden += not self.mask[action]
        return self._join(*self.inner.step(action))

    def _join(self, observation, *rest):
        self.mask = rest[-1]["action_mask"]
        return {"state": observation, "mask": self.mask}, *rest


def masks(name, seed, options):
    def make(environment, batch_size):
        split = (lambda x: (x["state"], x["mask"])) if isinstance(environment, Masked) else None
        settings = agent_table.resolve(name, None, {})
        agent = agent_player.build(
            name, settings, environment, seed, observation_and_action_constraint_splitter=split
        )
        return agent_player.AgentPlayer(agent, batch_size)

    limits = {"stop_at_goal": True, "cpu_cap": options.cpu_cap}
    for row in (ROWS["taxi"], ROWS["inventory"]):
        with evaluation.Evaluator(row, seed) as known:
            by_episodes = dataclasses.replace(row, random=known.random, best=known.best)
        Masked.forbidden = 0
        met = tables.show_steps(measure(by_episodes, seed, make, wrap=Masked, **limits))
        yield f"{row.name}, steps with its mask: {met}; {Masked.forbidden} masked actions"
        if name == "dp-dqn":
            met = tables.show_steps(measure(row, seed, make, **limits))
            yield f"{row.name}, steps without: {met}"


def copies(agent, seed, options):
    """Compiling, which is over within 1,000 steps, is left out."""
    paces = []
    for count in (1, 8):
        run = experiments.RunConfig(agent, "gym:CartPole-v1", seed=seed, num_envs=count)
        with Training(config.describe(run), summaries=False) as training:
            rows, marks = [], []
            for steps in (1000, 15_000):
                while (played := sum(r["steps"] for r in rows) + training.episode["steps"]) < steps:
                    rows += filter(None, [training.advance()])
                marks.append((time.perf_counter(), played))
        seconds, steps = np.diff(marks, axis=0)[0]
        paces.append(1000 * seconds / steps)
        recent = np.mean([row["return"] for row in rows[-10:]])
        ratio = paces[-1] / paces[0]
        yield f"{count}: {paces[-1]:.2f} ms a step, {ratio:.2f} of one's; return {recent:.0f}"


def main():
    parts = {part.__name__: part for part in (masks, copies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8])
    parser.add_argument("--agents", nargs="+", default=["dp-dqn"])
    parser.add_argument("--cpu-cap", type=float, default=np.inf, help="seconds, for a run of masks")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for part in options.parts:
        for agent in options.agents:
            for seed in options.seeds:
                for line in parts[part](agent, seed, options):
                    print(f"{part}, {agent}, seed {seed}, {line}", flush=True)


if __name__ == "__main__":
    main()
