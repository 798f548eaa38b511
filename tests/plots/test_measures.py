import numpy as np
import pytest
import tensorflow_probability as tfp
from matplotlib.figure import Figure
from scipy import stats

from tfp_dprl import plots
from tfp_dprl.distributions import BayesianBootstrap, DirichletProcess, DiscreteMeasure

PRIOR = DirichletProcess(5.0, tfp.distributions.Normal(0.0, 1.0))


def test_the_cdf_band_of_a_prior_has_the_quantiles_of_a_beta():
    ax, count = Figure().subplots(), 4000
    draws = PRIOR.sample(count, seed=(0, 0))
    assert plots.cdf_bands(draws, [0.5], levels=[0.8], num_curves=3, ax=ax) is ax
    exact = stats.beta(5 * stats.norm.cdf(0.5), 5 * stats.norm.sf(0.5))
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    probabilities = exact.cdf([heights.min(), heights.max()])
    np.testing.assert_allclose(probabilities, [0.1, 0.9], atol=4 * np.sqrt(0.09 / count))
    mean, *curves = ax.lines
    assert mean.get_ydata()[0] == pytest.approx(exact.mean(), abs=4 * exact.std() / count**0.5)
    assert len(curves) == 3


@pytest.mark.parametrize("data", [[1, 2, 7], [3.0], np.array([0.5, 2.0])])
def test_the_default_grid_spans_the_whole_rise(data):
    draws = BayesianBootstrap(data).sample(50, seed=(0, 0))
    mean = plots.cdf_bands(draws, ax=Figure().subplots()).lines[0].get_ydata()
    assert (mean[0], mean[-1]) == (0, 1)


@pytest.mark.parametrize(("by_atom", "positions"), [(False, [1, 2]), (True, [7, -1])])
def test_stems_have_normalised_heights(by_atom, positions):
    ax = Figure().subplots()
    draw = DiscreteMeasure(np.log([3.0, 1.0]), [7.0, -1.0])
    assert plots.stick_weights(draw, by_atom=by_atom, ax=ax) is ax
    tops = [segment[1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(tops, np.transpose([positions, [0.75, 0.25]]), rtol=1e-6)


def test_a_log_scale_shows_weights_that_float32_cannot_hold():
    draw = DiscreteMeasure([0.0, -300.0], [0.0, 1.0])
    ax = plots.stick_weights(draw, log=True, ax=Figure().subplots())
    assert ax.get_yscale() == "log"
    np.testing.assert_allclose(np.log(ax.lines[0].get_ydata()), [0, -300])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda many: plots.cdf_bands(PRIOR), r"process.sample\(200\)"),
        (lambda many: plots.cdf_bands(many[0]), r"process.sample\(200\)"),
        (lambda many: plots.cdf_bands(many, [np.nan]), "finite"),
        (lambda many: plots.cdf_bands(many, levels=[90]), "between 0 and 1"),
        (lambda many: plots.cdf_bands(many, num_curves=-1), "num_curves"),
        (lambda many: plots.stick_weights(many), "one drawn measure"),
        (lambda _: plots.stick_weights(DiscreteMeasure([0.0], [[1, 2]]), by_atom=True), "scalar"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(PRIOR.sample(2, seed=(0, 0)))
