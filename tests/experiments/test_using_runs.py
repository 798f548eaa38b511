"""Masks, copies, logs, evaluations and warnings, through whole runs."""

import dataclasses
import json
import shutil

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_dprl import cli, experiments
from tfp_dprl.experiments import RunConfig

slow = pytest.mark.slow


class Doors(gymnasium.Env):
    """Five steps. Door d pays d, and the one that is shown is locked: taking it is an error."""

    observation_space = gymnasium.spaces.Discrete(3)
    action_space = gymnasium.spaces.Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert action != self.locked, "That door is locked."
        self.steps += 1
        seen, info = self.show()
        return seen, float(action), self.steps == 5, False, info

    def show(self):
        self.locked = int(self.np_random.integers(3))
        return self.locked, {"open": np.arange(3) != self.locked}

    def render(self):
        return np.full([16, 16, 3], 40 * self.steps, np.uint8)


gymnasium.register("Doors-v0", Doors, disable_env_checker=True)
DOORS = RunConfig("dqn", "gym:Doors-v0", mask="open", num_envs=3, steps=900, evaluate_every=300)


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doors") / "run [1]"
    return folder, experiments.run(DOORS, folder)


@pytest.mark.medium
def test_evaluations_are_logged_and_drawn_and_the_best_is_kept(run):
    folder, summary = run
    assert (summary["steps"], summary["episodes"], summary["warnings"]) == (900, 180, [])
    table = pd.read_csv(folder / "evaluations.csv")
    assert list(table["step"]) == [300, 600, 900]
    best = experiments.evaluate(folder, best=True, episodes=10)
    assert best["mean_return"] == pytest.approx(table["mean_return"].max())
    assert "![evaluations]" in experiments.report(folder).read_text()


@pytest.mark.medium
def test_evaluate_scores_the_policy_and_films_it(run, tmp_path, capsys):
    command = ["evaluate", str(run[0]), "--episodes", "200", "--video", str(tmp_path / "a.gif")]
    assert cli.main(command) == 0
    returns = json.loads((run[0] / "evaluation.json").read_text())["returns"]
    mean, error = np.mean(returns), np.std(returns, ddof=1) / 200**0.5
    assert f"{mean:.4g} +- {error:.4g}" in capsys.readouterr().out
    assert abs(mean - 5 * 5 / 3) < 3 * error  # Door 2, or a third of the time door 1.
    assert [frame.flat[0] for frame in imageio.mimread(tmp_path / "a.gif")] == [*range(0, 240, 40)]
    again = experiments.evaluate(run[0], video=tmp_path / "a.mp4")
    assert len(imageio.mimread(tmp_path / "a.mp4")) == 6
    assert again["returns"] == returns[:20] != experiments.evaluate(run[0], seed=1)["returns"]
    assert experiments.evaluate(run[0], max_steps=2)["cut"] == 20
    with pytest.raises(ValueError, match="this environment gives"):
        experiments.evaluate(run[0], environment="gym:CartPole-v1")


@pytest.mark.medium
def test_without_an_export_the_checkpoint_is_evaluated(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "copy")
    shutil.rmtree(folder / "policy")
    assert experiments.evaluate(folder) == experiments.evaluate(run[0])


