"""The two CSV files that grow by a line with each episode."""

import pathlib
from collections.abc import Iterable
from typing import Any

from tfp_dprl.experiments.run_folders import files

EPISODES = "episodes.csv"
BSUITE = "bsuite.csv"

_COLUMNS = ("episode", "steps", "return", "seconds")
_BSUITE_COLUMNS = ("steps", "episode", "total_return", "episode_len", "episode_return")


class EpisodeLog:
    """Takes rows: an episode's `steps`, `return`, `seconds` and bsuite's `totals`.

    The files are written afresh from the checkpoint's rows on resuming. That drops a
    half-written line, and the episodes that are about to be played again.
    """

    def __init__(
        self, folder: pathlib.Path, rows: Iterable[dict[str, Any]], totals: Iterable[str] | None
    ) -> None:
        """`totals` names bsuite's running totals; it is None outside bsuite."""
        self._episodes = self._steps = 0
        self._total_return = 0.0
        headers = {EPISODES: _line(_COLUMNS)}
        if totals is not None:
            headers[BSUITE] = _line([*_BSUITE_COLUMNS, *totals])
        self._paths = {name: folder / name for name in headers}
        earlier = [headers, *map(self._take, rows)]
        for name, path in self._paths.items():
            files.write(path, b"".join(lines[name] for lines in earlier))

    def add(self, row: dict[str, Any]) -> None:
        lines = self._take(row)
        for name, path in self._paths.items():
            with path.open("ab") as file:
                file.write(lines[name])

    def _take(self, row: dict[str, Any]) -> dict[str, bytes]:
        self._episodes += 1
        self._steps += row["steps"]
        self._total_return += row["return"]
        # Rewards are float32, so further digits would only show their rounding.
        episode, episode_return = self._episodes, f"{row['return']:.7g}"
        totals = [f"{total:.10g}" for total in (self._total_return, *row["totals"].values())]
        return {
            EPISODES: _line([episode, row["steps"], episode_return, f"{row['seconds']:.6f}"]),
            BSUITE: _line(
                [self._steps, episode, totals[0], row["steps"], episode_return, *totals[1:]]
            ),
        }


def _line(values: Iterable[Any]) -> bytes:
    return (",".join(map(str, values)) + "\n").encode()
