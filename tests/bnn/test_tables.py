"""Tables as `read_csv` gives them, and numbers at awkward scales, in Python and exported."""

import datetime
import io
import pathlib

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats

from tests.bnn.test_inputs import METHODS
from tfp_dprl import bnn

QUICK = {"num_members": 8, "num_steps": 300, "seed": 0}
PRICES = {"Oslo": 0.0, "São Paulo": 4.0, "NA city": 8.0}


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, rows), "D")
    table = pd.DataFrame(
        {
            "floor area": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "City": rng.choice(list(PRICES), rows),
            "new": rng.choice(np.array([True, False, None]), rows),
            "sold": days.strftime("%d.%m.%Y"),
            "id": [f"{seed}-{row}x" for row in range(rows)],
        }
    )
    y = table["floor area"].fillna(3) + table["City"].map(PRICES) + 2 * table["new"].eq(True)
    y += 2 * (days.dayofweek >= 5) + 0.2 * rng.normal(size=rows)
    return pd.read_csv(io.StringIO(table.to_csv(index=False))), y


X, Y = sales(100, 1)


@pytest.fixture(scope="module")
def fit():
    return bnn.fit_dp(*sales(600, 0), **QUICK | {"num_steps": 600})


@pytest.mark.medium
def test_every_kind_of_column_is_learnt(fit):
    assert bnn.evaluate(fit, X, Y)["rmse"] < 0.5  # The least of the four effects is 0.9.


def test_dtypes_order_and_spaces_change_nothing(fit):
    others = [
        X.convert_dtypes().iloc[:, ::-1].set_axis(range(500, 600)),
        X.assign(City=(X["City"] + " ").astype("category"), extra=1),
        X.assign(sold=pd.to_datetime(X["sold"], dayfirst=True), new=X["new"].astype(float)),
    ]
    for other in others:
        np.testing.assert_array_equal(fit.functions(other), fit.functions(X))
    with pytest.raises(ValueError, match="text in column 'floor area': big"):
        fit.predict(X.assign(**{"floor area": "big"}))


def test_an_unseen_category_or_gap_widens_the_prediction(fit):
    for city in ("Lima", None):
        predictive = fit.predict(X.assign(City=city))
        np.testing.assert_allclose(predictive.stddev(), np.std(list(PRICES.values())), rtol=0.25)
    assert np.all(fit.predict(X.assign(sold=None)).stddev() > 0.2)


def test_the_encoding_is_saved_and_exported(fit, tmp_path):
    fit.save(tmp_path / "fit")
    bnn.load(tmp_path / "fit").export(tmp_path / "model")
    model, x = tf.saved_model.load(tmp_path / "model"), X.replace({"Oslo": "Lima"})
    columns = {
        "floor area": tf.constant(x["floor area"]),
        "City": tf.constant(list(x["City"])),
        "new": tf.constant(x["new"].astype(float)),
        "sold": tf.constant(list(pd.to_datetime(x["sold"], dayfirst=True).astype(str))),
        "id": tf.constant(list(x["id"])),
    }
    keywords = {name.replace(" ", "_"): column for name, column in columns.items()}
    for served in (model.predict_columns(columns), model.signatures["serving_default"](**keywords)):
        np.testing.assert_allclose(served["mean"], fit.predict(x).mean(), atol=1e-4)
        np.testing.assert_allclose(served["stddev"], fit.predict(x).stddev(), rtol=1e-3)


