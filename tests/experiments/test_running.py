import dataclasses
import json
import os
import shutil
import signal

import bsuite
import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing import event_accumulator

from tfp_dprl import experiments
from tfp_dprl.experiments import RunConfig
from tfp_dprl.experiments.loops import collecting
from tfp_dprl.experiments.run_folders import checkpoints, config, files, training

SMALL = RunConfig(
    "dqn", "deep_sea:size=3", episodes=400, until_solved=True, settings={"epsilon": 0.1}
)


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def after_chunks(monkeypatch, count, action):
    """Calls `action` once the run has trained on `count` chunks."""
    advance, calls = training.Training.advance, iter(range(1, 10**6))

    def counted(self, limit):
        row = advance(self, limit)
        if next(calls) == count:
            action()
        return row

    monkeypatch.setattr(training.Training, "advance", counted)


class Corridor(gymnasium.Env):
    """Random rewards; optionally one of them is NaN."""

    observation_space = gymnasium.spaces.Discrete(4)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, nan_at=None):
        self.nan_at, self.steps = nan_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        reward = np.nan if self.steps == self.nan_at else self.np_random.random() * action
        return int(self.np_random.integers(4)), reward, False, False, {}

    def get_state(self):
        return self.steps

    def set_state(self, state):
        self.steps = state


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=100, disable_env_checker=True)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved") / "my run $x"
    return folder, experiments.run(SMALL, folder, tensorboard=True)


def test_the_folder_holds_the_run(solved):
    folder, summary = solved
    assert json.loads((folder / "summary.json").read_text()) == summary
    table = pd.read_csv(folder / "episodes.csv")
    assert list(table) == ["episode", "steps", "return", "seconds"]
    assert list(table["episode"]) == list(range(1, summary["solved_episode"] + 1))
    assert set(table["steps"]) == {3}
    goal = table["return"] > 0.5
    assert summary["first_goal_episode"] == table["episode"][goal].min()
    assert summary["solved_episode"] == table["episode"][goal.rolling(50).sum() >= 40].min()
    assert summary["config"]["settings"]["epsilon"] == 0.1
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    with np.load(folder / "deep_sea.npz") as maps:
        assert list(maps["visits"].sum(1)) == [len(table)] * 3


def test_the_exported_policy_reaches_the_goal_in_bsuite(solved):
    model = tf.saved_model.load(str(solved[0] / "policy"))
    env = bsuite.load("deep_sea", {"size": 3, "mapping_seed": 0})
    step = env.reset()
    while not step.last():
        action = model.signatures["action"](observation=step.observation[None])["action"]
        step = env.step(int(action[0]))
    assert env.bsuite_info()["denoised_return"] == 1


def test_tensorboard_gets_returns_and_losses(solved):
    events = event_accumulator.EventAccumulator(str(solved[0] / "tensorboard"), {"tensors": 0})
    returns, losses = (
        [tf.make_ndarray(event.tensor_proto) for event in events.Reload().Tensors(tag)]
        for tag in ("Episode/return", "Losses/loss")
    )
    np.testing.assert_allclose(returns, episodes(solved[0])["return"], atol=1e-6)
    assert min(losses) > 0


@pytest.mark.medium
def test_bsuites_own_environment_gives_the_same_run(solved, tmp_path):
    experiments.run(dataclasses.replace(SMALL, reference_env=True), tmp_path)
    pd.testing.assert_frame_equal(episodes(tmp_path), episodes(solved[0]))
    assert (tmp_path / "bsuite.csv").read_text() == (solved[0] / "bsuite.csv").read_text()


