"""SMC-DQN's spread of Q beside the exact posterior's, as it learns. Prints a Markdown table.

    python -m benchmarks.smc_spread [--seeds 101 102 103 104 105]

The agent's spec has two more states than the task, which it never sees.
"""

import argparse
import itertools

import gymnasium
import numpy as np
import pandas as pd

from benchmarks.suite import agent_player
from benchmarks.suite.tasks.tabular import Prices, River
from tfp_dprl.experiments import agent_table

GAMMA, DRAWS, UNSEEN = 0.99, 2000, 2


def prices_posterior(rows, rng):
    """Draws of Q, `[draws, states, actions]`, under a uniform prior on each chance of a sale."""
    outcomes = np.ones([2, Prices.KINDS, 3])
    np.add.at(outcomes, (np.int32(rows.reward == 0), rows.observation, rows.action), 1)
    return Prices.PRICES * rng.beta(*outcomes, size=[DRAWS, Prices.KINDS, 3])


def river_posterior(rows, rng, size=12):
    """The optimal Q of each draw. The prior is uniform on a reward, and on the next state.

    That is worth one transition, and a reward has no noise.
    """
    counts, rewards = np.full([size, 2, size], 1 / size), rng.random([DRAWS, size, 2])
    np.add.at(counts, (rows.observation, rows.action, rows.next_observation), 1)
    rewards[:, rows.observation, rows.action] = rows.reward
    moves = rng.gamma(counts, size=[DRAWS, *counts.shape])
    moves /= moves.sum(-1, keepdims=True)
    values, every = rewards, np.ix_(range(DRAWS), range(size))
    for _ in range(size):  # Policy iteration.
        taken = (*every, values.argmax(2))
        states = np.linalg.solve(np.eye(size) - GAMMA * moves[taken], rewards[taken][..., None])
        values = rewards + GAMMA * (moves @ states[:, None])[..., 0]
    return values


TASKS = {
    "Prices": (Prices, prices_posterior, (100, 500, 3000)),
    "River": (River, river_posterior, (400, 2000, 10_000)),
}


def played(environment, player, seed):
    """Yields after each episode."""
    observation = environment.reset(seed=seed)[0]
    while True:
        player.begin(observation)
        is_over = False
        while not is_over:
            observation, reward, *ends, _ = environment.step(player.act())
            player.observe(observation, float(reward), *ends)
            is_over = any(ends)
        yield
        observation = environment.reset()[0]


def measure(task, seed, sizes=None):
    """Yields a row for each amount of data."""
    make, posterior, usual = TASKS[task]
    environment = make()
    count = environment.observation_space.n
    environment.observation_space = gymnasium.spaces.Discrete(count + UNSEEN)
    settings = agent_table.resolve("smc-dqn", None, {})
    agent = agent_player.build("smc-dqn", settings, environment, seed)
    episodes = played(environment, agent_player.AgentPlayer(agent, 1), seed)
    for size in sizes or usual:
        next(itertools.dropwhile(lambda _, size=size: agent.store.size < size, episodes))
        rows = agent.store.read(np.arange(int(agent.store.size), dtype=np.int32))
        rows = type(rows)(*map(np.asarray, rows))
        values, weights = agent.q_values(np.arange(count + UNSEEN)), agent.member_weights
        spread = np.sqrt(np.average((values - np.average(values, 0, weights)) ** 2, 0, weights))
        seen = tuple(np.unique([rows.observation, rows.action], axis=1))
        ratios = spread[seen] / posterior(rows, np.random.default_rng(seed)).std(0)[seen]
        yield {
            "task": task,
            "rows": size,
            "ratio": np.median(ratios),
            "within": np.mean(np.abs(np.log2(ratios)) < 1),
            "unseen": np.median(spread[count:]) / np.median(spread[seen]),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    seeds = parser.parse_args().seeds
    table = pd.DataFrame(row for task in TASKS for seed in seeds for row in measure(task, seed))
    print("| Task | Rows | Ours over exact | Pairs within a factor of 2 | Unseen over seen |")
    print("|---" * 5 + "|")
    for (task, rows), runs in table.groupby(["task", "rows"]):
        ratio, unseen = ("; ".join(f"{x:.2f}" for x in runs[k]) for k in ("ratio", "unseen"))
        print(f"| {task} | {rows:,} | {ratio} | {runs['within'].mean():.0%} | {unseen} |")


if __name__ == "__main__":
    main()
