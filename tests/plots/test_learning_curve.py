import numpy as np
import pytest
from matplotlib.figure import Figure

from tfp_dprl import plots


def test_mean_and_standard_error_end_with_the_shortest_run():
    ax = Figure().subplots()
    assert plots.learning_curve([[0, 2, 4], [2, 4, 6, 8]], ax=ax, window=2) is ax
    mean, _, longer = ax.lines
    np.testing.assert_allclose(mean.get_xydata(), [[1, 1], [2, 2], [3, 4]])
    np.testing.assert_allclose(longer.get_ydata(), [2, 3, 5, 7])
    band = ax.collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 3, 1]) == {3, 5}


@pytest.mark.parametrize("runs", [[], [[]], [1.0, 2.0]])
def test_runs_must_be_sequences(runs):
    with pytest.raises(ValueError, match="per seed"):
        plots.learning_curve(runs)
