"""Plays d3rlpy on the same logs, and writes its results. Run it with the peers' Python.

    .venv-peers/bin/python -m pip install --no-deps d3rlpy==2.8.1  # It pins an older Gymnasium.
    .venv-peers/bin/python -m benchmarks.decisions.peers cql fqe

Both algorithms have their defaults, and are given standardised observations and rewards.
"""

import argparse
import time
import types

import d3rlpy
import numpy as np
import pandas as pd
import torch

from benchmarks.decisions import cases
from benchmarks.suite.mdp import GAMMA

STEPS = {"cql": 10_000, "fqe": 20_000}
EVERY = 7  # FQE gets a sample of the logs.


def vectors(task):
    """Of every state."""
    seen = task.observations
    leaves = seen.values() if isinstance(seen, dict) else [seen]
    return np.hstack([np.eye(x.max() + 1)[x] if x.ndim == 1 else x for x in leaves])


def prepared(case, *more):
    """The dataset, every state as it appears there, and the rewards' mean and deviation."""
    task, (seen, action, reward, _, after) = case.task, case.log()
    here, ahead, table = task.locate(seen), task.locate(after), vectors(task)
    table = (table - table[here].mean(0)) / np.where(table[here].std(0), table[here].std(0), 1)
    table, scale = np.float32(np.column_stack([table, *more])), reward.std() or 1.0
    # d3rlpy reads a next observation from the next row, so each episode gets one more.
    ends = np.append(np.arange(task.horizon, len(here), task.horizon), len(here))
    dataset = d3rlpy.dataset.MDPDataset(
        table[np.insert(here, ends, ahead[ends - 1])],
        np.insert(action, ends, 0),
        np.float32(np.insert((reward - reward.mean()) / scale, ends, 0)),
        np.zeros(len(here) + len(ends)),
        np.insert(np.zeros(len(here)), ends, 1),
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=task.rewards.shape[1],
    )
    return dataset, table, reward.mean(), scale


def trained(algorithm, dataset, steps):
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    algorithm.fit(dataset, steps, steps, **quiet)
    return algorithm


def cql(case):
    task, (dataset, table, _, _) = case.task, prepared(case)
    fitted = trained(d3rlpy.algos.DiscreteCQLConfig().create(), dataset, STEPS["cql"])
    values = [fitted.predict_value(table, np.full(len(table), a)) for a in range(len(task.best.T))]
    return task.mean_return(
        task.only(np.where(task.allowed, np.transpose(values), -np.inf).argmax(1))
    )


def fqe(case):
    """The policy's action rides along as the observation's last entry, so it costs no time."""
    actions = case.target.argmax(1)
    dataset, table, mean, scale = prepared(case, actions)
    policy = types.SimpleNamespace(predict_best_action=lambda seen: seen[:, -1].long())
    algorithm = d3rlpy.ope.DiscreteFQE(types.SimpleNamespace(impl=policy), d3rlpy.ope.FQEConfig())
    values = trained(algorithm, dataset, STEPS["fqe"]).predict_value(table, actions)
    return case.task.start @ values * scale + mean / (1 - GAMMA)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="+", choices=STEPS)
    torch.set_num_threads(1)
    for name in parser.parse_args().peers:
        path = cases.RESULTS / f"peer-{name}.csv"
        done = pd.read_csv(path).to_dict("records") if path.exists() else []
        every = list(cases.to_fit()) if name == "cql" else list(cases.to_evaluate())[::EVERY]
        for case in every[len(done) :]:
            d3rlpy.seed(case.number)
            start, value = time.process_time(), {"cql": cql, "fqe": fqe}[name](case)
            done.append(case.labels | {"value": value, "seconds": time.process_time() - start})
            pd.DataFrame(done).to_csv(path, index=False, float_format="%.7g")


if __name__ == "__main__":
    main()
