"""What masks, logs and several environments bring. Linux only.

    python -m benchmarks.practice [masks] [logs] [copies] [--seeds 6 7 8] [--agents dp-dqn]

masks   two rows of the suite with and without their mask, and the masked actions taken
logs    the greedy return on Inventory after `fit` alone, on 200 episodes of random allowed orders
copies  wall time for a step of CartPole, with one environment and with eight
"""

import argparse
import dataclasses
import os
import time

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import tensor_spec

from benchmarks.suite import agent_player, evaluation, tables
from benchmarks.suite.measure import measure
from benchmarks.suite.rows import ROWS
from tfp_dprl import environments, experiments, rl
from tfp_dprl.experiments import agent_table, collecting, config, playing
from tfp_dprl.experiments.training import Training

INVENTORY = "gym:benchmarks.suite.tasks:Inventory-v0"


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


def random_log(seed, orders):
    environment, rng, rows = (
        environments.load_py(INVENTORY, seed=seed),
        np.random.default_rng(seed),
        [],
    )
    for _ in range(200):
        step = environment.reset()
        while not step.is_last():
            before = step
            action = rng.choice(np.flatnonzero(step.observation["action_mask"][:orders]))
            step = environment.step(action)
            rows.append(
                rl.Transition(
                    before.observation, action, step.reward, step.discount, step.observation
                )
            )
    return tf.nest.map_structure(lambda *x: np.stack(x), *rows)


def logs(name, seed, options):
    task = environments.load_py(INVENTORY, seed=2**31 + seed)
    specs = tensor_spec.from_spec((task.time_step_spec(), task.action_spec()))
    for orders in (6, 4):
        settings = agent_table.resolve(name, None, {})
        agent = agent_table.build(name, settings, specs, seed=seed, summaries=False)
        log, start = random_log(seed, orders), time.process_time()
        agent.fit(log, progress=False)
        seconds, act, taken = time.process_time() - start, collecting.actor(agent.policy, 1), []

        def order(step, act=act, taken=taken):
            taken.append(act([step])[0])
            return taken[-1]

        mean, error = playing.mean_and_error(
            [playing.play(task, order, 28).total for _ in range(100)]
        )
        yield (
            f"orders up to {orders - 1}: the log's return {log.reward.sum() / 200:.0f}, "
            "the policy's "
            f"{mean:.0f} +- {error:.0f}, its largest order {max(taken)}; "
            f"{int(agent.policy.members.updates)} updates in {seconds:.0f} s"
        )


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
    parts = {part.__name__: part for part in (masks, logs, copies)}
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
