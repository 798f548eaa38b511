"""Plays agents on the suite's tasks, each run until it meets its threshold, and prints a table.

    python benchmarks/suite.py --agents dp-dqn dqn --seeds 0-2 --rows sea-14 taxi --out runs/suite
    python benchmarks/suite.py --redraw runs/suite/results.csv

The folder gets results.csv, with a line for each run, and table.md. Repeating a command plays
only the runs that are missing, that failed, or that a lower cap stopped. A result is known by
its agent, settings, row and seed, so after a change to the code choose another folder.
"""

import argparse
import itertools
import math
import multiprocessing.connection
import os
import pathlib
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import suite_results
import suite_rows
import suite_table
from suite_criteria import Result
from suite_results import Key
from suite_workers import Worker

from tfp_dprl import cli

_MOST_SEEDS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a run failed. A missed row is a result and not a failure."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        rows = suite_rows.select(options.rows, untargeted=options.untargeted or options.redraw)
        if not options.redraw:
            return _play_suite(options, rows)
        results = {k: r for path in options.redraw for k, r in suite_results.read(path).items()}
        print(suite_table.table(rows, results.values()), end="")
        return 0
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. To continue, repeat the command.\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {r.name:24}{r.environment}" for r in _rows()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, path = parser.add_argument, pathlib.Path
    add("--agents", nargs="+", default=["dp-dqn"], metavar="AGENT", help="default: dp-dqn")
    add("--seeds", nargs="+", type=cli._seeds, default=[range(3)], help="default: 0-2")
    add("--rows", nargs="+", default=[], metavar="ROW", help="names, or their starts: sea-14")
    add("--untargeted", action="store_true", help="also play the rows that have no target")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for tfp-dprl sweep")
    add("--preset", help="as for tfp-dprl sweep")
    add("--workers", type=int, default=_cores(), metavar="N", help="default: one per core")
    add("--cpu-cap", type=float, default=math.inf, metavar="SECONDS", help="for each run")
    add("--out", type=path, default=path("runs/suite"), metavar="DIR", help="default: runs/suite")
    add("--redraw", nargs="+", type=path, metavar="CSV", help="only print these results' table")
    return parser


def _rows() -> list[suite_rows.Row]:
    return list(suite_rows.ROWS.values())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_due(earlier: Result | None, cpu_cap: float) -> bool:
    """Whether a run has to be played, given its earlier result."""
    if earlier is None or earlier.status == "failed":
        return True
    return earlier.status == "capped" and cpu_cap > earlier.cpu_seconds + 0.1


def _play_suite(options: argparse.Namespace, rows: Sequence[suite_rows.Row]) -> int:
    for name, value in [("--workers", options.workers), ("--cpu-cap", options.cpu_cap)]:
        if not value > 0:
            raise ValueError(f"{name} must be above 0, got {value}.")
    if sum(map(len, options.seeds)) > _MOST_SEEDS:
        raise ValueError(f"There are more than {_MOST_SEEDS:,} seeds. Shorten --seeds.")
    seeds, path = list(itertools.chain(*options.seeds)), options.out / "results.csv"
    results = suite_results.read(path) if path.exists() else {}
    workers = [Worker() for _ in range(options.workers)]
    try:
        # In a worker, so that this process never imports TensorFlow.
        names = [row.name for row in rows]
        workers[-1].send("plan", options.agents, names, seeds, options.set, options.preset)
        runs = dict(workers[-1].receive())
        due = {key: run for key, run in runs.items() if is_due(results.get(key), options.cpu_cap)}
        options.out.mkdir(parents=True, exist_ok=True)
        for count, result in enumerate(_play_runs(due, workers, options.cpu_cap), 1):
            # Read again, in case another command is filling the same folder.
            results = suite_results.read(path) if path.exists() else {}
            results[suite_results.key(result)] = result
            suite_results.write(path, results.values())
            page = suite_table.table(_rows(), results.values())
            path.with_name("table.md").write_text(page, encoding="utf-8")
            print(f"[{count}/{len(due)}] {_news(result)}", file=sys.stderr, flush=True)
    finally:
        for worker in workers:
            worker.close()
    print(suite_table.table(rows, [results[key] for key in runs]), end="")
    return int(any(results[key].status == "failed" for key in runs))


def _play_runs(runs: dict[Key, Any], workers: Sequence[Worker], cpu_cap: float) -> Iterator[Result]:
    waiting, idle = list(reversed(runs)), list(workers)
    busy: dict[Any, tuple[Worker, Key]] = {}
    while waiting or busy:
        while waiting and idle:
            worker, key = idle.pop(), waiting.pop()
            worker.send("play", suite_rows.ROWS[key[1]], runs[key], cpu_cap)
            busy[worker.connection] = worker, key
        for connection in multiprocessing.connection.wait(busy):
            worker, key = busy.pop(connection)
            idle.append(worker)
            try:
                yield worker.receive()
            except ChildProcessError as error:
                yield Result(*key, "failed", error=str(error))


def _news(result: Result) -> str:
    figure = suite_table.show_run(suite_rows.ROWS[result.row], result)
    line = f"{result.agent} on {result.row}, seed {result.seed}: {figure}"
    return f"{line}, {result.cpu_seconds:.0f} s. {result.error or ''}".rstrip()


if __name__ == "__main__":
    # As with Ctrl-C, so that no worker plays on alone.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
