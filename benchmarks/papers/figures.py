"""Plays the runs behind docs/results.md, and writes each study's table and figure.

    python -m benchmarks.papers.figures STUDY ... [--runs runs/results] [--out docs/images]

Studies share their runs. Repeating a command skips the finished ones and resumes the rest.
`--redraw` plays nothing, and draws the figures from the points that are among the tables.
"""

import argparse
import pathlib
import sys

import pandas as pd

from benchmarks.papers.pictures import FIGURES, MAPS
from benchmarks.papers.runs import STUDIES
from benchmarks.pictures import save
from tfp_dprl import experiments
from tfp_dprl.experiments.reports import reporting, results

TABLES = pathlib.Path(__file__).parents[1] / "results"


def play(study, folder, workers):
    sweeps = {folder: STUDIES[study]}
    if FIGURES.get(study) is MAPS:  # One run at several lengths needs a folder for each.
        sweeps = {folder / f"{study}-{config.episodes}": [config] for config in STUDIES[study]}
    outcomes = [
        outcome
        for out, part in sweeps.items()
        for outcome in experiments.sweep(part, out, workers=workers, progress=True)
    ]
    if failed := [f"{outcome.folder}: {outcome.error}" for outcome in outcomes if outcome.error]:
        sys.exit("\n".join(failed))
    return [results.find(outcome.folder)[0][0] for outcome in outcomes]


def points_file(study, tables):
    return tables / f"{study}-points.csv.gz"


def tabulate(study, runs, tables):
    table = reporting.run_table(runs).drop(columns=["status", "seconds"]).round(2)
    print(study, table.to_string(index=False), reporting.overview(runs), sep="\n\n")
    table.to_csv(tables / f"{study}.csv", index=False)
    if study in FIGURES:
        points = pd.concat(map(FIGURES[study].points, runs))
        undated = {"method": "gzip", "mtime": 0}
        points.to_csv(
            points_file(study, tables), index=False, float_format="%.4g", compression=undated
        )


def draw(study, tables):
    return FIGURES[study].draw(pd.read_csv(points_file(study, tables)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--runs", type=pathlib.Path, default="runs/results")
    parser.add_argument("--out", type=pathlib.Path, default="docs/images")
    parser.add_argument("--tables", type=pathlib.Path, default=TABLES)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--redraw", action="store_true")
    options = parser.parse_args()
    if options.redraw and not set(options.studies) <= set(FIGURES):
        parser.error(f"--redraw takes the studies that have a figure: {', '.join(FIGURES)}")
    for folder in (options.out, options.tables):
        folder.mkdir(parents=True, exist_ok=True)
    for study in options.studies:
        if not options.redraw:
            tabulate(study, play(study, options.runs, options.workers), options.tables)
        if study in FIGURES:
            save(draw(study, options.tables), options.out / f"{study}.png", dpi=100)


if __name__ == "__main__":
    main()