def orders(rows, seed):
    """Each column adds a term with a deviation of 1 to y."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(size=(6, rows))
    days, hours, months, codes = (z[:4] * [[900], [500], [40], [3]]).astype(int)
    times = pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(z[4] * 25, "D")
    table = {
        "placed": (pd.Timestamp("2021-03-14") + pd.to_timedelta(days, "D")).strftime("%m/%d/%y"),
        "wait": pd.Series([datetime.timedelta(hours=int(h)) for h in hours], dtype=object),
        "billed": pd.period_range("2009-01", periods=40, freq="M")[months],
        "code": np.array(["007", "012", "A1"])[codes],
        "seen": times.floor("min"),
        "price": [f"${3000 * share:,.2f}" for share in z[5]],
        "note": None,
    }
    y = 3.5 * (z[0] + z[1] + z[2] + z[5]) + 2 * (codes == 0) + 1.4 * np.sin(times.hour / 3.82)
    return pd.DataFrame(table), y.to_numpy()


@pytest.fixture(scope="module")
def estimator():
    options = {"learning_rate": 0.05}
    model = bnn.Regressor(network=[], num_members=3, num_steps=300, options=options, random_state=0)
    return model.fit(*orders(300, 0))


def test_columns_keep_their_meaning_in_any_form(estimator):
    x, y = orders(60, 1)
    expected = estimator.predict(x)
    assert np.std(expected - y) < 0.3
    others = [
        pd.read_csv(io.StringIO(x.to_csv(index=False))),
        x.assign(seen=x["seen"].dt.tz_convert("Asia/Tokyo"), note=np.arange(60) * 1e3),
        x.assign(code=[{"007": 7.0, "012": 12}.get(code, code) for code in x["code"]], note="late"),
        x.assign(billed=x["billed"].dt.start_time).rename(columns=lambda name: f"{name.title()} "),
    ]
    for other in others:
        np.testing.assert_allclose(estimator.predict(other), expected, atol=1e-9)
    with pytest.raises(ValueError, match="no zone in column 'seen'"):
        estimator.predict(x.assign(seen=x["seen"].dt.tz_localize(None)))


def test_a_daily_cycle_outlasts_a_change_of_clocks(estimator):
    x = orders(24, 1)[0]
    days = [
        pd.date_range(d, periods=24, freq="h", tz="Europe/Oslo")
        for d in ("2024-03-25", "2024-04-01")
    ]
    winter, summer = (estimator.predict(x.assign(seen=day)) for day in days)
    assert np.ptp(summer - winter) < 1e-3  # An hour's shift would give 0.7.


@pytest.mark.medium
def test_a_saved_fit_and_its_export_take_the_raw_columns(estimator, tmp_path):
    x = orders(60, 1)[0]
    estimator.fit_.save(tmp_path / "fit")
    bnn.load(tmp_path / "fit").export(tmp_path / "model")
    model = tf.saved_model.load(tmp_path / "model")
    text = {name: tf.constant([str(v) for v in x[name].replace("007", "7")]) for name in x}
    text["note"] = tf.ones(60, tf.float64)
    seconds = text | {"wait": tf.constant([wait.total_seconds() for wait in x["wait"]], tf.float64)}
    for served in (model.predict_columns(text), model.signatures["serving_default"](**seconds)):
        np.testing.assert_allclose(served["mean"], estimator.predict(x), atol=1e-4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="column price"):
        model.predict_columns(text | {"price": tf.fill([60], "12 kg")})


def test_a_fit_of_format_2_predicts_what_it_did(tmp_path):
    """The file and its predictions are those of release 0.2.0."""
    folder = pathlib.Path(__file__).parent / "format_2"
    x = pd.read_csv(folder / "rows.csv")
    x["wait"] = pd.to_timedelta(x["wait"])
    bnn.load(folder / "fit.npz").save(tmp_path / "again")
    for path in (folder / "fit.npz", tmp_path / "again"):
        np.testing.assert_allclose(bnn.load(path).predict(x).mean(), x["predicted"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fit_fn", METHODS)
def test_every_method_takes_such_a_table(fit_fn, tmp_path):
    fit = fit_fn(X, np.exp(Y / 2), **METHODS[fit_fn])
    fit.save(tmp_path / "fit")
    scores = bnn.evaluate(fit, X, np.exp(Y / 2))
    assert np.isfinite(list(scores.values())).all()
    assert bnn.evaluate(bnn.load(tmp_path / "fit"), X, np.exp(Y / 2)) == scores


@pytest.mark.parametrize(
    "fit_fn",
    [
        lambda x, y: bnn.fit_dp(x, y, **QUICK),
        pytest.param(
            lambda x, y: bnn.fit_smc(x, y, network=[12], num_final_moves=1500, seed=0),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_noise_follows_x(fit_fn):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 1500)
    fit, grid = fit_fn(x, rng.normal(np.sin(2 * x), 0.2 * np.exp(1.5 * x))), np.r_[-0.8, 0, 0.8]
    noise = np.sqrt(fit.uncertainty(grid).aleatoric)
    np.testing.assert_allclose(noise, 0.2 * np.exp(1.5 * grid), rtol=0.25, atol=0.015)


@pytest.mark.slow
def test_smc_does_not_pass_off_what_is_hard_to_learn_as_noise():
    """Half the rows are noisier and have a zigzag. Ignoring it leaves an error of 0.35."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(2, size=600), rng.integers(6, size=600), rng.uniform(size=600)]
    truth = 4 * x[:, 0] + x[:, 2] + x[:, 0] * (x[:, 1] % 2)
    fit = bnn.fit_smc(x, rng.normal(truth, 0.01 + 0.1 * x[:, 0]), seed=0)
    assert np.std(fit.predict(x).mean() - truth) < 0.12


