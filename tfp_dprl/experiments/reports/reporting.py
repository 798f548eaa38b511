"""A page of tables and figures about the runs in a folder."""

import math
import os
import pathlib
import re
import statistics
import urllib.parse
from collections.abc import Sequence

import pandas as pd
from tabulate import tabulate

from tfp_dprl.environments import names
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.loops import playing
from tfp_dprl.experiments.reports import aggregates, results, scores
from tfp_dprl.experiments.reports.results import Result, group_by
from tfp_dprl.experiments.run_folders import config, files, running

PAGE = "report.md"
_HEADING = "# tfp-dprl report"
_FIGURES, _BSUITE = "figures", "bsuite_csv"


def report(
    folder: str | os.PathLike[str], *, out: str | os.PathLike[str] | None = None
) -> pathlib.Path:
    """Reports on every run in or below `folder`, and returns the path of report.md.

    Beside the page go `runs.csv`, `iqm.csv`, `scores.csv`, `figures/`, and the runs on bsuite ids
    in bsuite's own CSV format. `out` is `folder/report` by default. It must be missing, empty,
    or an earlier report, which is replaced.
    """
    # Imported late, so that a run's first episode does not wait for matplotlib.
    from tfp_dprl.experiments.reports import figures

    found, notes = results.find(pathlib.Path(folder))
    target = pathlib.Path(folder, "report") if out is None else pathlib.Path(out)
    if out is None:
        files.check_inside(pathlib.Path(folder), [target.name])
    page = _claim(target)
    played = results.with_episodes(found)
    runs, scored = run_table(found), _score_table(played)
    files.write(target / "runs.csv", runs.to_csv(index=False).encode())
    files.write(target / "scores.csv", scored.to_csv(index=False).encode())
    middles = aggregates.table(played, lambda result: _recent(result, "return"))
    files.write(target / "iqm.csv", middles.to_csv(index=False).encode())
    _write_bsuite_logs(played, target / _BSUITE)

    text = [_HEADING, overview(found), _READING_THE_TABLE]
    if any(result.family in deep_sea.FAMILIES for result in found):
        text.append(_READING_THE_MEDIAN)
    if (middles["runs"] > 1).any():
        text += ["## Interquartile mean", _markdown(_iqm_overview(middles)), _READING_THE_IQM]
    if len(scored):
        text += ["## bsuite scores", _markdown(_score_overview(scored)), _READING_THE_SCORES]
    if notes:
        text += ["## Left out", "\n".join(f"- {_code(note)}" for note in notes)]
    text.append("## Figures")
    (target / _FIGURES).mkdir()
    for name, figure in figures.for_report(played):
        path = f"{_FIGURES}/{config.file_name(name)}.png"
        figures.save(figure, target / path)
        text.append(f"![{name.split()[0]}]({urllib.parse.quote(path)})")
    files.write(page, ("\n\n".join(text) + "\n").encode())
    return page


_READING_THE_TABLE = (
    f"Return and steps are means over a run's last {running.RECENT_EPISODES} episodes, with the "
    "standard error over seeds."
)
_READING_THE_MEDIAN = "In the median, an unsolved run counts as never solved."
_READING_THE_IQM = (
    "The IQM is the mean of the middle half of the runs' returns, with a 95% bootstrap interval\n"
    "over seeds, which is too narrow with fewer than about five. The normalised rows cover the\n"
    "tasks that every agent played; 0 and 1 are the worst and the best episode seen on each."
)
_READING_THE_SCORES = (
    "The mean over seeds. A score is bsuite's own only if it is complete: every id was run,\n"
    "to the end of its budget or until it met bsuite's criterion."
)


def _claim(target: pathlib.Path) -> pathlib.Path:
    page = target / PAGE
    if page.is_file() and page.read_bytes().startswith(_HEADING.encode()):
        for name in (_FIGURES, _BSUITE):
            files.remove(target / name)
    elif target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ValueError(f"{target} already exists and is not a report. Choose another --out.")
    target.mkdir(parents=True, exist_ok=True)
    files.write(page, _HEADING.encode())
    return page


def _recent(result: Result, column: str) -> float:
    return float(result.episodes[column].tail(running.RECENT_EPISODES).mean())


