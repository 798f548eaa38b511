"""Runs whose environment fails, whose saves fail, or whose small files a crash has spoilt."""

import dataclasses
import json
import pathlib
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.stored import make
from tfp_dprl import _xla, cli, experiments
from tfp_dprl.experiments import RunConfig
from tfp_dprl.experiments.loops import collecting
from tfp_dprl.experiments.run_folders import config
from tfp_dprl.experiments.run_folders.training import Training

KEYS = ("water level", "höhe", "A/b.c-d", "a/b.c-d")


class Pump(gymnasium.Env):
    """Five steps, each of which pays its action: 1 or 2. The `fault` comes in step 13 of all."""

    observation_space = spaces.Dict(
        {"floor": spaces.Discrete(6, start=1), **dict.fromkeys(KEYS, spaces.Box(0, 1, (2,)))}
    )
    action_space = spaces.Discrete(2, start=1)
    steps, fault = 0, None

    def reset(self, *, seed=None, options=None):
        self.floor = 1
        return self.show(), {}

    def step(self, action):
        assert action in (1, 2)
        self.floor, Pump.steps = self.floor + 1, Pump.steps + 1
        changes = Pump.fault() if Pump.fault and Pump.steps == 13 else {}
        return self.show() | changes, action, self.floor == 6, False, {}

    def show(self):
        return {"floor": self.floor, **dict.fromkeys(KEYS, np.float32([0, 1]))}


gymnasium.register("Pump-v0", Pump, disable_env_checker=True)
PUMP = RunConfig("dqn", "gym:Pump-v0", episodes=2)
FAULTS = {
    "ZeroDivisionError: division by zero": lambda: 1 / 0,
    "has the shape (3,)": lambda: {"höhe": np.zeros(3)},
    "entry 1 is nan": lambda: {"höhe": [0, np.nan]},
    "is 0, but its space runs from 1 to 6": lambda: {"floor": 0},
    "indices = 7 is not in": lambda: tf.function(tf.gather)(tf.zeros(2), tf.constant(7)),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    experiments.run(PUMP, folder := tmp_path_factory.mktemp("pump"))
    return folder


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(Pump, "steps", 10)
    return shutil.copytree(finished, tmp_path / "run")


def assert_short(errors, cause):
    message = errors[errors.index("tfp-dprl: error") :]
    assert cause in message and len(message) < 300 and message.count("\n") == 1
    assert not any(mark in errors for mark in ("Traceback", "{{", "[Op:", "__inference"))


@pytest.mark.medium
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_in_an_evaluation_is_one_short_line(folder, cause, monkeypatch, capsys):
    monkeypatch.setattr(Pump, "fault", FAULTS[cause])
    assert cli.main(["evaluate", str(folder)]) != 0
    assert_short(capsys.readouterr().err, cause)


@pytest.mark.medium
@pytest.mark.parametrize("cause", list(FAULTS)[:2])
def test_a_fault_in_a_run_is_saved_and_no_step_is_played_twice(folder, cause, monkeypatch, capsys):
    monkeypatch.setattr(Pump, "fault", FAULTS[cause])
    command = ["run", "dqn", "gym:Pump-v0", "--episodes", "4", "--out", str(folder), "--resume"]
    assert cli.main(command) != 0
    printed = capsys.readouterr()
    assert_short(printed.err, cause)
    assert "at step 13, in episode 3" in printed.err and "saved up to episode 2" in printed.out

    assert cli.main(command) == 0
    assert Pump.steps == 13 + 10
    assert list(pd.read_csv(folder / "episodes.csv")["steps"]) == [5] * 4
    assert json.loads((folder / "summary.json").read_text())["steps"] == 22


@pytest.mark.medium
def test_an_export_that_could_not_be_replaced_is_not_scored(folder, monkeypatch):
    def full(*_):
        raise OSError("The disk is full.")

    monkeypatch.setattr("tfp_dprl.export.save_policy", full)
    monkeypatch.setattr(Pump, "fault", FAULTS["has the shape (3,)"])
    with pytest.raises(ValueError, match=r"has the shape.* No policy was exported: OSError"):
        experiments.run(dataclasses.replace(PUMP, episodes=4), folder, resume=True)
    monkeypatch.setattr(tf.saved_model, "load", None)
    with pytest.warns(UserWarning, match="its checkpoint is played"):
        assert experiments.evaluate(folder, episodes=1)["steps"] == [5]


@pytest.mark.parametrize("junk", [b"", b"\0" * 300, b'{"format_version": 1, "sta'])
def test_the_checkpoint_stands_in_for_a_spoilt_summary(folder, junk):
    (folder / "summary.json").write_bytes(junk)
    assert list(pd.read_csv(experiments.report(folder).with_name("runs.csv"))["episodes"]) == [2]
    with pytest.raises(ValueError, match="seed 0, not 1"):
        experiments.run(dataclasses.replace(PUMP, seed=1), folder, resume=True)


def test_an_older_run_resumes_without_its_summary_and_with_a_junk_lock(tmp_path):
    folder = shutil.copytree(pathlib.Path(make.__file__).parent / "0.1.0/dqn", tmp_path / "run")
    before = (folder / "episodes.csv").read_text()
    (folder / "summary.json").write_text("")
    (folder / ".lock").write_text("left over\n" * 20)
    with pytest.warns(UserWarning, match="is lost"):
        summary = experiments.run(make.config("dqn", make.EPISODES + 1), folder, resume=True)
    assert summary["episodes"] == make.EPISODES + 1
    assert (folder / "episodes.csv").read_text().startswith(before)


def test_without_xla_nothing_asks_for_it(monkeypatch):
    monkeypatch.setattr(_xla, "available", lambda: False)
    with Training(config.describe(RunConfig("dqn", "deep_sea:size=3")), summaries=False) as run:
        library = run._collector._compiled.graph.as_graph_def().library.function
        assert not any(function.attr["_XlaMustCompile"].b for function in library)
        assert [run.advance(2), run.advance()["steps"]] == [None, 3]
        step = tf.nest.map_structure(lambda x: x[0], run._copies[0].current_time_step())
        assert collecting.actor(run.agent.policy, 1)([step]) in (0, 1)
