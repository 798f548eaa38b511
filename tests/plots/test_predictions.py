import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from tfp_dprl import bnn, plots

X = pd.DataFrame({"fixed": 1.0, "dose": [3.0, 1.0, 2.0]})
QUICK = {"network": [], "num_steps": 20, "seed": 0}


@pytest.fixture(scope="module")
def fit():
    return bnn.fit_ensemble(X, [6.0, 2.0, 4.0], noise=0.5, num_members=5, **QUICK)


def edges(ax, position):
    band = ax.collections[0].get_paths()[0].vertices
    return np.unique(band[band[:, 0] == position, 1])


def test_the_band_holds_its_share_of_the_predictive_distribution(fit):
    ax = Figure().subplots()
    assert plots.predictive_bands(fit, X, column="dose", levels=[0.8], ax=ax) is ax
    functions = fit.functions(X).numpy()[..., 0]
    (mean,) = ax.lines
    np.testing.assert_array_equal(mean.get_xdata(), [1, 2, 3])
    np.testing.assert_allclose(mean.get_ydata(), functions.mean(0)[[1, 2, 0]], rtol=1e-5)
    below = stats.norm(functions[:, :1], 0.5).cdf(edges(ax, 3)).mean(0)
    np.testing.assert_allclose(below, [0.1, 0.9], atol=1e-4)


def test_without_noise_the_band_is_that_of_the_functions(fit):
    ax = Figure().subplots()
    plots.predictive_bands(fit, X, column=1, levels=[0.5], with_noise=False, num_functions=9, ax=ax)
    np.testing.assert_allclose(edges(ax, 3), np.sort(fit.functions(X)[:, 0, 0])[[1, 3]])
    assert len(ax.lines) == 1 + fit.num_members


@pytest.mark.parametrize("column", [None, "age", 2])
def test_several_columns_need_a_choice(fit, column):
    with pytest.raises(ValueError, match="x has 2 columns"):
        plots.predictive_bands(fit, X, column=column)


def test_classes_have_no_bands():
    with pytest.raises(ValueError, match="needs a regression"):
        plots.predictive_bands(bnn.fit_ensemble(X, ["a", "b", "a"], **QUICK), X, column=1)
