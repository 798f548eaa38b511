import csv
import io
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from tf_agents.specs.tensor_spec import BoundedTensorSpec

from tfp_dprl.experiments.logs import log_files
from tfp_dprl.replay import logs

ACTION = tf.TensorSpec([], tf.int32)
SPECS = {"day": tf.TensorSpec([], tf.int32), "x": tf.TensorSpec([2])}, ACTION
X = np.array([[0.5, 1], [2, -3]])
ARRAYS = {
    **{f"{side}observation_day": [3, 4] for side in ("", "next_")},
    **{"observation_x": X, "next_observation_x": -X},
    **{"action": [1, 0], "reward": [0.25, 7], "terminated": [False, True]},
}
CSV = """\
obs.day,obs.x[0],obs.x[1],Action,reward,next obs day,next_obs_x_0,next_obs_x_1,terminated,note
3,0.5,1,1,0.25,3,-0.5,-1,FALSE,fine
4,2,-3,0,7,4,-2,3,TRUE,
"""
HEADER, FIRST, SECOND = CSV.splitlines()


def assert_right(path):
    log = log_files.read(str(path), *SPECS)
    expected = [[3, 4], X, [1, 0], [0.25, 7], [1, 0], [3, 4], -X]
    for pair in zip(tf.nest.flatten(log), expected, strict=True):
        np.testing.assert_array_equal(*pair)


def save(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return str(path)
    table = pd.DataFrame({name: np.asarray(x).tolist() for name, x in arrays.items()})
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path)
    return str(path)


def steps(seen, **more):
    zeros = np.zeros(len(seen))
    return {"obs": seen, "next_obs": seen, "action": zeros, "reward": zeros} | more


@pytest.fixture(params=["npz", "parquet", "csv"])
def path(request, tmp_path):
    return tmp_path / f"log.{request.param}"


def test_each_format_leaves_other_columns_alone(path):
    assert_right(
        save(path, ARRAYS | {"infos": [{"lives": 3}] * 2, "note": ["a", "b"], "Note": ["c", "d"]})
    )


def test_nested_lists_keep_their_order_and_are_never_transposed(path):
    seen = np.arange(24).reshape(4, 2, 3)
    name = save(path, steps(seen, terminated=[0] * 4))
    log = log_files.read(name, tf.TensorSpec([2, 3]), ACTION)
    np.testing.assert_array_equal(log.observation, seen)
    with pytest.raises(ValueError, match=r"shape \[3, 2\]"):
        log_files.read(name, tf.TensorSpec([3, 2]), ACTION)


@pytest.mark.parametrize(
    ("columns", "discounts"),
    [
        ({"discount": [0.5, 0.5, 0.5], "terminated": [0, 1, 0]}, [0.5, 0, 0.5]),
        ({"discounts": [1, 1, 0], "is_terminal": [1, 0, 0]}, [0, 1, 0]),
        ({"dones": [0, 1, 1], "timeouts": [0, 0, 1]}, [1, 0, 1]),
        ({"discount": [1, 0, 1], "done": [0, 1, 1]}, [1, 0, 1]),
        ({"discount": [0.5, 0.5, 0.5], "done": [0, 1, 0]}, None),
        ({"done": [0, 1, 0]}, None),
    ],
)
def test_nothing_follows_a_termination(path, columns, discounts):
    arguments = save(path, steps(np.arange(3), **columns)), tf.TensorSpec([]), ACTION
    if discounts is None:
        with pytest.raises(ValueError, match="'done' is ambiguous"):
            log_files.read(*arguments)
    else:
        np.testing.assert_array_equal(log_files.read(*arguments).discount, discounts)


@pytest.mark.parametrize(
    ("name", "values"),
    [("reward", [1, np.nan]), ("action", [1, 0.5]), ("action", [1, 2**40]), ("terminated", [0, 2])],
)
def test_a_value_that_does_not_fit_is_named(path, name, values):
    with pytest.raises(ValueError, match=rf"'{name}' is .* in (row 1|line 3)"):
        log_files.read(save(path, ARRAYS | {name: values}), *SPECS)


