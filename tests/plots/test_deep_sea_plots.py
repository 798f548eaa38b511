import numpy as np
import pytest
from matplotlib.figure import Figure

from tfp_dprl import plots


def test_the_map_hides_what_cannot_be_reached():
    ax = plots.deep_sea_map([[3, 9], [0, 1]], ax=Figure().subplots(), log=True)
    assert ax.images[-1].get_array().tolist() == [[3, None], [None, 1]]
    with pytest.raises(ValueError, match="size, size"):
        plots.deep_sea_map(np.ones((2, 3)))


def test_an_unsolved_run_counts_as_never_solved():
    ax = plots.episodes_to_solve(
        [10, 10, 10, 20, 20],
        [50, 70, 5, 90, 100],
        solved=[True, True, False, True, False],
        ax=Figure().subplots(),
    )
    assert ax.lines[0].get_ydata().tolist() == [70, None]
