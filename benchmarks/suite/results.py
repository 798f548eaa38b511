"""The results as a CSV file. Lines are only added, and a run's last line is the one that counts."""

import csv
import dataclasses
import pathlib
from typing import Any

from benchmarks.suite.measure import Outcome

Key = tuple[str, str, int]


@dataclasses.dataclass(frozen=True)
class Result:
    """One run. `label` names a set of results, and `player` says what played them."""

    label: str
    player: str
    row: str
    seed: int
    budget: int
    outcome: Outcome

    @property
    def key(self) -> Key:
        return self.label, self.row, self.seed


_OF_RUN = ["label", "player", "row", "seed", "budget"]
_OF_OUTCOME = [field.name for field in dataclasses.fields(Outcome)]
_NUMBERS = {
    **dict.fromkeys(("seed", "budget", "steps", "episodes", "played"), int),
    **dict.fromkeys(("regret", "final", "cpu_seconds", "evaluation_seconds"), float),
}


def read(path: pathlib.Path) -> dict[Key, Result]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        try:
            results = [_parse(line) for line in csv.DictReader(file)]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged, or does not hold this suite's results ({error!r}). Its "
                f"columns must be {', '.join(_OF_RUN + _OF_OUTCOME)}."
            ) from None
    return {result.key: result for result in results}


def append(path: pathlib.Path, result: Result) -> None:
    """In one write, so that several commands can fill one file."""
    *fields, outcome = dataclasses.astuple(result)
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(_OF_RUN + _OF_OUTCOME)
        writer.writerow(f"{x:.5g}" if isinstance(x, float) else x for x in [*fields, *outcome])


def _parse(line: dict[str, str]) -> Result:
    def cells(names: list[str]) -> dict[str, Any]:
        return {n: _NUMBERS.get(n, str)(line[n]) if line[n] != "" else None for n in names}

    return Result(**cells(_OF_RUN), outcome=Outcome(**cells(_OF_OUTCOME)))
