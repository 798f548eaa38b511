"""`offline.evaluate` on 100 logs, beside d3rlpy's fitted Q evaluation on a sample of them.

    python -m benchmarks.decisions.evaluations

An error or a width is a share of the gap between the values of the best policy and of random play.
"""

import argparse
import time

import numpy as np
import pandas as pd

from benchmarks.decisions import cases
from tfp_dprl import offline, rl


def value(task, policy):
    return task.start @ (policy * task.q_values(policy)).sum(1)


def measure(case):
    task, log, actions = case.task, rl.Transition(*case.log()), case.target.argmax(1)
    starts, begun = task.show(np.flatnonzero(task.start)), time.process_time()
    found = offline.evaluate(log, lambda seen: actions[task.locate(seen)], starts)
    low, high = found.quantile([0.05, 0.95]).numpy()
    return case.labels | {
        "truth": value(task, case.target),
        "gap": value(task, task.best) - value(task, task.random),
        "mean": float(found.mean()),
        "low": low,
        "high": high,
        "prior_share": float(found.prior_share),
        "seconds": time.process_time() - begun,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=cases.REPORTED, help="the first log's number")
    first = parser.parse_args().first
    table = pd.DataFrame(map(measure, cases.to_evaluate(first))).set_index("number")
    if first == cases.REPORTED:
        table.to_csv(cases.RESULTS / "evaluations.csv", float_format="%.7g")
    table["covered"] = table["truth"].between(table["low"], table["high"])
    table["error"] = (table["mean"] - table["truth"]).abs() / table["gap"]
    table["width"] = (table["high"] - table["low"]) / table["gap"]
    wanted = {"covered": ["size", "sum"], "error": ["median", "mean"], "width": "median"}
    print(table.groupby([table["task"] == "inventory", "kind"]).agg(wanted).round(3))
    print(f"Covered: {table['covered'].sum()} of {len(table)}")
    peer = pd.read_csv(cases.RESULTS / "peer-fqe.csv", index_col="number")
    both = table.join(peer[["value", "seconds"]], how="inner", rsuffix="_fqe")
    both["error_fqe"] = (both["value"] - both["truth"]).abs() / both["gap"]
    print(both[["error", "error_fqe", "seconds", "seconds_fqe"]].agg(["median", "mean"]).round(3))
    print(f"Nearer than FQE: {(both['error'] < both['error_fqe']).sum()} of {len(both)}")


if __name__ == "__main__":
    main()
