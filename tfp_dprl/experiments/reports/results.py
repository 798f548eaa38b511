"""Reading run folders back."""

import dataclasses
import io
import pathlib
import re
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from tfp_dprl.experiments.run_folders import config, episode_log, folders


@dataclasses.dataclass(frozen=True)
class Result:
    """One run. `bsuite` is the table of bsuite.csv, or None outside bsuite.

    The tables have no rows if the run stopped within its first episode.
    """

    folder: pathlib.Path
    summary: dict[str, Any]
    episodes: pd.DataFrame
    bsuite: pd.DataFrame | None
    evaluations: pd.DataFrame | None = None

    @property
    def config(self) -> dict[str, Any]:
        return self.summary["config"]

    @property
    def agent(self) -> str:
        return config.agent_label(self.config)

    @property
    def environment(self) -> str:
        return config.environment_label(self.config)

    @property
    def steps(self) -> int:
        return int(self._total("steps"))

    @property
    def seconds(self) -> float:
        return self._total("seconds")

    @property
    def family(self) -> str:
        return self.config["environment_family"]

    @property
    def arguments(self) -> dict[str, Any]:
        return self.config["environment_arguments"]

    def _total(self, column: str) -> float:
        # The table lacks an unfinished episode, and the summary lags while the run is going.
        return float(max(self.episodes[column].sum(), self.summary.get(column, 0)))


def find(root: pathlib.Path) -> tuple[list[Result], list[str]]:
    """The runs in and below `root`, and a line on each that had to be left out."""
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder. Give the --out of a run or of a sweep.")
    results: dict[tuple[str, str, int], Result] = {}
    notes = []
    for path in sorted(root.rglob(folders.SUMMARY)):
        try:
            result = _read(path.parent)
        except (ValueError, OSError, KeyError) as error:
            notes.append(f"{path.parent} is left out: {error}")
            continue
        key = (result.environment, result.agent, result.config["seed"])
        if key in results:
            # The same run twice would pass for two seeds and shrink the standard errors.
            result, shorter = sorted([results[key], result], key=lambda r: -r.steps)
            notes.append(f"{shorter.folder} is left out: it repeats {result.folder}.")
        results[key] = result
    if not results:
        raise ValueError(
            " ".join([f"There is no run with a finished episode in or below {root}.", *notes[:3]])
        )
    return [results[key] for key in sorted(results, key=_natural_order)], notes


def with_episodes(results: Iterable[Result]) -> list[Result]:
    """Those that have a curve and a score."""
    return [result for result in results if len(result.episodes)]


def group_by(results: Iterable[Result], key: Callable[[Result], Any]) -> dict[Any, list[Result]]:
    """Groups in order of first appearance."""
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def _read(folder: pathlib.Path) -> Result:
    summary = folders.read_summary(folder)
    episodes = _table(folder / episode_log.EPISODES, ["episode", "steps", "return", "seconds"])
    bsuite = None
    if summary["config"]["environment_family"] != "gym":
        bsuite = _table(folder / episode_log.BSUITE, ["episode", "total_return"])
    is_in_first_episode = summary["episodes"] == 0 and summary.get("steps", 0) > 0
    if not is_in_first_episode and (episodes.empty or (bsuite is not None and bsuite.empty)):
        raise ValueError("it has not finished an episode.")
    if (folder / folders.MAPS).exists():
        _check_maps(folder / folders.MAPS)
    evaluations = None
    if (folder / folders.EVALUATIONS).exists():
        evaluations = _table(
            folder / folders.EVALUATIONS, ["step", "mean_return", "standard_error"]
        )
    return Result(folder, summary, episodes, bsuite, evaluations)


def _check_maps(path: pathlib.Path) -> None:
    try:
        with np.load(path, allow_pickle=False) as maps:
            _ = maps["visits"], maps.get("uncertainty")
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path.name} is damaged, or holds more than numbers.") from None


def _table(path: pathlib.Path, columns: list[str]) -> pd.DataFrame:
    # A run that is still going, or was killed, may have half a line at the end.
    table = pd.read_csv(io.BytesIO(path.read_bytes().rpartition(b"\n")[0]), dtype=float)
    if not set(columns) <= set(table.columns):
        raise ValueError(f"{path.name} lacks one of the columns {', '.join(columns)}.")
    return table.astype({key: int for key in ("episode", "steps", "episode_len") if key in table})


def _natural_order(key: tuple[Any, ...]) -> list[list[Any]]:
    """Puts deep_sea/2 before deep_sea/10."""
    pieces = [re.split(r"([0-9]+)", str(part)) for part in key]
    return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in pieces]
