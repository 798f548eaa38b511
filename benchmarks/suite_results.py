"""The suite's results as a CSV file, a line for each run."""

import csv
import dataclasses
import pathlib
from collections.abc import Iterable
from typing import Any

from suite_criteria import Result
from suite_rows import ROWS

Key = tuple[str, str, int]

_COLUMNS = [field.name for field in dataclasses.fields(Result)]
_NUMBERS = {
    **dict.fromkeys(("seed", "episodes", "steps", "reached"), int),
    **dict.fromkeys(("value", "q_ratio", "cpu_seconds"), float),
}


def key(result: Result) -> Key:
    return result.agent, result.row, result.seed


def read(path: pathlib.Path) -> dict[Key, Result]:
    with path.open(newline="", encoding="utf-8") as file:
        try:
            results = [_parse(line) for line in csv.DictReader(file)]
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged, or is not this suite's results.csv ({error!r}). Its columns "
                f"must be {', '.join(_COLUMNS)}, and its rows the suite's."
            ) from None
    return {key(result): result for result in results}


def write(path: pathlib.Path, results: Iterable[Result]) -> None:
    """Replaces the file in one step, so that a kill leaves the old or the new."""
    partial, rows = path.with_suffix(".partial"), list(ROWS)
    with partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for result in sorted(results, key=lambda r: (r.agent, rows.index(r.row), r.seed)):
            fields = dataclasses.astuple(result)
            writer.writerow(f"{x:.7g}" if isinstance(x, float) else x for x in fields)
    partial.replace(path)


def _parse(line: dict[str, str]) -> Result:
    fields: dict[str, Any] = {
        name: _NUMBERS.get(name, str)(line[name]) if line[name] != "" else None for name in _COLUMNS
    }
    if fields["row"] not in ROWS:
        raise KeyError(fields["row"])
    return Result(**fields)
