"""Learning online: Prices, and Inventory from a simulator's rows or from a fit to a rule's log.

    python -m benchmarks.decisions.online prices simulator baseline [--seeds 101 102 103]

Inventory's regret is that of the first 30 episodes, for each. The greedy policy's return is exact.
"""

import argparse
import dataclasses
import itertools

import numpy as np
import pandas as pd

from benchmarks.decisions import agents, known
from benchmarks.suite.tasks.inventory import Inventory
from benchmarks.suite.tasks.tabular import Prices
from tfp_dprl import rl

EARLY, LATE = 30, 150


def simulated(demand, seed):
    """Rows from a shop whose demand is wrong by a factor, half by the rule and half at random."""
    task = known.shop()
    wrong = type("Wrong", (Inventory,), {"DEMAND": np.multiply(Inventory.DEMAND, demand)})
    behaviour = (known.base_stock() + task.random) / 2
    return rl.Transition(*dataclasses.replace(task, make=wrong).log(behaviour, 30_000, seed))


def played(agent, seed, episodes):
    task = known.shop()
    returns = list(itertools.islice(agents.episodes(agent, task.make(), seed), episodes))
    return {
        "early_return": np.mean(returns[:EARLY]),
        "early_regret": task.mean_return(task.best) - np.mean(returns[:EARLY]),
        "last_returns": np.mean(returns[-EARLY:]),
        "greedy": task.mean_return(agents.greedy_policy(agent, task)),
    }


def simulator(seed):
    for demand in (None, 0.8, 1.2):
        prior = demand and {"base_measure": simulated(demand, seed), "concentration": 3000.0}
        agent = agents.build("dp-dqn", known.shop(), seed, **prior or {})
        yield {"case": f"demand x {demand}" if demand else "none"} | played(agent, seed, LATE)


def baseline(seed):
    task = known.shop()
    for max_loss in (None, 0.5):
        agent = agents.build("dp-dqn", task, seed, max_loss=max_loss)
        agent.fit(rl.Transition(*task.log(known.base_stock(), 2000, seed)), progress=False)
        yield {"case": f"max_loss {max_loss}"} | played(agent, seed, 2 * EARLY)


def prices(seed, steps=3000):
    """Exact Thompson sampling has a uniform prior on each chance, and is a mean of 20 runs."""
    task, rng, regrets = Prices(), np.random.default_rng(seed), []
    values = task.mdp.rewards
    for _ in range(20):
        outcomes, total = np.ones([*values.shape, 2]), 0.0
        for kind in rng.integers(task.KINDS, size=steps):
            price = np.argmax(task.PRICES * rng.beta(*outcomes[kind].T))
            outcomes[kind, price, int(rng.random() >= task.chances[kind, price])] += 1
            total += values[kind].max() - values[kind, price]
        regrets.append(total)
    yield {"case": "exact", "regret": np.mean(regrets)}
    agent = agents.build("dp-dqn", known.prices(), seed)
    earned = sum(itertools.islice(agents.episodes(agent, task, seed), steps))
    yield {
        "case": "dp-dqn",
        "regret": values.max(1)[agents.stored(agent).observation].sum() - earned,
    }


def main():
    studies = {"prices": prices, "simulator": simulator, "baseline": baseline}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    options = parser.parse_args()
    for name in options.studies:
        rows = [row | {"seed": seed} for seed in options.seeds for row in studies[name](seed)]
        print(pd.DataFrame(rows).set_index(["case", "seed"]).sort_index().round().to_string())


if __name__ == "__main__":
    main()