@pytest.mark.medium
def test_a_skewed_target_gets_a_skewed_prediction_in_its_own_units():
    rng = np.random.default_rng(0)
    x, grid = rng.uniform(-1, 1, 6000), np.r_[-0.7, 0.7]
    y = 1e3 * rng.lognormal(x, 0.8)
    fit, truth = bnn.fit_dp(x, y, **QUICK), stats.lognorm(0.8, scale=1e3 * np.exp(grid))
    predictive = fit.predict(grid)
    np.testing.assert_allclose(predictive.mean(), truth.mean(), rtol=0.2)
    np.testing.assert_allclose(fit.interval(grid, 0.8), truth.interval(0.8), rtol=0.15, atol=60)
    np.testing.assert_allclose(predictive.cdf(fit.interval(grid)[1]), 0.95, atol=1e-3)
    nll = -np.mean(fit.predict(x).log_prob(y))
    assert bnn.evaluate(fit, x, y)["nll"] == pytest.approx(nll, abs=1e-3)
    assert nll == pytest.approx(
        -stats.lognorm(0.8, scale=1e3 * np.exp(x)).logpdf(y).mean(), abs=0.04
    )


@pytest.mark.medium
def test_offsets_tiny_spreads_constants_and_outliers(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (900, 4))
    x = np.c_[1.7e9 + 50 * z[:, 0], 1e-30 * z[:, 1], np.exp(8 * z[:, 2]), z[:, 3], 0.1 * z / z]
    truth = 1.7e9 + z.sum(1)
    y = truth + 0.05 * rng.normal(size=900)
    x[0, 3], y[1] = 1e12, -1e9
    fit = bnn.fit_dp(x[:800], y[:800], **QUICK | {"num_steps": 800})
    predictive = fit.predict(x[800:])
    assert np.sqrt(np.mean(np.square(predictive.mean() - truth[800:]))) < 0.35  # Of 1.15.
    fit.export(tmp_path)
    served = tf.saved_model.load(tmp_path).signatures["serving_default"](x=tf.constant(x[800:]))
    np.testing.assert_allclose(served["mean"], predictive.mean(), rtol=0, atol=1e-3)
    np.testing.assert_allclose(served["stddev"], predictive.stddev(), rtol=1e-2)


def test_weights_give_the_weighted_least_squares():
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(size=60), rng.integers(0, 2, 60) * rng.uniform(1e3, 1e4, 60)
    y = np.where(weights > 0, np.sin(6 * x), np.nan)
    options = {"network": [], "early_stopping": False, "learning_rate": 0.05}
    fit = bnn.fit_ensemble(x, y, sample_weight=weights, **options, **QUICK)
    line = np.polyfit(x, np.nan_to_num(y), 1, w=np.sqrt(weights))
    np.testing.assert_allclose(fit.predict([0.0, 1.0]).mean(), np.polyval(line, [0, 1]), atol=0.03)
