import json
import os
import random
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing import event_accumulator

from tfp_dprl import cli, experiments

COMMAND = [sys.executable, "-m", "tfp_dprl"]


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "tfp_dprl", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--until-solved" in done.stdout
    assert "argparse" in done.stderr
    assert "tensorflow" not in done.stderr


def test_without_tf_agents_it_says_how_to_install_them():
    script = "import sys, tfp_dprl.cli; sys.modules['tf_agents'] = None; tfp_dprl.cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "list"], capture_output=True, text=True)
    assert "pip install --no-deps tf-agents" in done.stderr


def test_an_unknown_gymnasium_id_is_told_of_modules(capsys):
    assert cli.main(["run", "dp-dqn", "gym:Tower-v0"]) == 2
    assert "gym:MODULE:ID" in capsys.readouterr().err


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    """The command as a user runs it, where an earlier run has taken the default name."""
    home = tmp_path_factory.mktemp("home")
    (home / "runs/dp-dqn_deep_sea-0_seed-2").mkdir(parents=True)
    done = subprocess.run(
        [*COMMAND, "run", "dp-dqn", "deep_sea/0", "--seed", "2", "--until-solved", "--tensorboard"],
        cwd=home,
        env={key: value for key, value in os.environ.items() if not key.startswith("TF_")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done, home / "runs/dp-dqn_deep_sea-0_seed-2_2"


@pytest.mark.medium
def test_a_run_shows_plain_progress_a_summary_and_nothing_else(main_job):
    done, folder = main_job
    bars = [line for line in done.stderr.splitlines() if line.strip()]
    assert 1 <= len(bars) < 20 and "|" not in done.stderr
    assert all("/10000 episodes [" in line for line in bars), done.stderr
    table = episodes(folder)
    solved = table["episode"][(table["return"] > 0.5).rolling(50).sum() >= 40].min()
    assert re.search(rf"Solved +episode {solved}\n", done.stdout)
    part = len(table) // 10
    assert f"{table['return'].tail(part).mean():.4g} over the last {part} episodes" in done.stdout
    assert f"{folder.name}/policy" in done.stdout.replace(os.sep, "/")
    assert not list(folder.with_name("dp-dqn_deep_sea-0_seed-2").iterdir())


PLAY_WITH_TENSORFLOW_ALONE = """
import sys
for name in ("tfp_dprl", "tf_agents", "tensorflow_probability"):
    sys.modules[name] = None
import bsuite, tensorflow as tf
model, env = tf.saved_model.load(sys.argv[1]), bsuite.load_from_id("deep_sea/0")
step = env.reset()
while not step.last():
    action = model.signatures["action"](observation=step.observation[None])["action"]
    step = env.step(int(action[0]))
print("goals:", env.bsuite_info()["denoised_return"])
"""


@pytest.mark.medium
def test_the_policy_needs_tensorflow_alone_and_reaches_the_goal_in_bsuite(main_job):
    command = [sys.executable, "-c", PLAY_WITH_TENSORFLOW_ALONE, str(main_job[1] / "policy")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "goals: 1" in done.stdout, done.stderr


def summary_tags(folder):
    events = event_accumulator.EventAccumulator(str(folder / "tensorboard")).Reload()
    return set(events.Tags()["tensors"])


@pytest.mark.medium
def test_tensorboard_gets_the_posteriors_diagnostics(main_job):
    wanted = {"Episode/return", "Losses/loss", "Posterior/q_spread", "Posterior/prior_mass"}
    assert wanted <= summary_tags(main_job[1])


@pytest.mark.medium
def test_resume_finds_the_latest_folder_and_report_reads_it(main_job, monkeypatch, capsys):
    folder = main_job[1]
    monkeypatch.chdir(folder.parents[1])
    before = (folder / "episodes.csv").read_text()
    assert cli.main(["run", "dp-dqn", "deep_sea/0", "--seed", "2", "--resume"]) == 0
    assert folder.name in capsys.readouterr().out
    assert (folder / "episodes.csv").read_text() == before
    assert cli.main(["report", "runs"]) == 0
    assert "1 of 1" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "environment", "steps", "tags"),
    [
        ("smc-dqn", "gym:CartPole-v1,max_episode_steps=5", 5, {"ess", "stages"}),
        ("boot-dqn", "bandit_noise/0", 1, {"q_spread"}),
        ("bb-dqn", "discounting_chain/0", 100, {"prior_mass"}),
        ("dp-dqn-optimism", "memory_size/3", 3, {"prior_mass"}),
        ("smc-dqn-mcmc-only", "umbrella_distract/2", 20, {"q_spread"}),
        ("smc-dqn-naive-target", "catch_scale/0", 9, {"ess"}),
        ("boot-dqn-no-prior", "memory_len/0", 2, {"q_spread"}),
    ],
)
def test_other_agents_train_on_other_environments(agent, environment, steps, tags, tmp_path):
    arguments = ["run", agent, environment, "--episodes", "12", "--tensorboard"]
    assert cli.main([*arguments, "--out", str(tmp_path)]) == 0
    assert list(episodes(tmp_path)["steps"]) == [steps] * 12
    assert (tmp_path / "policy/saved_model.pb").exists()
    assert {f"Posterior/{tag}" for tag in tags} <= summary_tags(tmp_path)
    trained = experiments.load_agent(tmp_path)
    assert trained.store.num_transitions == 12 * steps
    # The network itself has learnt the rewards: its TD errors there are far below them.
    rows, members = trained.store.read(tf.range(trained.store.size)), trained.policy.members
    here, ahead = (
        members.mean(members.encoder(x)).numpy() for x in (rows.observation, rows.next_observation)
    )
    goes_on, rewards = rows.discount.numpy() * ahead.max(1), rows.reward.numpy()
    errors = abs(rewards + 0.99 * goes_on - here[np.arange(len(here)), np.ravel(rows.action)])
    assert np.median(errors[rewards != 0]) < 0.75 * np.median(abs(rewards[rewards != 0]))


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
        ("run dqn gym:FrozenLake-v1,map_name=9x9", "with map_name='9x9'. KeyError"),
        ("run dqn gym:FrozenLake-v1,desc=[SF,FG", "do not pair up"),
        ("run dqn deep_sea/0 --mask legal", "no action masks"),
        ("run dqn deep_sea/0 --num-envs 0", "num_envs"),
        ("run dqn deep_sea/0 --from-data log.csv", "cannot start from a log"),
        ("evaluate nowhere", "holds no run"),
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
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "stops"),
    [
        ("dp-dqn deep_sea_stochastic/0", ["while saving", "at random", "interrupted"]),
        ("dqn catch_noise/0", ["while saving", "at random", "interrupted"]),
        ("smc-dqn deep_sea_stochastic/0", ["at random"]),
        ("boot-dqn catch_noise/0", ["at random"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_killed_runs_resume_to_the_same_episodes(task, stops, tmp_path):
    arguments = ["run", *task.split(), "--episodes", "150"]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert cli.main([*arguments, "--out", str(whole)]) == 0
    command = [*COMMAND, *arguments, "--out", str(cut), "--resume", "--checkpoint-seconds", "0.05"]

    def played(count):
        path = cut / "episodes.csv"
        return path.exists() and path.read_bytes().count(b"\n") > count

    def is_saving():
        return len({path.name.split(".")[0] for path in cut.glob("checkpoint/state-*")}) > 2

    at_random = random.randrange(40, 70)
    ways = {
        "while saving": (signal.SIGKILL, lambda: played(20) and is_saving()),
        "at random": (signal.SIGKILL, lambda: played(at_random)),
        "interrupted": (signal.SIGINT, lambda: played(80)),
    }
    for stop, moment in map(ways.get, stops):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_for(moment, process)
            process.send_signal(stop)
            errors = process.communicate()[1]
        assert process.returncode == (130 if stop == signal.SIGINT else -stop)
        assert "Traceback" not in errors
    if "interrupted" in stops:
        summary = json.loads((cut / "summary.json").read_text())
        assert summary["checkpoint_episode"] == len(episodes(cut)) < 150

    assert cli.main([*arguments, "--out", str(cut), "--resume"]) == 0
    pd.testing.assert_frame_equal(episodes(cut), episodes(whole), obj=f"killed at {at_random}")
    assert (cut / "bsuite.csv").read_text() == (whole / "bsuite.csv").read_text()