def assert_guards_its_mask(folder, frames=()):
    model = tf.saved_model.load(str(folder))

    def act(state, mask):
        return model.signatures["action"](
            observation_state=tf.fill([1, *frames], np.int64(state)),
            observation_open=tf.broadcast_to(np.int8(mask), [1, *frames, 3]),
        )["action"]

    assert act(1, [1, 0, 0]) == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="allows no action"):
        act(1, [0, 0, 0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="observation_state is outside"):
        act(3, [1, 1, 1])


@pytest.mark.medium
def test_the_export_takes_the_mask(run, tmp_path):
    assert_guards_its_mask(shutil.copytree(run[0] / "policy", tmp_path / "policy"))


@pytest.mark.medium
def test_copies_resume_exactly_and_evaluating_changes_nothing(run, tmp_path):
    plain = dataclasses.replace(DOORS, evaluate_every=None)
    assert experiments.run(dataclasses.replace(plain, episodes=70), tmp_path)["episodes"] == 70
    experiments.run(plain, tmp_path, resume=True)
    pd.testing.assert_frame_equal(episodes(tmp_path), episodes(run[0]))


def test_an_error_in_the_environment_is_one_line_with_its_step(tmp_path, capsys):
    assert cli.main(["run", "dqn", "gym:Doors-v0", "--out", str(tmp_path)]) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert "That door is locked" in line and "That was at step" in line
    assert (tmp_path / "policy/saved_model.pb").exists()


@slow
@pytest.mark.parametrize(("agent", "frames"), [("dp-dqn", 1), ("smc-dqn", 1), ("boot-dqn", 2)])
def test_every_agent_heeds_a_mask_in_several_copies(agent, frames, tmp_path):
    wanted = dataclasses.replace(DOORS, agent=agent, frame_stack=frames, evaluate_every=None)
    assert experiments.run(wanted, tmp_path)["recent_return"] > 7  # Random play gets 5.
    assert_guards_its_mask(tmp_path / "policy", [frames] * (frames > 1))


@slow
def test_a_run_starts_from_a_log_and_loads_back_with_it(tmp_path):
    rng = np.random.default_rng(0)
    state, action = rng.integers(3, size=300), rng.integers(2, size=300)
    log = {"observation_state": state, "observation_open": np.arange(3) != state[:, None]}
    log |= {f"next_{key}": values for key, values in log.items()}
    np.savez(tmp_path / "log.npz", **log, action=action, reward=action, discount=0 * state)
    command = ["run", "dp-dqn", "gym:Doors-v0", "--mask", "open", "--out", str(tmp_path / "run")]
    command += ["--from-data", str(tmp_path / "log.npz"), "--set", "gamma=0.5"]
    assert cli.main([*command, "--episodes", "0"]) == 0
    score = experiments.evaluate(tmp_path / "run", episodes=100)
    assert abs(score["mean_return"] - 5 * 2 / 3) < 0.4  # Door 1 if it is open, and never door 2.

    (tmp_path / "log.npz").unlink()
    assert cli.main([*command, "--episodes", "4", "--resume"]) == 0
    assert experiments.load_agent(tmp_path / "run").store.num_transitions == 320


@pytest.mark.medium
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward_scale_factor": -1}, "worse than random play"),
        pytest.param(
            {"loss": "literal", "prior_reward": 1e5, "return_scale": 1.0}, "far above", marks=slow
        ),
    ],
)
def test_a_run_that_goes_wrong_says_so(settings, message, tmp_path):
    agent = "dp-dqn" if "prior_reward" in settings else "dqn"
    wanted = dataclasses.replace(DOORS, agent=agent, settings=settings, evaluate_every=None)
    with pytest.warns(UserWarning, match=message):
        summary = experiments.run(wanted, tmp_path)
    assert any(message in warning for warning in summary["warnings"])


@pytest.mark.medium
def test_deep_sea_is_evaluated_on_its_own_map_and_scored_over_copies(tmp_path):
    wanted = RunConfig("dqn", "deep_sea:size=2", seed=3, num_envs=4, until_solved=True)
    summary = experiments.run(dataclasses.replace(wanted, settings={"epsilon": 0.2}), tmp_path)
    goals = episodes(tmp_path)["return"] > 0.5
    assert list(pd.read_csv(tmp_path / "bsuite.csv")["denoised_return"]) == list(goals.cumsum())
    assert summary["solved_episode"] == len(goals)
    for seed in range(3):
        score = experiments.evaluate(tmp_path, seed=seed, episodes=1, video=tmp_path / "sea.gif")
        assert score["mean_return"] > 0.9
    assert len(imageio.mimread(tmp_path / "sea.gif")) == 3
