"""Step budgets, and the limit on a chunk that they rest on."""

import dataclasses
import json
import types

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl import cli, experiments
from tfp_dprl.experiments import RunConfig, agent_table
from tfp_dprl.experiments.run_folders import config, running, training

BOTH_COLLECTORS = pytest.mark.parametrize("reference_env", [False, True], ids=["graph", "python"])
SEA = RunConfig("dqn", "deep_sea:size=5")


def recorded(wanted):
    """A `Training` whose agent only keeps the chunks that it is given, and those chunks."""
    run, chunks = training.Training(config.describe(wanted), summaries=False), []
    run.agent.train = chunks.append
    return run, chunks


@pytest.mark.medium
@BOTH_COLLECTORS
def test_a_budget_is_exact_and_a_larger_one_goes_on(reference_env, tmp_path):
    def play(**limits):
        wanted = dataclasses.replace(SEA, reference_env=reference_env, **limits)
        summary = experiments.run(wanted, tmp_path, resume=True)
        assert summary["status"] == "finished"
        return summary["episodes"], summary["steps"]

    assert play(steps=13) == (2, 13)
    with np.load(tmp_path / "deep_sea.npz") as maps:
        assert list(maps["visits"].sum(1)) == [3, 3, 3, 2, 2]
    # The budget's last step ends an episode, which must be counted.
    assert play(steps=20) == (4, 20)
    assert list(pd.read_csv(tmp_path / "episodes.csv")["steps"]) == [5] * 4


@pytest.mark.parametrize(
    ("limits", "episodes", "steps", "is_complete"),
    [
        ({"steps": 10**6}, 10**5, 10**6 - 1, False),
        ({"steps": 100, "episodes": 3}, 3, 15, True),
        ({"steps": 7, "episodes": 3}, 1, 7, True),
        ({"steps": 7, "episodes": 3}, 1, 6, False),
        ({}, 10**4, 1, True),
    ],
)
def test_whichever_limit_comes_first_ends_a_run(limits, episodes, steps, is_complete):
    (wanted,) = experiments.grid(["dqn"], ["deep_sea/0"], **limits)
    outcome = {"episodes": episodes, "steps": steps}
    assert running.is_complete(config.describe(wanted), outcome) == is_complete


def test_a_resumed_run_keeps_its_limits_unless_it_is_given_one():
    def limits(stored, **given):
        wanted = dataclasses.replace(SEA, **given)
        description = running.continued(wanted, config.describe(wanted), stored)
        return description["episodes"], description["steps"]

    stored = config.describe(dataclasses.replace(SEA, episodes=3, steps=7))
    assert limits(stored) == (3, 7)
    assert limits(stored, steps=50) == (None, 50)
    assert limits(stored, episodes=9) == (9, None)
    del stored["steps"]  # As 0.1.0 wrote it.
    assert limits(stored) == (3, None)


@pytest.mark.medium
@pytest.mark.parametrize("environment", ["gym:MountainCar-v0", "deep_sea:size=40"])
def test_a_run_with_no_finished_episode_exports_and_is_reported(environment, tmp_path, capsys):
    out = tmp_path / "run"
    assert cli.main(["run", "dqn", environment, "--steps", "30", "--out", str(out)]) == 0
    printed = capsys.readouterr()
    assert "0 episodes, 30 steps" in printed.out
    assert "/30 steps [" in printed.err and " steps/s" in printed.err
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["status"], summary["recent_return"]) == ("finished", None)
    assert "action" in tf.saved_model.load(str(out / "policy")).signatures
    if environment.startswith("gym"):
        assert summary["unfinished_return"] == -30

    page = experiments.report(tmp_path)
    assert "no episode ended" in page.read_text()
    table = pd.read_csv(page.with_name("runs.csv"))
    assert table[["episodes", "total_steps"]].values.tolist() == [[0, 30]]


@pytest.mark.medium
@BOTH_COLLECTORS
def test_chunks_end_at_multiples_of_the_refit_period(reference_env, monkeypatch):
    build = agent_table.build

    def with_a_period(*args, **kwargs):
        agent = build(*args, **kwargs)
        agent.settings = types.SimpleNamespace(refit_period=4)
        return agent

    monkeypatch.setattr(agent_table, "build", with_a_period)
    run, chunks = recorded(RunConfig("dqn", "deep_sea:size=10", reference_env=reference_env))
    rows = [run.advance(limit) for limit in (None, 1, 100, None, None, None, None)]
    # An episode ends in a chunk of two steps and the boundary frame.
    assert [chunk.reward.shape[1] for chunk in chunks] == [4, 1, 3, 3, 4, 4, 3]
    assert [row and row["steps"] for row in rows] == [None, None, None, 10, None, None, 10]
    depths = np.concatenate([chunk.observation[0] for chunk in chunks]).sum(2).argmax(1)
    assert list(depths) == [*range(10), 0] * 2


@pytest.mark.medium
def test_a_new_limit_is_not_traced_again(monkeypatch):
    run, chunks = recorded(RunConfig("dqn", "mountain_car"))
    monkeypatch.setattr(run.agent.collect_policy, "action", None)  # Tracing would call it.
    run.advance(1)
    for limit in (2, 7, 30):
        run.advance(limit)
    assert [chunk.reward.shape[1] for chunk in chunks] == [1, 2, 7, 30]
    with pytest.raises(ValueError, match="limit must be at least 1"):
        run.advance(0)
