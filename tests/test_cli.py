import json
import random
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from tfp_dprl import cli

COMMAND = [sys.executable, "-m", "tfp_dprl"]


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "tfp_dprl", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--until-solved" in done.stdout
    assert "argparse" in done.stderr
    assert "tensorflow" not in done.stderr


def test_a_run_starts_quietly_and_a_second_gets_its_own_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    taken = tmp_path / "runs/dqn_hidden_sizes=8,8_deep_sea-0_seed-2"
    taken.mkdir(parents=True)
    arguments = ["run", "dqn", "deep_sea/0", "--seed", "2", "--set", "hidden_sizes=[8,8]"]
    done = subprocess.run([*COMMAND, *arguments, "--episodes", "3"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all("episodes" in line for line in done.stderr.splitlines() if line.strip())
    assert "not reached" in done.stdout
    assert f"{taken.name}_2" in done.stdout

    assert cli.main([*arguments, "--episodes", "5", "--resume"]) == 0
    assert len(episodes(taken.with_name(f"{taken.name}_2"))) == 5
    assert cli.main(["report", "runs"]) == 0
    assert "0 of 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run dp-dqnn deep_sea/0", "Unknown agent"),
        ("run dp-dqn deep_see/0", "Unknown environment"),
        ("run dp-dqn mnist/0", "downloads"),
        ("run dp-dqn deep_sea/0 --set alpha=1", "no setting 'alpha'"),
        ("run dp-dqn deep_sea/0 --set concentration", "key=value"),
        ("run dp-dqn deep_sea/0 --set concentration=-1", "concentration"),
        ("run dqn deep_sea/0 --checkpoint-seconds nan", "checkpoint_seconds"),
        ("sweep --agents dqn --envs deep_sea/0-99 --out x", "Unknown bsuite id"),
        ("sweep --agents dqn --envs deep_sea/0 --out x --workers 0", "workers"),
        ("report nowhere", "not a folder"),
        ("list nobody", "Unknown agent"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_list(capsys):
    assert cli.main(["list"]) == cli.main(["list", "dp-dqn"]) == 0
    text = capsys.readouterr().out
    for word in ("smc-dqn-mcmc-only", "deep_sea/0-20", "concentration", "gamma"):
        assert word in text
    assert "mnist" not in text


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "The run ended before it could be stopped."
        time.sleep(0.001)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["dp-dqn deep_sea_stochastic/0", "dqn catch_noise/0"])
def test_killed_runs_resume_to_the_same_episodes(task, tmp_path):
    arguments = ["run", *task.split(), "--episodes", "150"]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert cli.main([*arguments, "--out", str(whole)]) == 0
    command = [*COMMAND, *arguments, "--out", str(cut), "--resume", "--checkpoint-seconds", "0.05"]

    def played(count):
        path = cut / "episodes.csv"
        return path.exists() and path.read_bytes().count(b"\n") > count

    def is_saving():
        return len({path.name.split(".")[0] for path in cut.glob("checkpoint/state-*")}) > 1

    at_random = random.randrange(40, 70)
    for stop, moment in [
        (signal.SIGKILL, lambda: played(20) and is_saving()),
        (signal.SIGKILL, lambda: played(at_random)),
        (signal.SIGINT, lambda: played(80)),
    ]:
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_for(moment, process)
            process.send_signal(stop)
            errors = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in errors
    summary = json.loads((cut / "summary.json").read_text())
    assert summary["checkpoint_episode"] == len(episodes(cut)) < 150

    assert cli.main([*arguments, "--out", str(cut), "--resume"]) == 0
    pd.testing.assert_frame_equal(episodes(cut), episodes(whole), obj=f"killed at {at_random}")
    assert (cut / "bsuite.csv").read_text() == (whole / "bsuite.csv").read_text()