def test_keys_that_differ_in_case_alone_and_long_integers(path):
    spec = {key: tf.TensorSpec([], tf.int64) for key in "Xx"}
    seen = {"X": [2**53 + 1], "x": [2]}
    columns = {f"{s}observation_{key}": x for s in ("", "next_") for key, x in seen.items()}
    name = save(path, columns | {"action": [0], "reward": [0], "discount": [1]})
    found = log_files.read(name, spec, ACTION).observation
    assert {key: x.tolist() for key, x in found.items()} == seen


def test_parquet_structs_tensors_text_and_empty_rows(tmp_path):
    def nest(x):
        rows = [{"day": 3, "x": list(x[0])}, None, {"day": 4, "x": list(x[1])}]
        return pa.array(rows)

    columns = {"obs": nest(X), "next_obs": nest(-X), "action": [1, None, 0]}
    columns["reward"] = ["0,25", None, "7,000"]
    columns["terminated"] = pa.array(["no", None, "yes"]).dictionary_encode()
    pq.write_table(pa.table(columns), tmp_path / "log.parquet", row_group_size=2)
    assert_right(tmp_path / "log.parquet")

    seen = np.arange(12.0).reshape(2, 2, 3)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(seen)
    pq.write_table(pa.table(steps(tensors, discount=[1, 1])), tmp_path / "log.parquet")
    log = log_files.read(str(tmp_path / "log.parquet"), tf.TensorSpec([2, 3]), ACTION)
    np.testing.assert_array_equal(log.observation, seen)


@pytest.mark.parametrize("odd", [[1.0], [1.0, None], None])
def test_a_ragged_parquet_list_is_named(odd, tmp_path):
    columns = steps([[0.0, 1.0], [2.0, 3.0], odd], discount=[1] * 3)
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    with pytest.raises(ValueError, match=r"'obs' .* in row 2"):
        log_files.read(str(tmp_path / "log.parquet"), tf.TensorSpec([2]), ACTION)


def test_a_small_file_that_would_fill_memory_is_refused(tmp_path):
    name = save(tmp_path / "log.parquet", steps(np.zeros(2000), discount=np.ones(2000)))
    with pytest.raises(ValueError, match="more than 4 GiB"):
        log_files.read(name, tf.TensorSpec([1000, 1000]), ACTION)


