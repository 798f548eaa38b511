"""Totals of results, and Markdown tables of them."""

import csv
import dataclasses
import pathlib
import statistics
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from benchmarks.suite.measure import Outcome
from benchmarks.suite.results import Result

PEER = "sb3"
PEER_FILE = pathlib.Path(__file__).parents[1] / "results/tuned-peer.csv"
PEER_BUDGETS = {  # The lengths that its settings were tuned for.
    **dict.fromkeys(["hopper", "walker-walk", "cheetah-run"], 100_000),
    **dict.fromkeys(["hidden-cartpole", "t-maze-30", "cued-sea-10"], 100_000),
    "cartpole": 50_000,
    "acrobot": 100_000,
    "mountain-car": 120_000,
    "lunar-lander": 100_000,
    "box-mountain-car": 50_000,
    "box-pendulum": 20_000,
}

Runs = Sequence[Result]


@dataclasses.dataclass(frozen=True)
class Totals:
    """Each row weighs the same, however many seeds it has.

    Attributes:
      steps: The geometric mean. A run that never met its goal counts as twice its budget.
      solved: The share of runs that met it.
      regret: The mean over the rows that have one.
    """

    steps: float
    solved: float
    regret: float | None


def totals(rows: Iterable[Runs]) -> Totals:
    each = [_of_row(runs) for runs in rows]
    return Totals(
        statistics.geometric_mean(row.steps for row in each),
        statistics.fmean(row.solved for row in each),
        _mean(row.regret for row in each),
    )


def _of_row(runs: Runs) -> Totals:
    return Totals(
        statistics.geometric_mean(run.outcome.steps or 2 * run.budget for run in runs),
        statistics.fmean(run.outcome.steps is not None for run in runs),
        _mean(run.outcome.regret for run in runs),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def by_row(results: Iterable[Result], label: str, rows: Sequence[str]) -> dict[str, Runs]:
    """One label's runs on those of `rows` that it has played."""
    groups: dict[str, list[Result]] = {row: [] for row in rows}
    for result in sorted(results, key=lambda result: result.seed):
        if result.label == label and result.row in groups:
            groups[result.row].append(result)
    return {row: runs for row, runs in groups.items() if runs}


def peer_results() -> list[Result]:
    """The tuned Stable-Baselines3 runs of `peers/tuned.py`."""
    with PEER_FILE.open(newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    return [
        Result(
            *(PEER, PEER, line["row"], int(line["seed"]), PEER_BUDGETS[line["row"]]),
            Outcome("stopped", int(line["steps"])) if line["reached_by"] else Outcome("finished"),
        )
        for line in lines
    ]


def table(rows: dict[str, Runs]) -> str:
    """One label's results."""
    lines = [["Row", "Steps, by seed", "Episodes", "Regret", "Final", "CPU s a run"]]
    for name, runs in rows.items():
        outcomes = [run.outcome for run in runs]
        episodes = "; ".join(_show(outcome.episodes, ",") for outcome in outcomes)
        regret, final = _of_row(runs).regret, _mean(outcome.final for outcome in outcomes)
        seconds = _show(_mean(outcome.cpu_seconds for outcome in outcomes), ".0f")
        lines.append([f"`{name}`", _steps(runs), episodes, _show(regret), _show(final), seconds])
    total, every = totals(rows.values()), [run for runs in rows.values() for run in runs]
    with_regret = sum(_of_row(runs).regret is not None for runs in rows.values())
    return (
        f"{_markdown(lines)}\nTotal of {len(rows)} rows: {total.steps:,.0f} steps, "
        f"{total.solved:.0%} solved, regret {_show(total.regret)} on {with_regret} rows, "
        f"{sum(run.outcome.cpu_seconds for run in every):,.0f} CPU s.{_doubts(every)}\n"
    )


def comparison(ours: dict[str, Runs], theirs: dict[str, Runs]) -> str:
    """Two labels on the rows that both have played. Ratios are ours over theirs."""
    pairs = {name: _alike(ours[name], theirs[name]) for name in ours if name in theirs}
    if not pairs:
        raise ValueError("The two labels have none of these rows in common.")
    labels = [runs[0].label for runs in next(iter(pairs.values()))]
    lines = [["Row", *(f"Steps, {x}" for x in labels), "Ratio", *(f"Regret, {x}" for x in labels)]]
    for name, pair in pairs.items():
        a, b = map(_of_row, pair)
        ratio = _show(a.steps / b.steps, ".2f")
        lines.append([f"`{name}`", *map(_steps, pair), ratio, _show(a.regret), _show(b.regret)])
    a, b = map(totals, zip(*pairs.values(), strict=True))
    summary = [
        ["Total", *labels, "Ratio"],
        _ratio(f"Steps, on {len(pairs)} rows", a.steps, b.steps, ",.0f"),
        ["Solved", f"{a.solved:.0%}", f"{b.solved:.0%}", ""],
    ]
    if whole := [p for p in pairs.values() if all(_of_row(x).regret is not None for x in p)]:
        a, b = map(totals, zip(*whole, strict=True))
        summary.append(_ratio(f"Regret, on {len(whole)} rows", a.regret, b.regret, ".3f"))
    doubts = _doubts([run for pair in pairs.values() for runs in pair for run in runs])
    return f"{_markdown(lines)}\n{_markdown(summary)}" + (doubts and f"\n{doubts.strip()}\n")


def _alike(ours: Runs, theirs: Runs) -> list[Runs]:
    """With the longer budget for both, so that giving up early is no advantage."""
    budget = max(run.budget for run in [*ours, *theirs])
    return [[dataclasses.replace(run, budget=budget) for run in runs] for runs in (ours, theirs)]


def show_steps(outcome: Outcome) -> str:
    if outcome.steps is not None:
        return f"{outcome.steps:,}"
    words = {"failed": "failed", "capped": f"capped at {outcome.played:,}"}
    return words.get(outcome.status, "never")


def _steps(runs: Runs) -> str:
    return "; ".join(show_steps(run.outcome) for run in runs)


def _doubts(runs: Runs) -> str:
    cut = [r for r in runs if r.outcome.status in ("capped", "failed") and not r.outcome.steps]
    return f" Runs that failed or were capped, and count as unsolved: {len(cut)}." if cut else ""


def _ratio(name: str, ours: float | None, theirs: float | None, form: str) -> list[str]:
    ratio = ours / theirs if ours is not None and theirs else None
    return [name, _show(ours, form), _show(theirs, form), _show(ratio, ".2f")]


def _show(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def _markdown(lines: list[list[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return tabulate(cells, "firstrow", "github", disable_numparse=True) + "\n"
