"""What users pass to `mixtures.fit`, and what they ask of the result."""

import numpy as np
import pandas as pd
import pytest
import tensorflow_probability as tfp
from scipy import integrate, stats
from sklearn.metrics import adjusted_rand_score

from tfp_dprl import bnn, distributions, mixtures, plots
from tfp_dprl.mixtures import _gaps, _moments

pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")

RNG = np.random.default_rng(0)
TRUTH = np.repeat([1, 0, 2], [60, 120, 30])
X = np.array([[0, 0], [9, 0], [0, 9]])[TRUTH] + RNG.normal(size=(210, 2))
TABLE = pd.DataFrame({"time": 1.7e9 + 60 * X[:, 0], "$mass$": X[:, 1] / 1e6})
QUICK = {"num_chains": 2, "num_warmup": 40, "num_draws": 40, "seed": 0}


@pytest.fixture(scope="module")
def fit():
    return mixtures.fit(TABLE, num_warmup=100, seed=0)


def test_it_finds_the_clusters_in_any_units(fit):
    fit.check()
    np.testing.assert_array_equal(fit.labels, TRUTH)
    np.testing.assert_array_equal(fit.classify(TABLE.assign(z="a").iloc[:, ::-1]), TRUTH)
    assert abs(fit.similarity([0, 1, 60, 209]) - (np.c_[[1, 1, 0, 2]] == [1, 1, 0, 2])).max() < 0.2
    truth = stats.norm.logpdf(X - np.array([[0, 0], [9, 0], [0, 9]])[TRUTH]).sum(1)
    truth += np.log(np.bincount(TRUTH)[TRUTH] / 210) - np.log(60 / 1e6)
    assert np.mean(fit.predictive().log_prob(TABLE)) == pytest.approx(truth.mean(), abs=0.08)


def test_gaps_are_integrated_out(tmp_path):
    rng = np.random.default_rng(1)
    truth = np.repeat([0, 1], [450, 150])
    x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 600) + np.c_[truth] * [0, 9]
    # Only the second column tells the clusters apart. It is lost mostly where the first is high.
    is_lost = rng.random(600) < np.where(x[:, 0] > 0, 0.6, 0.05)
    x[is_lost, 1], x[0] = np.nan, np.nan
    mixtures.fit(x, **QUICK | {"num_warmup": 100, "num_draws": 100}).save(tmp_path / "fit")
    fit = mixtures.load(tmp_path / "fit")
    # Complete rows alone would put the mean of the first column at -0.33.
    np.testing.assert_allclose(fit.predictive().mean(), [0, 2.25], atol=0.25)
    assert fit.membership()[is_lost, 0].mean() == pytest.approx(0.75, abs=0.1)
    found = fit.membership([[np.nan, 9], [0, np.nan], [np.nan, np.nan], [0, 0]])
    np.testing.assert_allclose(found[:, 0], [0, 0.75, 0.75, 1], atol=0.1)
    plots.clusters(fit, [1])


def test_a_row_with_gaps_has_the_marginal_density():
    rng = np.random.default_rng(0)
    base, rows = _moments.Base(1.0, np.eye(3), 6.0), _moments.Rows(rng.normal(size=(9, 3)))
    moments, vectors = rows.moments(np.zeros(9, int), 1), np.array([[1, 0.5, np.nan, -1]])
    (form,), level = base.draw(moments, rng)
    covariance, known = np.linalg.inv(form[1:, 1:]), np.ix_([0, 2], [0, 2])
    normal = stats.multivariate_normal((-covariance @ form[1:, 0])[::2], covariance[known])
    (block,) = _gaps.Gaps(vectors).blocks(1)
    np.testing.assert_allclose(block.log_marginals(form[None]) + level, normal.logpdf([0.5, -1]))
    _, (df,), (loc,), (root,) = base.predictive(moments, np.ones(1))
    student = stats.multivariate_t(loc[::2], (root @ root.T)[known], df)
    np.testing.assert_allclose(
        base.log_predictive_of_known(moments, vectors), student.logpdf([0.5, -1])
    )


def test_save_and_load(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = mixtures.load(tmp_path / "fit")
    assert repr(loaded) == repr(fit) and loaded.r_hat == fit.r_hat
    np.testing.assert_array_equal(loaded.classify(TABLE.iloc[:, ::-1]), fit.labels)
    np.testing.assert_array_equal(*(f.predictive().log_prob(TABLE[:5]) for f in (fit, loaded)))
    with pytest.raises(ValueError, match=r"not a file written by Fit\.save"):
        bnn.load(tmp_path / "fit")


def test_the_plot_shows_the_rows_by_cluster(fit):
    ax = plots.clusters(fit, ["$mass$", 0])
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), TABLE.iloc[:, ::-1])
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3
    assert not ax.xaxis.label.get_parse_math()
    with pytest.raises(ValueError, match="one or two of"):
        plots.clusters(fit, ["speed"])


