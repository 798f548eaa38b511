"""Plays an agent on rows of the suite, and prints its table and totals.

    python -m benchmarks.suite --set-name quick --label mine --seeds 0
    python -m benchmarks.suite --set-name quick --label mine --against 0.2.0 --no-play

Repeating a command plays only the runs that are missing, that failed, or that were cut short. A
result is known by its label, row and seed, so after a change to the code choose another label.
"""

import argparse
import itertools
import math
import os
import pathlib
import re
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.suite import results, rows, runs, tables, workers
from benchmarks.suite.results import Key, Result
from benchmarks.suite.workers import Run

BASELINES = tables.PEER_FILE.with_name("suite.csv")
_MOST_SEEDS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if a run failed. A missed goal is a result and not a failure."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        return _main(options)
    except (ValueError, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. To continue, repeat the command.\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, path = parser.add_argument, pathlib.Path
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--set-name", **many, choices=rows.SETS, help="default: quick, unless there are --rows")
    add("--rows", **many, metavar="ROW", help="names, or their starts: digits")
    add("--seeds", **many, type=_seeds, help="numbers or ranges; default: 100")
    add("--agent", default="dp-dqn", help="as for tfp-dprl run, or psrl; default: dp-dqn")
    add("--preset", help="as for tfp-dprl run")
    add("--set", **many, metavar="KEY=VALUE", help="as for tfp-dprl run")
    add("--constant", **many, metavar="MODULE.NAME=VALUE", help="patch a module's constant")
    add("--library", type=path, metavar="DIR", help="play the tfp_dprl that is in this folder")
    add("--label", help="names these results; default: the agent and its changes")
    add("--stop-at-goal", action="store_true", help="cheaper, but gives no regret")
    add("--workers", type=int, default=_cores(), metavar="N", help="default: one per core")
    add("--cpu-cap", type=float, default=math.inf, metavar="SECONDS", help="for each run")
    add("--results", type=path, default="runs/suite.csv", metavar="CSV", help="runs/suite.csv")
    add("--against", **many, metavar="LABEL", help="compare: with your own, 0.2.0, psrl or sb3")
    add("--no-play", action="store_true", help="only print the tables")
    add("--list", action="store_true", help="only list the chosen rows")
    return parser


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    seeds = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not 1 <= len(seeds) <= _MOST_SEEDS:
        raise argparse.ArgumentTypeError(
            f"expected a seed, or a range such as 0-9 of at most {_MOST_SEEDS:,}; got {text!r}"
        )
    return seeds


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _main(options: argparse.Namespace) -> int:
    chosen = rows.select(options.set_name or ["quick"] * (not options.rows), options.rows)
    if options.list:
        for row in chosen:
            print(f"{row.name:30}{row.budget:9,} steps  {row.task} {dict(row.arguments) or ''}")
        return 0
    changes = tuple(options.set), tuple(options.constant)
    contender = runs.Contender(options.agent, options.preset, *changes)
    label, names = options.label or str(contender), [row.name for row in chosen]
    seeds = list(dict.fromkeys(itertools.chain(*options.seeds)))
    others = [_labelled(options.results, other, names) for other in options.against]
    if not options.no_play:
        seeds = seeds or [100]
        # A seed at a time, so that an unfinished set already has every row.
        _play(options, contender, label, [(row, seed) for seed in seeds for row in chosen])
    ours = _labelled(options.results, label, names, seeds)
    print(tables.table(ours), *(tables.comparison(ours, other) for other in others), sep="\n")
    return int(any(run.outcome.status == "failed" for row in ours.values() for run in row))


def _read(path: pathlib.Path) -> dict[Key, Result]:
    return results.read(path) if path.exists() else {}


def _labelled(
    path: pathlib.Path, label: str, names: Sequence[str], seeds: Sequence[int] = ()
) -> dict[str, tables.Runs]:
    """From the user's file, or else from the committed results."""
    known = [*(_read(BASELINES) | _read(path)).values(), *tables.peer_results()]
    if found := tables.by_row([r for r in known if not seeds or r.seed in seeds], label, names):
        return found
    labels = ", ".join(sorted({repr(result.label) for result in known}))
    raise ValueError(f"{label!r} has no results on these rows. The labels are {labels}.")


def is_due(earlier: Result | None, row: rows.Row, stop_at_goal: bool, cpu_cap: float) -> bool:
    """Whether a run has to be played, given its earlier result."""
    if earlier is None or earlier.outcome.status == "failed" or earlier.budget != row.budget:
        return True
    outcome = earlier.outcome
    if outcome.status == "finished" or (stop_at_goal and outcome.steps is not None):
        return False
    return outcome.status == "stopped" or cpu_cap > outcome.cpu_seconds + 0.1


def _play(
    options: argparse.Namespace, contender: runs.Contender, label: str, wanted: Sequence[Run]
) -> None:
    for name, value in [("--workers", options.workers), ("--cpu-cap", options.cpu_cap)]:
        if not value > 0:
            raise ValueError(f"{name} must be above 0, got {value}.")
    if options.library and not (options.library / "tfp_dprl").is_dir():
        raise ValueError(f"--library must be a folder that holds tfp_dprl, got {options.library}.")
    earlier, limits = _read(options.results), (options.stop_at_goal, options.cpu_cap)
    if others := {r.player for r in earlier.values() if r.label == label} - {str(contender)}:
        raise ValueError(f"The label {label!r} belongs to {min(others)}. Choose another.")
    due = [(r, s) for r, s in wanted if is_due(earlier.get((label, r.name, s)), r, *limits)]
    options.results.parent.mkdir(parents=True, exist_ok=True)
    played = workers.outcomes(contender, options.library, due, limits, options.workers)
    for count, ((row, seed), outcome) in enumerate(played, 1):
        result = Result(label, str(contender), row.name, seed, row.budget, outcome)
        results.append(options.results, result)
        print(f"[{count}/{len(due)}] {_news(result)}", file=sys.stderr, flush=True)


def _news(result: Result) -> str:
    outcome = result.outcome
    parts = [outcome.error or tables.show_steps(outcome)]
    if outcome.steps is not None:
        parts[0] += f" steps ({outcome.episodes:,} episodes)"
    figures = {"regret": outcome.regret, "final": outcome.final}
    parts += [f"{name} {value:.3f}" for name, value in figures.items() if value is not None]
    parts.append(f"{outcome.cpu_seconds:.1f} CPU s ({outcome.evaluation_seconds:.1f} evaluating)")
    return f"{result.label} on {result.row}, seed {result.seed}: {', '.join(parts)}"
