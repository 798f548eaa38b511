import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl.experiments import log_files

SPECS = {"day": tf.TensorSpec([], tf.int32), "x": tf.TensorSpec([2])}, tf.TensorSpec([], tf.int32)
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


def assert_right(path):
    log = log_files.read(str(path), *SPECS)
    expected = [[3, 4], X, [1, 0], [0.25, 7], [1, 0], [3, 4], -X]
    for pair in zip(tf.nest.flatten(log), expected, strict=True):
        np.testing.assert_array_equal(*pair)


def test_npz_and_parquet(tmp_path):
    np.savez(tmp_path / "log.npz", **ARRAYS)
    assert_right(tmp_path / "log.npz")
    pd.DataFrame({key: list(x) for key, x in ARRAYS.items()}).to_parquet(tmp_path / "log.parquet")
    assert_right(tmp_path / "log.parquet")


@pytest.mark.parametrize(
    "text",
    [CSV, "\ufeff" + CSV.replace("\n", "\r\n"), CSV.replace(",", ";"), CSV + ",,,,,,,,,\n\n"],
    ids=["plain", "windows", "semicolons", "empty rows"],
)
def test_csv_as_people_save_it(text, tmp_path):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert_right(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("terminated", "done", "'done' is ambiguous"),
        ("note", "obs.x[2]", "'observation_x_0' to 'observation_x_1'"),
        ("note", "reward", "exactly the column 'reward'"),
        ("note", "Rewards", "two of its columns"),
        ("0.25", '"0,25"', "'reward' is '0,25' in row 0"),
        ("TRUE", "", "'terminated' is nan in row 1"),
        (CSV, "", "Cannot read"),
    ],
)
def test_what_is_unclear_is_named(old, new, message, tmp_path):
    (tmp_path / "log.csv").write_text(CSV.replace(old, new))
    with pytest.raises(ValueError, match=message):
        log_files.read(str(tmp_path / "log.csv"), *SPECS)
