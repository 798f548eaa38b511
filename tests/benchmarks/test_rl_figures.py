"""The committed points of each study redraw its figure, and agree with its table of runs."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.papers.figures import TABLES, draw
from benchmarks.papers.pictures import CURVES, FIGURES


@pytest.mark.parametrize("study", [study for study in FIGURES if FIGURES[study] is CURVES])
def test_curves_have_every_run_of_the_table(study):
    table = pd.read_csv(TABLES / f"{study}.csv")
    panels = draw(study, TABLES).axes
    assert {ax.get_title() for ax in panels} == set(table["environment"])
    for ax in panels:
        runs = table[table["environment"] == ax.get_title()]
        assert set(runs["episodes"]) <= {len(line.get_xdata()) for line in ax.lines}
        if "deep_sea" in ax.get_title():
            solved = runs.groupby("agent")["solved_episode"]
            labels = [f"{agent}: {at.count()} of {len(at)} solved" for agent, at in solved]
            assert ax.get_legend_handles_labels()[1] == labels


def test_maps_have_a_visit_for_every_step():
    images = [image for ax in draw("smc-figure-5", TABLES).axes for image in ax.images]
    visits = [
        i.get_array() for i in images if i.colorbar and "visits" in i.colorbar.ax.get_ylabel()
    ]
    steps = pd.read_csv(TABLES / "smc-figure-5.csv")["total_steps"]
    assert [np.nansum(cells) for cells in visits] == list(steps)