def test_ctrl_c_in_mid_episode_saves_and_the_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "_MAX_FRAMES", 40)
    wanted = RunConfig("dqn", "gym:Corridor-v0", episodes=3, settings={"min_replay_size": 10})
    experiments.run(wanted, tmp_path / "whole")
    after_chunks(monkeypatch, 4, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        experiments.run(wanted, tmp_path / "cut")
    summary = json.loads((tmp_path / "cut/summary.json").read_text())
    assert summary["status"] == "interrupted"
    assert summary["checkpoint_episode"] == len(episodes(tmp_path / "cut")) == 1

    with (tmp_path / "cut/episodes.csv").open("a") as file:
        file.write("99,5,0.")
    experiments.run(dataclasses.replace(wanted, episodes=None), tmp_path / "cut", resume=True)
    pd.testing.assert_frame_equal(episodes(tmp_path / "cut"), episodes(tmp_path / "whole"))


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dp-dqn", "smc-dqn", "boot-dqn", "dqn"])
def test_every_agent_resumes_to_the_same_state(agent, tmp_path):
    description = config.describe(RunConfig(agent, "mountain_car:max_steps=40"))
    first, second = (training.Training(description, summaries=False) for _ in range(2))
    for _ in range(4):
        first.advance()
    checkpoints.save(tmp_path, first.variables, first.get_state())
    second.set_state(checkpoints.restore(tmp_path, second.variables))
    for _ in range(3):
        first.advance(), second.advance()
    ours, theirs = (
        tf.train.load_checkpoint(run.variables.write(str(tmp_path / name)))
        for run, name in [(first, "first"), (second, "second")]
    )
    for key in ours.get_variable_to_shape_map().keys() - {"_CHECKPOINTABLE_OBJECT_GRAPH"}:
        # A hash table lists its entries in any order.
        arrange = np.sort if "/table-" in key else np.asarray
        np.testing.assert_array_equal(*(arrange(x.get_tensor(key)) for x in (ours, theirs)), key)


@pytest.mark.medium
def test_a_long_episode_in_a_port_reaches_the_agent_in_chunks():
    wanted = RunConfig("dqn", "cartpole_swingup:max_time=15,x_threshold=1e9")
    run = training.Training(config.describe(wanted), summaries=False)
    chunks = []
    run.agent.train = chunks.append
    assert run.advance() is None
    assert run.advance()["steps"] == 1501
    assert [chunk.reward.shape[1] for chunk in chunks] == [1024, 478]
    clock = np.concatenate([chunk.observation[0, :, 0, 5] for chunk in chunks])
    np.testing.assert_allclose(clock, np.arange(1502) / 1500, atol=1e-6)
    assert chunks[-1].is_boundary()[0, -1]


@pytest.mark.medium
def test_a_nan_reward_is_named_and_the_policy_kept(tmp_path):
    wanted = RunConfig("dqn", "gym:Corridor-v0,nan_at=15,max_episode_steps=10", episodes=3)
    with pytest.raises(ValueError, match=r"^A reward is NaN.* is nan.* step 15, in episode 2\.$"):
        experiments.run(wanted, tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "failed"
    assert len(episodes(tmp_path)) == 1
    assert experiments.evaluate(tmp_path, environment="gym:Corridor-v0", episodes=1)["steps"] == [
        100
    ]


@pytest.mark.medium
def test_an_update_that_fails_leaves_the_checkpoints_policy(tmp_path, monkeypatch):
    wanted = RunConfig("dqn", "gym:Corridor-v0", episodes=2)
    experiments.run(wanted, tmp_path)

    def weights():
        model = tf.saved_model.load(str(tmp_path / "policy"))
        return np.sort(np.concatenate([np.ravel(v) for v in model.parameters]))

    good = weights()
    shutil.rmtree(tmp_path / "policy")

    def diverge(agent, chunk):
        agent.train_step_counter.assign_add(1)
        for variable in agent.policy.variables():
            variable.assign(1e30 * variable)
        raise tf.errors.InvalidArgumentError(None, None, "[tfp_dprl: It diverged.]")

    monkeypatch.setattr("tfp_dprl.experiments.dqn.DqnAgent.train", diverge)
    with pytest.raises(ValueError, match=r"^It diverged\. That was at step 300,"):
        experiments.run(dataclasses.replace(wanted, episodes=3), tmp_path, resume=True)
    np.testing.assert_array_equal(weights(), good)


def test_no_earlier_run_is_overwritten(solved, tmp_path):
    folder = solved[0]
    before = snapshot(folder)
    with pytest.raises(ValueError, match="Add --resume"):
        experiments.run(SMALL, folder)
    with pytest.raises(ValueError, match="seed 0, not 1"):
        experiments.run(dataclasses.replace(SMALL, seed=1), folder, resume=True)
    with files.locked(folder), pytest.raises(ValueError, match="in use"):
        experiments.run(SMALL, folder, resume=True)
    assert snapshot(folder) == before

    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        experiments.run(SMALL, tmp_path, resume=True)


def test_resuming_without_its_checkpoint_changes_nothing(solved, tmp_path):
    folder = shutil.copytree(solved[0], tmp_path / "copy")
    shutil.rmtree(folder / "checkpoint")
    before = snapshot(folder)
    with pytest.raises(ValueError, match=r"checkpoint .* is damaged"):
        experiments.run(SMALL, folder, resume=True)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("agent", "environment", "settings", "message"),
    [
        ("dqn", "gym:Pendulum-v1", {}, "continuous"),
        ("dp-dqn", "deep_sea/0", {"gamma": 2}, "gamma"),
        ("dqn", "deep_sea/0", {"replay_capacity": 10**9}, "GiB"),
        ("dqn", "deep_sea/0", {"hidden_sizes": [10**5, 10**5]}, "weights"),
    ],
)
def test_a_refused_run_leaves_no_folder(agent, environment, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        experiments.run(RunConfig(agent, environment, settings=settings), tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())
