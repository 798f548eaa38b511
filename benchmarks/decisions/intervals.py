"""How often the central 90% interval of `q_values` covers the truth, as an agent learns.

    python -m benchmarks.decisions.intervals [--seeds 101 102 103]

The truth is the exact value of each allowed action, followed by the agent's greedy policy, at the
states of 200 of its own steps. An agent's spec on a table has two more states, which never occur.
"""

import argparse
import dataclasses
import itertools

import gymnasium
import numpy as np
import pandas as pd

from benchmarks.decisions import agents, cases, known
from benchmarks.suite.mdp import GAMMA
from benchmarks.suite.tasks.tabular import Prices

RESULTS = cases.RESULTS / "intervals.csv"
DRAWS, UNSEEN = 2000, 2


def prices_posterior(rows, policy, rng):
    """Draws of Q, `[draws, states, actions]`, under a uniform prior on each chance of a sale."""
    outcomes = np.ones([2, Prices.KINDS, 3])
    np.add.at(outcomes, (np.int32(rows.reward == 0), rows.observation, rows.action), 1)
    return Prices.PRICES * rng.beta(*outcomes, size=[DRAWS, Prices.KINDS, 3])


def river_posterior(rows, policy, rng):
    """The prior is uniform on a reward from 0 to 1, and on the next state.

    That is worth one transition, and a reward has no noise.
    """
    size = len(policy)
    counts, rewards = np.full([size, 2, size], 1 / size), rng.random([DRAWS, size, 2])
    np.add.at(counts, (rows.observation, rows.action, rows.next_observation), 1)
    rewards[:, rows.observation, rows.action] = rows.reward
    moves = rng.gamma(counts, size=[DRAWS, *counts.shape])
    moves /= moves.sum(-1, keepdims=True)
    taken = slice(None), range(size), policy.argmax(1)
    states = np.linalg.solve(np.eye(size) - GAMMA * moves[taken], rewards[taken][..., None])
    return rewards + GAMMA * (moves @ states[:, None])[..., 0]


TASKS = {
    "Prices": (known.prices, prices_posterior, (100, 500, 2000)),
    "River": (known.river, river_posterior, (400, 2000, 5000)),
    "Inventory": (known.shop, None, (300, 1000, 3000)),
    "Reach": (known.reach, None, (200, 1000, 3000)),
}


def with_unseen_states(task):
    def make():
        environment = task.make()
        environment.observation_space = gymnasium.spaces.Discrete(len(task.start) + UNSEEN)
        return environment

    return dataclasses.replace(task, make=make)


def judge(agent, task, posterior, rng):
    rows, policy = agents.stored(agent), agents.greedy_policy(agent, task)
    states = rng.choice(task.locate(rows.observation), 200)
    draws, truth = agent.q_values(task.show(states)).numpy(), task.q_values(policy)[states]
    draws, truth = draws[:, task.allowed[states]], truth[task.allowed[states]]
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    found = {"covered": np.mean((low <= truth) & (truth <= high)), "width": np.median(high - low)}
    if posterior:
        exact = posterior(rows, policy, rng)[:, states].reshape(DRAWS, -1)
        ends = np.quantile(exact, [0.05, 0.95], axis=0)
        unseen = agent.q_values(len(policy) + np.arange(UNSEEN)).numpy().std(0)
        found["width_ratio"] = np.median((high - low) / (ends[1] - ends[0]))
        found["unseen_ratio"] = np.median(unseen) / np.median(draws.std(0))
    return found


def measure(name, task_name, seed):
    """Yields a row for each amount of data."""
    make, posterior, sizes = TASKS[task_name]
    task = with_unseen_states(make()) if posterior else make()
    agent = agents.build(name, task, seed)
    episodes = agents.episodes(agent, task.make(), seed)
    for size in sizes:
        next(itertools.dropwhile(lambda _, size=size: agent.store.size < size, episodes))
        labels = {"agent": name, "task": task_name, "seed": seed, "rows": size}
        yield labels | judge(agent, task, posterior, np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    done = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    for seed, task, name in itertools.product(
        parser.parse_args().seeds, TASKS, ["dp-dqn", "smc-dqn"]
    ):
        if not any((row["agent"], row["task"], row["seed"]) == (name, task, seed) for row in done):
            done += measure(name, task, seed)
            pd.DataFrame(done).to_csv(RESULTS, index=False, float_format="%.4g")
    runs = pd.DataFrame(done).drop(columns="seed").groupby(["task", "rows", "agent"])
    print(runs.median().assign(covered=runs["covered"].mean()).round(2).to_string())


if __name__ == "__main__":
    main()
