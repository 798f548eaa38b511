"""Every spelling of a column gives the value that it was written from, in NumPy and in a graph."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl import _tables
from tfp_dprl.bnn._graph_strings import GraphStrings

RNG = np.random.default_rng(0)
EPOCH = pd.Timestamp("1970-01-01")
DAYS = pd.Timestamp("2019-12-01") + pd.to_timedelta(RNG.integers(0, 1500, 80), "D")
TIMES = DAYS + pd.to_timedelta(np.r_[0, 720, RNG.integers(0, 1440, 78)], "min")
AMOUNTS = (RNG.choice([-1, 1], 60) * 10 ** RNG.uniform(-1, 7, 60)).round(2)
WAITS = pd.to_timedelta(RNG.integers(-(10**5), 10**6, 40), "s")
OSLO = pd.date_range("2024-03-20", "2024-04-10", freq="5h", tz="Europe/Oslo")


def column(values):
    return pd.Series(values, name="c")


def fitted(values):
    """As a saved fit restores it."""
    reader = _tables.recognise(column(values))
    return _tables.restore(json.loads(json.dumps(_tables.describe(reader))))


def read(fit_values, values=None):
    reader, values = fitted(fit_values), column(fit_values if values is None else values)
    found = reader.read(values)
    if not reader.takes_numbers or isinstance(reader, _tables.Duration):
        text = tf.constant(["" if pd.isna(value) else str(value).strip() for value in values])
        np.testing.assert_allclose(reader.parse(text, GraphStrings("c")), found, rtol=1e-15)
    return found


def seconds(times):
    return (times - EPOCH).total_seconds()


@pytest.mark.parametrize(
    "layout",
    [
        *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%Y", "%m/%d/%Y", "%d. %m. %Y", "%Y/%m/%d"),
        *("%Y%m%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %dth of %B %Y", "%Y-%b-%d"),
        *("%Y年%m月%d日", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S.%f", "%m/%d/%y %I:%M %p", "%c"),
        *("%d/%b/%Y:%H:%M:%S", "%Y%m%dT%H%M%S", "%b %d, %Y at %I:%M%p", "%d.%m.%Y, %H:%M"),
    ],
)
def test_dates(layout):
    times = TIMES if "%M" in layout or layout == "%c" else DAYS
    text = [time.strftime(layout) for time in times]
    expected = np.c_[seconds(times), seconds(times)]
    np.testing.assert_array_equal(read([*text, None]), np.r_[expected, [[np.nan] * 2]])
    for other in (times, times.astype(str), times.astype(object)):
        np.testing.assert_array_equal(read(text, other), expected)
    np.testing.assert_array_equal(fitted(times).read(column(text)), expected)


def test_one_date_is_read_in_the_fitted_order():
    for layout, meant in (("%m/%d/%y", "2021-03-04"), ("%d/%m/%y", "2021-04-03")):
        assert read(DAYS.strftime(layout), ["3/4/21"])[0, 0] == seconds(pd.Timestamp(meant))


def test_years_of_two_digits_stay_in_order():
    births = pd.date_range("1941-01-17", "2006-01-01", freq="211D")
    np.testing.assert_array_equal(read(births.strftime("%m/%d/%y"))[:, 0], seconds(births))


@pytest.mark.parametrize("frequency", ["h", "D", "W", "M", "Q", "Y"])
def test_periods(frequency):
    periods = pd.period_range("2009-01-01", periods=30, freq=frequency)
    for other in (periods, periods.astype(str), periods.start_time):
        np.testing.assert_array_equal(read(periods, other)[:, 0], seconds(periods.start_time))


@pytest.mark.parametrize("layout", ["%Y-%m", "%b %Y", "%m/%Y", "%YM%m", "%Y-Q%q", "Q%q %Y"])
def test_months_and_quarters_as_text(layout):
    periods = pd.period_range("2009-01", periods=30, freq="Q" if "q" in layout else "M")
    np.testing.assert_array_equal(read(periods.strftime(layout))[:, 0], seconds(periods.start_time))
    assert fitted(periods).cycles == ["year"]


@pytest.mark.parametrize("zone", ["Europe/Oslo", "Australia/Lord_Howe", "America/St_Johns", "UTC"])
def test_other_zones_are_put_on_the_fitted_clock(zone):
    later = pd.date_range("2024-09-25", "2024-11-10", freq="30min", tz=zone)
    expected = np.c_[seconds(later.tz_convert(None)), seconds(later.tz_localize(None))]
    for other in (later.tz_convert("Asia/Kolkata"), later.tz_convert("UTC").astype(str)):
        np.testing.assert_array_equal(read(OSLO.tz_convert(zone), other), expected)


def test_text_with_offsets_follows_its_own_clock():
    winter, clock = OSLO[OSLO < "2024-03-30"], seconds(OSLO.tz_localize(None))
    np.testing.assert_array_equal(read(winter.astype(str), OSLO.astype(str))[:, 1], clock)
    np.testing.assert_array_equal(read(OSLO.astype(str), OSLO.tz_convert("UTC"))[:, 1], clock)


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        *("{:.2f} kg".format, "{:,.2f}".format, "${:,.2f}".format, "{:.2f}%".format),
        *("USD {:.2f}".format, "{:+.2f} m²".format, "{:.2f}°C".format, "{:.9e} km/h".format),
        *("{:.2f} sq ft".format, "{:.2f} m".format, " {} ".format),
        lambda v: swapped(f"{v:,.2f} €"),
        lambda v: swapped(f"{v:,.2f}").replace(".", "\u202f"),
        lambda v: f"{v:,.2f}".replace(",", "'").replace("-", "\u2212"),
        lambda v: f"(£{-v:,.2f})" if v < 0 else f"£{v:,.2f}",
        lambda v: f"{-v}-" if v < 0 else f"{v}",
    ],
)
def test_amounts(spell):
    text = [*map(spell, AMOUNTS), "n/a", None]
    np.testing.assert_allclose(read(text), [*AMOUNTS, np.nan, np.nan], rtol=1e-12)


@pytest.mark.parametrize(
    ("fit_values", "values", "expected"),
    [
        (["950", "1,234", "12,34,567"], None, [950, 1234, 1234567]),
        (["$1,200", "$3,400"], ["$950", 12.5], [950, 12.5]),
        (["1 room", "2 rooms"], ["3 rooms", "4"], [3, 4]),
        (["0,125", "1,250"], None, [0.125, 1.25]),
        (["TRUE", "false"], [True, False], [1, 0]),
        ([7, 12], ["007", "12.0", "1,234.5"], [7, 12, 1234.5]),
        (["90 min", "2 h", "1h 30m", "PT1H5S", "1.5 days"], None, [5400, 7200, 5400, 3605, 129600]),
        (["12:05 AM", "12:30 pm", "3 pm"], None, [300, 45000, 54000]),
        (["3:25.5", "1:02:03"], None, [205.5, 3723]),
        ([datetime.time(8, 30), datetime.time(17)], ["09:15", datetime.time(1)], [33300, 3600]),
    ],
)
def test_single_values(fit_values, values, expected):
    np.testing.assert_array_equal(read(fit_values, values), expected)


def test_durations():
    objects = column(list(WAITS.to_pytimedelta())).astype(object)
    forms = [WAITS, objects, WAITS.astype(str), [str(w) for w in WAITS.to_pytimedelta()]]
    for fit_values in forms:
        for values in forms:
            np.testing.assert_array_equal(read(fit_values, values), WAITS.total_seconds())


@pytest.mark.parametrize(
    ("levels", "values", "expected"),
    [
        (["007", "012", "A1"], [7, 12, 5], ["007", "012", None]),
        (["007", "012", None], [7.0, np.nan], ["007", ""]),
        (["7", "12"], ["007", "12.0", " 7"], ["7", "12", "7"]),
        (["7.0", "7", "x"], [7, "7.0"], ["7", "7"]),
        (["007", "7"], ["007", "7"], ["007", "7"]),
        (["1.50", "none", "low"], [1.5], ["1.50"]),
        (pd.Categorical([7, 12]), ["007", 12.0], ["7", "12"]),
        (pd.Categorical([True, False]), [1.0, "false"], ["True", "False"]),
        (["Zürich", "Oslo"], ["Zu\u0308rich", "OSLO", "Lima"], ["Zürich", "Oslo", None]),
        (["AA", "Aa", "aa"], ["Aa", "aa", "aA"], ["Aa", "aa", None]),
    ],
)
def test_codes_and_labels(levels, values, expected):
    known = fitted(levels).levels
    assert [None if np.isnan(i) else known[int(i)] for i in read(levels, values)] == expected


@pytest.mark.parametrize(
    "values",
    [
        [f"{code:05}" for code in range(0, 99_999, 999)],
        [f"{n} {street} St" for n, street in enumerate(["Elm", "Oak", "Mill", "High", "Bay"] * 9)],
        [f"{row}{seat}" for row in range(1, 9) for seat in "ABCDEF"],
        [f"SKU-{number}" for number in range(40)],
        [f"{year}-{year % 100 + 1}" for year in range(2012, 2030)],
        ["2WD", "4WD"],
        ["2D", "3D"],
        ["50-", "55-", "60-"],
        ["1st", "2nd", "3rd"],
        ["May", "June", "Sun"],
        ["18-24", "25-34", "65+"],
        ["1 day", "2 days", "never"],
        ["< 1 year", *(f"{years} years" for years in range(1, 10)), "10+ years"] * 5,
    ],
)
def test_labels_with_digits_stay_categories(values):
    assert isinstance(fitted(values * 2), _tables.Category)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NaT, " "])
def test_an_empty_column_is_ignored(gap):
    for values in ([1e6, 2.0], ["a", "b"], DAYS[:2]):
        np.testing.assert_array_equal(read([gap] * 3, values), [0, 0])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/21", "03/04/21"], "day or the month"),
        (DAYS.strftime("%y-%m-%d"), "year or another part"),
        (["13/01/2021", "14/01/2021", "01/15/2021"], "among its dates"),
        (["2021-02-27", "2021-02-28", "2021-02-29"], "among its dates"),
        (["2021-02-27 10:00", "2021-02-28 10:00Z"], "no zone"),
        (TIMES.strftime("%Y-%m-%d %H:%M CET"), "not read"),
        (DAYS.strftime("%d. März %Y"), "not read"),
        (DAYS.strftime("%b %d"), "not read"),
        (DAYS.strftime("%m/%y"), "not read"),
        (DAYS.strftime("%G-W%V"), "not read"),
        ([f"5 ft {inches} in" for inches in range(12)], "not read"),
        (["1,234", "5,678"], "thousands or decimals"),
        (["950 €", "1.234 €"], "thousands or decimals"),
        ([f"{n}.5 kg" for n in range(20)] + ["300 g"], "'300 g'"),
        ([f"${n}.5M" for n in range(20)] + ["$950"], "950"),
        ([str(n) for n in range(20)], "mostly reads as numbers"),
        (["59:30", "1:02:10"], "minutes and seconds"),
    ],
)
def test_what_is_unclear_at_the_fit_is_named(values, message):
    with pytest.raises(ValueError, match=message) as error:
        fitted(values)
    assert "'c'" in str(error.value)


@pytest.mark.parametrize(
    ("fit_values", "values"),
    [
        (OSLO, OSLO.tz_localize(None)),
        (OSLO.tz_localize(None), OSLO),
        (OSLO.astype(str), ["2025-01-01 12:00Z"]),
        (DAYS, ["03/04/2021"]),
        (DAYS, [44269]),
        (DAYS.strftime("%d/%m/%Y"), ["01/15/2021"]),
        (pd.period_range("2020", periods=9, freq="Q-MAR"), DAYS),
        (["1.5 kg", "2 kg"], ["3 lb"]),
        (["12%", "50%"], [0.12]),
        (["1,5", "2,25"], ["1.5"]),
        ([1.5, 2.0], ["3 kg"]),
        ([1.5, 2.0], WAITS),
        ([1.5, 2.0], DAYS),
        (WAITS, [3600]),
        (WAITS, ["12:30"]),
        (["007", "07"], [7]),
    ],
)
def test_what_has_changed_its_meaning_is_named(fit_values, values):
    reader = fitted(fit_values)
    with pytest.raises(ValueError, match="column 'c'"):
        reader.read(column(values))
    with pytest.raises(tf.errors.InvalidArgumentError, match="column c"):
        reader.parse(tf.constant([str(value) for value in values]), GraphStrings("c"))


@pytest.mark.parametrize("levels", [["007", "7"], ["north", "south"]])
def test_a_number_that_names_no_one_level_is_refused(levels):
    with pytest.raises(ValueError, match=r"a number.* in column 'c'"):
        fitted(levels).read(column([7]))
