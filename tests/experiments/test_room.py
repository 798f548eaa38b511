"""Runs that are out of room, and runs on stacked frames."""

import json

import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl import cli
from tfp_dprl.experiments import RunConfig
from tfp_dprl.experiments.run_folders import config, folders
from tfp_dprl.experiments.run_folders.training import Training

COMMAND = ["run", "boot-dqn", "gym:CartPole-v1", "--episodes", "8", "--frame-stack", "2"]
COMMAND += ["--set", "num_members=2", "--set", "hidden_sizes=[8]"]


def episodes(run):
    return pd.read_csv(run / "episodes.csv").drop(columns="seconds")


def test_resuming_with_another_capacity_finds_the_run_without_being_told(tmp_path, monkeypatch):
    def described(**settings):
        return config.describe(RunConfig("dp-dqn", "catch/0", settings=settings))

    def start(description):
        folder = folders.default_path(description, resume=False)
        folder.mkdir(parents=True)
        summary = {"format_version": 1, "status": "failed", "episodes": 3, "config": description}
        (folder / "summary.json").write_text(json.dumps(summary))
        return folder

    monkeypatch.chdir(tmp_path)
    first, other = start(described()), start(described(capacity=200, gamma=0.5))
    (start(described(gamma=0.7)) / "summary.json").write_text("damaged")
    window = {"capacity": 900, "sliding_window": True}
    assert folders.default_path(described(**window), resume=True) == first
    assert folders.default_path(described(**window, gamma=0.5), resume=True) == other
    assert not folders.default_path(described(**window, gamma=0.9), resume=True).exists()
    assert not folders.default_path(described(**window), resume=False).exists()


@pytest.mark.slow
def test_a_full_store_stops_the_run_and_a_larger_one_loses_nothing(tmp_path, capsys):
    assert cli.main([*COMMAND, "--out", str(tmp_path / "whole")]) == 0
    assert "the last 2 observations" in capsys.readouterr().out
    policy = tf.saved_model.load(str(tmp_path / "whole/policy"))
    assert policy.frame_stack == 2
    assert policy.signatures["action"](observation=tf.zeros([5, 2, 4]))["action"].shape == [5]

    command = [*COMMAND, "--out", str(run := tmp_path / "run"), "--resume"]
    assert cli.main([*command, "--set", "capacity=60"]) == 2
    assert "a larger --set capacity=N" in capsys.readouterr().err
    assert json.loads((run / "summary.json").read_bytes())["checkpoint_episode"] > 0
    assert cli.main([*command, "--set", "capacity=5000"]) == 0
    pd.testing.assert_frame_equal(episodes(run), episodes(tmp_path / "whole"))

    window = ["--set", "capacity=60", "--set", "sliding_window=true", "--episodes", "12"]
    assert cli.main([*command, *window]) == 0
    assert len(episodes(run)) == 12
    assert cli.main([*command, "--frame-stack", "3"]) == 2
    assert "frame_stack 2, not 3" in capsys.readouterr().err


@pytest.mark.slow
def test_running_out_of_memory_leaves_a_checkpoint(tmp_path, capsys, monkeypatch):
    def fail(*_, **__):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    command = [*COMMAND, "--out", str(tmp_path / "run"), "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr("tfp_dprl.agents.BootDqnAgent._train", fail)
        assert cli.main(command) == 2
    assert "Memory ran out" in capsys.readouterr().err
    assert (tmp_path / "run/checkpoint/manifest.json").exists()
    assert cli.main([*command, "--set", "sliding_window=true"]) == 0


@pytest.mark.medium
@pytest.mark.parametrize(
    "agent", ["dp-dqn", *(pytest.param(a, marks=pytest.mark.slow) for a in ("smc-dqn", "boot-dqn"))]
)
def test_no_compiled_function_reads_an_int32_variable(agent):
    """Such a variable lives on the host, where XLA on a GPU cannot reach it."""
    description = config.describe(RunConfig(agent, "deep_sea:size=3"))
    with Training(description, summaries=False) as training:
        collect = training._collector._compiled
        both = tf.function(
            lambda: training.agent.train(collect(tf.constant(3))[0]), autograph=False
        )
        function = both.get_concrete_function()
    library = function.graph.as_graph_def().library.function
    assert any(part.attr["_XlaMustCompile"].b for part in library)
    nodes = [node for part in library for node in part.node_def if "Variable" in node.op]
    dtypes = {tf.as_dtype(node.attr["dtype"].type) for node in nodes if "dtype" in node.attr}
    assert tf.int64 in dtypes and tf.int32 not in dtypes