def test_reading_takes_at_most_three_times_the_arrays(path):
    seen = np.random.default_rng(0).integers(9, size=[3000, 50]) / 4
    arguments = save(path, steps(seen, discount=np.ones(3000))), tf.TensorSpec([50]), ACTION
    log_files.read(*arguments)  # The libraries load their tables once.
    tracemalloc.start()
    log = log_files.read(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(log.next_observation, seen)
    assert peak < 3 * sum(x.nbytes for x in log)


SPELLINGS = {
    "plain": CSV,
    "empty rows": f"{HEADER}\n{FIRST}\n  \n{SECOND}\n,,,,,,,,,\n\n",
    "row names": f'{HEADER}\n"1",{FIRST}\n"2",{SECOND}\n',
    "units": f"{HEADER}\nday,m,m/s2,-,EUR,day,m,m/s2,-,\n{FIRST}\n{SECOND}\n",
    "groups": f"Observation,,,Action,Reward,,,,,\n{CSV}",
    "joined files": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "empty note left out": CSV.replace("TRUE,", "TRUE"),
    "numbered from 1": CSV.replace("[1]", "2")
    .replace("[0]", "1")
    .replace("_1", "2")
    .replace("_0", "1"),
    "lists of one": CSV.replace("0.25", "[0.25]").replace(",7,", ",[7.],"),
    "accountant": CSV.replace("-3", "(3)").replace(",7,", ",$7.00,").replace("-1", "\u22121"),
    "savetxt": "# " + CSV.replace(" ", "_").replace("TRUE,", "TRUE,x").replace(",", " "),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_csv_as_people_save_it(spelling, tmp_path):
    (tmp_path / "log.csv").write_bytes(SPELLINGS[spelling].encode())
    assert_right(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("note", "obs.x[2]"), "'observation_x_0' to 'observation_x_1'"),
        (CSV.replace("note", "Rewards"), "two of its columns"),
        (CSV.replace("TRUE", ""), "'terminated' is '' in line 3"),
        (CSV.replace("0.25", "#N/A"), "'reward' is '#N/A' in line 2"),
        (CSV.replace("\n3,", "\n#DIV/0!,"), "'obs.day' is '#DIV/0!' in line 2"),
        (CSV.replace("0.25", "1,250"), "line 2 has 11 fields"),
        (CSV.replace("TRUE", "1").replace(",7,", ",1,250,"), "line 3 has 11 fields"),
        (f"{HEADER}\n{FIRST},1\n{SECOND},1\n", "line 2 has 11 fields"),
        (CSV.replace("fine", "17").replace("0,7,", "0,").replace("TRUE,", "1,1"), "line 3 has 9"),
        (CSV.replace("fine", '"fine').replace("TRUE,", 'TRUE,5"'), "line 2, a quote"),
        (CSV.replace("0.25", '"1,250"').replace("0.5", "1"), "could be 1.25 or 1250"),
        (CSV.replace(",", ";").replace("0.25", "1.250").replace("0.5", "1"), "1.25 or 1250"),
        (HEADER, "no transitions"),
        ("", "it is empty"),
    ],
)
def test_what_is_unclear_is_named(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        log_files.read(str(tmp_path / "log.csv"), *SPECS)


def in_any_dialect(columns, rng):
    """The bytes of a file with these columns and a note, as some program might save it."""

    def pick(*options):
        return options[rng.integers(len(options))]

    style, truths = pick("", ",.3f", ".9e"), pick("01", ("False", "True"), ("no", "yes"))
    encoding, word = pick(
        *(("utf-8", "水位"), ("utf-8-sig", "é"), ("utf-16", "я"), ("utf-16-le", "é")),
        *(("utf-32", "é"), ("cp1252", "café 1"), ("mac_roman", "Zoë 2"), ("cp1251", "вода 3")),
    )
    # The byte of a no-break space is a letter in other code pages, so only Unicode makes it clear.
    space = "\xa0" if encoding.startswith("utf") else " "
    delimiter, marks = pick(*",;\t|"), pick(",.", ".,", f"{space},", "'.")

    def spelt(value):
        if isinstance(value, float):
            return format(value, style).translate(str.maketrans(",.", marks))
        return truths[value] if isinstance(value, bool) else value

    notes = ["", word, "a, b; c", '5" pipe', "it's", "two\nlines", "# 3", "C:\\logs", "a|b"]
    cells = {name: map(spelt, values.tolist()) for name, values in columns.items()}
    cells["note"] = [pick(*notes) for _ in columns["reward"]]
    names, case = rng.permutation(list(cells)).tolist(), pick(str.lower, str.upper, str.title)
    text, end = io.StringIO(), pick("\r\n", "\n", "\r")
    text.write(pick("", "", end, f"Trial 12, {word}{end}", f"sep={delimiter}{end}"))
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    for row in [map(case, names), *zip(*(cells[name] for name in names), strict=True)]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        text.write(line.getvalue().removesuffix("\r\n") + end)
    return text.getvalue().encode(encoding)


@pytest.mark.parametrize("seed", range(60))
def test_a_log_in_any_dialect_reads_back_equal(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows, size = rng.choice([1, 3, 20, 200]), rng.integers(1, 6)
    seen = rng.integers(-40_000, 40_000, [2, rows, size]) / 8
    seen[0, 0, 0] = 0.125  # Without one such number, 1,250 could mean two things.
    columns = {
        f"{s}obs_{i}": x[:, i]
        for s, x in zip(("", "next_"), seen, strict=True)
        for i in range(size)
    }
    columns |= {"action": rng.integers(4, size=rows), "reward": rng.integers(9999, size=rows) / 4}
    columns["terminated"] = rng.random(rows) < 0.3
    (tmp_path / "log.csv").write_bytes(in_any_dialect(columns, rng))
    log = log_files.read(str(tmp_path / "log.csv"), tf.TensorSpec([size]), ACTION)
    expected = seen[0], columns["action"], columns["reward"], ~columns["terminated"], seen[1]
    for pair in zip(log, expected, strict=True):
        np.testing.assert_array_equal(*pair)


def test_an_action_out_of_bounds_is_told_its_own_bounds():
    spec = BoundedTensorSpec([2], tf.float32, [-2, -0.1], [2, 0.1])
    with pytest.raises(ValueError, match=r"-0.1 to 0.1, .* is 0.11 in row 1, at entry \[1\]"):
        logs.field("action", [[2, 0.1], [1, 0.11]], spec, 2)
