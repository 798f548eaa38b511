"""The suite's results as one Markdown table."""

import math
import statistics
from collections.abc import Iterable, Sequence

from suite_criteria import Result
from suite_rows import Q_TOLERANCE, Row


def table(rows: Sequence[Row], results: Iterable[Result]) -> str:
    """A line for each row and agent that has a run."""
    groups: dict[str, dict[str, list[Result]]] = {row.name: {} for row in rows}
    for result in sorted(results, key=lambda result: (result.agent, result.seed)):
        groups.get(result.row, {}).setdefault(result.agent, []).append(result)
    lines = [["Row", "Must", "Agent", "Median", "By seed", "Verdict", "CPU s a run"], ["---"] * 7]
    for row in rows:
        for agent, runs in groups[row.name].items():
            seeds = "; ".join(f"{run.seed}: {show_run(row, run)}" for run in runs)
            seconds = f"{statistics.fmean(run.cpu_seconds for run in runs):,.0f}"
            cells = [_median(row, runs), seeds, verdict(row, runs), seconds]
            lines.append([f"`{row.name}`", _must(row), f"`{agent}`", *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def verdict(row: Row, runs: Sequence[Result]) -> str:
    """Whether the median run meets the row; "undecided" if that depends on a capped run."""
    if not row.has_target:
        return ""
    if statistics.median(_cost(row, run, hopeful=True) for run in runs) > row.criterion.bar:
        return "missed"
    if statistics.median(_cost(row, run) for run in runs) > row.criterion.bar:
        return "undecided"
    if row.true_value is None:
        return "met"
    if (ratio := _median_ratio(runs)) is None:
        return "met, Q not measured"
    return "met" if abs(ratio - 1) <= Q_TOLERANCE else "missed on Q"


def show_run(row: Row, run: Result) -> str:
    if run.status == "failed":
        return "failed"
    criterion, cost = row.criterion, _cost(row, run)
    if math.isfinite(cost):
        return criterion.show_cost(cost) + _show_ratio(run.q_ratio)
    (unit,) = criterion.budget
    played = f"{getattr(run, unit):,} {unit}"
    text = f"capped at {played}" if run.status == "capped" else f"not in {played}"
    value = "" if run.value is None else f" ({criterion.show_value(run.value)})"
    return text + value + _show_ratio(run.q_ratio)


def _cost(row: Row, run: Result, *, hopeful: bool = False) -> float:
    counts = run.status == "finished" or (hopeful and run.status == "capped")
    return row.criterion.cost(run) if counts else math.inf


def _median(row: Row, runs: Sequence[Result]) -> str:
    cost = statistics.median(_cost(row, run) for run in runs)
    if math.isfinite(cost):
        return row.criterion.show_cost(cost) + _show_ratio(_median_ratio(runs))
    played = [run for run in runs if run.status != "failed"]
    if 2 * len(played) <= len(runs):
        return "failed"
    text = "capped" if any(run.status == "capped" for run in runs) else "not reached"
    if values := [run.value for run in played if run.value is not None]:
        text += f" ({row.criterion.show_value(statistics.median(values))})"
    return text + _show_ratio(_median_ratio(runs))


def _median_ratio(runs: Sequence[Result]) -> float | None:
    ratios = [run.q_ratio for run in runs if run.q_ratio is not None]
    # NaN has no place in an order, and a Q that has diverged is as wrong as can be.
    return statistics.median(math.inf if math.isnan(r) else r for r in ratios) if ratios else None


def _show_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f", Q {ratio:.2f} of the truth"


def _must(row: Row) -> str:
    if not row.has_target:
        return "no target"
    return row.criterion.show_target() + (f", Q within {Q_TOLERANCE:.0%}" if row.true_value else "")
