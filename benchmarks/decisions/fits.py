"""Fits an agent to each log, and scores it beside the log's own policy and d3rlpy's CQL.

    python -m benchmarks.decisions.fits [--agent dp-dqn]

A score is the exact mean return, from 0 for random play to 1 for the best policy.
"""

import argparse
import time

import pandas as pd

from benchmarks.decisions import agents, cases
from tfp_dprl import rl


def score(task, value):
    low, high = task.mean_return(task.random), task.mean_return(task.best)
    return (value - low) / (high - low)


def measure(name, case):
    task, log = case.task, rl.Transition(*case.log())
    start, agent = time.process_time(), agents.build(name, task, case.number)
    agent.fit(log, progress=False)
    seconds, policies = (
        time.process_time() - start,
        (case.behaviour, agents.greedy_policy(agent, task)),
    )
    own, fitted = (score(task, task.mean_return(policy)) for policy in policies)
    return case.labels | {"log": own, "fit": fitted, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="dp-dqn")
    parser.add_argument("--every", type=int, default=1, help="take only each nth log")
    options = parser.parse_args()
    every, path = (
        list(cases.to_fit())[:: options.every],
        cases.RESULTS / f"fits-{options.agent}.csv",
    )
    done = pd.read_csv(path).to_dict("records") if path.exists() else []
    for case in every[len(done) :]:
        done.append(measure(options.agent, case))
        pd.DataFrame(done).to_csv(path, index=False, float_format="%.4g")
    table, peer = (
        pd.DataFrame(done),
        pd.read_csv(cases.RESULTS / "peer-cql.csv", index_col="number"),
    )
    table["cql"] = [score(case.task, peer["value"][case.number]) for case in every]
    print(table.groupby(["kind", "rows"])[["log", "fit", "cql"]].mean().round(2))
    print(table[["log", "fit", "cql", "seconds"]].mean().round(2))
    print(
        "Worse than the log by over 0.05:",
        table[["fit", "cql"]].lt(table["log"] - 0.05, axis=0).sum(),
    )


if __name__ == "__main__":
    main()