def run_table(found: Sequence[Result]) -> pd.DataFrame:
    """A row for each run."""
    table = pd.DataFrame(
        {
            "environment": result.environment,
            "agent": result.agent,
            "seed": result.config["seed"],
            "status": result.summary["status"],
            "episodes": len(result.episodes),
            "recent_return": _recent(result, "return"),
            "recent_steps": _recent(result, "steps"),
            "seconds": round(result.seconds, 3),
            **{name: result.summary.get(name) for name in deep_sea.MILESTONES},
            "total_steps": result.steps,
        }
        for result in found
    )
    return table.astype(dict.fromkeys(deep_sea.MILESTONES, "Int64"))


def overview(found: Sequence[Result]) -> str:
    """A Markdown table with a row for each environment and agent."""
    rows = []
    for (environment, agent), runs in group_by(found, lambda r: (r.environment, r.agent)).items():
        lengths = sorted({len(run.episodes) for run in runs})
        unfinished = sum(run.summary["status"] != "finished" for run in runs)
        played = results.with_episodes(runs)
        row = {
            "environment": _code(environment),
            "agent": _code(agent),
            "seeds": f"{len(runs)}" + (f" ({unfinished} unfinished)" if unfinished else ""),
            "episodes": f"{lengths[0]}" + (f"-{lengths[-1]}" if len(lengths) > 1 else ""),
            "return": _mean_and_error([_recent(run, "return") for run in played]),
            "steps": _mean_and_error([_recent(run, "steps") for run in played]),
            "seconds": f"{statistics.mean(run.seconds for run in runs):.1f}",
        }
        if runs[0].family in deep_sea.FAMILIES:
            solved = [run.summary["solved_episode"] or math.inf for run in runs]
            median = statistics.median(solved)
            row["solved"] = f"{sum(map(math.isfinite, solved))} of {len(runs)}"
            row["median solved at"] = f"{median:g}" if math.isfinite(median) else "never"
        rows.append(row)
    return _markdown(rows)


def _iqm_overview(middles: pd.DataFrame) -> list[dict[str, str]]:
    return [
        {
            "environment": _code(environment),
            "agent": _code(agent),
            "runs": str(runs),
            "IQM": f"{middle:.4g}",
            "95% interval": "" if math.isnan(low) else f"{low:.4g} to {high:.4g}",
        }
        for environment, agent, runs, middle, low, high in middles.itertuples(index=False)
    ]


def _on_bsuite_ids(found: Sequence[Result]) -> dict[tuple[str, int], list[Result]]:
    """By agent and seed: the sets within which bsuite expects each id once."""
    return group_by(
        (result for result in found if result.config["bsuite_id"]),
        lambda r: (r.agent + (" reference" if r.config["reference_env"] else ""), r.config["seed"]),
    )


def _score_table(found: Sequence[Result]) -> pd.DataFrame:
    rows = []
    for (agent, seed), group in _on_bsuite_ids(found).items():
        for family, runs in group_by(group, lambda result: result.family).items():
            is_whole = len(runs) == len(names.bsuite_ids(family))
            is_complete = is_whole and all(map(scores.is_decided, runs))
            rows.append((family, agent, seed, scores.score(runs), len(runs), is_complete))
    return pd.DataFrame(rows, columns=["experiment", "agent", "seed", "score", "ids", "complete"])


def _score_overview(scored: pd.DataFrame) -> list[dict[str, str]]:
    return [
        {
            "experiment": _code(family),
            "agent": _code(agent),
            "seeds": str(len(rows)),
            "score": f"{rows['score'].mean():.2f}",
            "ids": f"{rows['ids'].min()} of {len(names.bsuite_ids(family))}",
            "complete": "yes" if rows["complete"].all() else "no",
        }
        for (family, agent), rows in scored.groupby(["experiment", "agent"])
    ]


def _write_bsuite_logs(found: Sequence[Result], root: pathlib.Path) -> None:
    for (agent, seed), runs in _on_bsuite_ids(found).items():
        folder = root / config.file_name(agent) / f"seed-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        for run in runs:
            name = f"bsuite_id_-_{run.config['bsuite_id'].replace('/', '-')}.csv"
            scores.logged_rows(run).to_csv(folder / name, index=False)


def _mean_and_error(values: Sequence[float]) -> str:
    if not values:
        return "no episode ended"
    mean, error = playing.mean_and_error(values)
    return f"{mean:.4g}" + (f" +- {error:.2g}" if error else "")


def _code(text: str) -> str:
    """Text that Markdown shows as it is, inside a table too."""
    text = " ".join(text.split()).replace("|", r"\|")
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)  # The page is printed.
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"


def _markdown(rows: Sequence[dict[str, str]]) -> str:
    return tabulate(rows, "keys", "github", disable_numparse=True)