def test_one_column_has_a_scalar_density():
    fit = mixtures.fit(distributions.galaxy_velocities(), **QUICK)
    grid = np.linspace(-2e4, 6e4, 2000)
    assert integrate.trapezoid(fit.predictive().prob(grid), grid) == pytest.approx(1, abs=0.01)
    assert float(fit.predictive().cdf(15_000.0)) == pytest.approx(7 / 82, abs=0.02)
    assert plots.clusters(fit).lines[0].get_ydata().max() > 1e-4


def test_a_weight_is_a_number_of_copies():
    counts = RNG.integers(0, 3, len(X))
    weighted = mixtures.fit(X, sample_weight=counts, **QUICK)
    copied = mixtures.fit(np.repeat(X, counts, 0), **QUICK)
    np.testing.assert_array_equal(weighted.concentration, copied.concentration)
    assert adjusted_rand_score(TRUTH, weighted.labels) > 0.95  # Rows of weight 0 too.


def test_a_histogram_gives_the_density_behind_it():
    grid = np.arange(-4, 13, 0.5)
    truth = 0.7 * stats.norm.pdf(grid) + 0.3 * stats.norm.pdf(grid - 8)
    fit = mixtures.fit(grid, sample_weight=500 * truth, **QUICK)
    np.testing.assert_allclose(fit.predictive().prob(grid), truth, atol=0.02)


def test_dependent_columns_rounding_and_an_outlier():
    x = np.c_[X.round(), X.round().sum(1)]
    x[0] = 9999
    assert adjusted_rand_score(TRUTH, mixtures.fit(x, **QUICK).labels) > 0.9


@pytest.mark.medium
@pytest.mark.parametrize(
    "points", [[3, 40], [0, 1], [0.25, 7.5, 100], [10, 20, 30], [[3, 5], [40, 9]]], ids=str
)
def test_a_few_repeated_values_are_a_cluster_each(points):
    truth = np.repeat(range(len(points)), [70, 60, 50][: len(points)])
    np.testing.assert_array_equal(mixtures.fit(np.array(points)[truth], **QUICK).labels, truth)


@pytest.mark.parametrize("step", [1, 2.5])
def test_a_coarsely_rounded_normal_is_one_cluster(step):
    x = step * np.random.default_rng(0).normal(size=200).round()
    assert not mixtures.fit(x, **QUICK).labels.any()


def test_times_and_units_keep_their_meaning(tmp_path):
    times = pd.Timestamp("2024-06-01", tz="Europe/Oslo") + pd.to_timedelta(X[:, 0], "h")
    table = pd.DataFrame({"time": times, "mass": [f"{value:.2f} kg" for value in X[:, 1]]})
    mixtures.fit(table, **QUICK).save(tmp_path / "fit")
    fit = mixtures.load(tmp_path / "fit")
    elsewhere = table.assign(time=times.tz_convert("Asia/Tokyo").astype(str), mass=X[:, 1])
    np.testing.assert_array_equal(fit.classify(elsewhere), TRUTH)
    with pytest.raises(ValueError, match="no zone in column 'time'"):
        fit.classify(table.assign(time=times.tz_localize(None)))


def test_chains_that_disagree_say_so():
    with pytest.warns(RuntimeWarning, match="chains disagree"):
        fit = mixtures.fit(X, num_warmup=0, num_draws=6, seed=0)
    assert not fit.converged
    with pytest.raises(mixtures.ConvergenceError, match="Raise num_warmup"):
        fit.check()


def base(**changes):
    fields = {"mean": 0, "mean_precision": 1, "scale": 1, "df": 3}
    return mixtures.NormalInverseWishart(**fields | changes)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (TABLE.assign(city="Oslo"), {}, "text .* column 'city'"),
        (TABLE.assign(dose=np.nan), {}, "missing values in column 'dose'"),
        (TABLE.assign(year=0.1 * X[:, 0] / X[:, 0]), {}, r"constant column .* \['year'\]"),
        (np.r_[X, [[0, 1e30]]], {}, "1e\\+30 in column 1"),
        (X[:1], {}, "at least 2 rows"),
        (X[..., None], {}, r"\[rows, columns\]"),
        (np.zeros([2, 20_000]), {}, "the limit is"),
        (X, {"sample_weight": np.full(210, 1e12)}, "scale sample_weight down"),
        (X, {"sample_weight": np.full(210, 1 / 210)}, "do not normalise"),
        (X, {"sample_weight": -np.ones(210)}, "negative"),
        (X, {"sample_weight": [1, 2]}, "each of the 210 rows"),
        (X, {"concentration": 0}, "concentration must be"),
        (X, {"concentration": tfp.distributions.Normal(0.0, 1.0)}, "tfd.Gamma"),
        (X, {"base": base(df=1)}, "df must be"),
        (X, {"base": base(scale=[[1, 2], [2, 1]])}, "positive definite"),
        (X, {"base": base(mean=[1, 2, 3])}, "mean must be"),
        (X, {"num_draws": 1}, "num_draws must be"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        mixtures.fit(x, **options)
