"""Checkpoints of 0.1.0 in today's agents."""

import json
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

from tests.stored import make, make_images
from tfp_dprl import agents, cli, environments, experiments
from tfp_dprl.experiments import agent_table, checkpoints, config, running
from tfp_dprl.rl.frames import Frames

STORED = pathlib.Path(__file__).with_name("0.1.0")
CHECKPOINT = str(STORED / "checkpointer/ckpt-0")
VALUES = np.array(json.loads((STORED / "expected.json").read_bytes())["checkpointer"])


def build(kind=agents.DpDqnAgent, environment="mountain_car", **arguments):
    env = environments.load(environment)
    arguments = {"hidden_sizes": [4], "seed": 1} | arguments
    return kind(env.time_step_spec(), env.action_spec(), **arguments)


def restored(path=CHECKPOINT, **arguments):
    agent = build(**arguments)
    with pytest.warns(UserWarning, match="Migrated a checkpoint"):
        tf.train.Checkpoint(agent=agent).restore(path).assert_consumed()
    return agent


def edited(folder, changes):
    """A copy of the checkpoint in which some of the agent's variables have other values."""
    reader = tf.train.load_checkpoint(CHECKPOINT)
    tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    for name, value in changes.items():
        key = f"agent/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        tensors[key] = np.asarray(value, tensors[key].dtype)
    tf.raw_ops.SaveV2(
        prefix=str(folder / "edited"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.constant, tensors.values())),
    )
    return str(folder / "edited")


def assert_values(policy, expected=VALUES):
    np.testing.assert_allclose(policy.q_values(make.OBSERVATIONS), expected, rtol=1e-4, atol=1e-5)


def test_a_wider_agent_gets_the_values_and_can_save_them(tmp_path):
    agent = restored(hidden_sizes=[9])
    assert_values(agent)
    actions = agent.policy.action(ts.restart(make.OBSERVATIONS, 3)).action
    np.testing.assert_array_equal(actions, VALUES.mean(0).argmax(1))
    assert agent.train_step_counter == 1
    assert float(agent.scales.return_scale()) == pytest.approx(1 + 0.99 * 2)

    again = build(hidden_sizes=[9], seed=2)
    path = tf.train.Checkpoint(agent=agent).write(str(tmp_path / "new"))
    tf.train.Checkpoint(agent=again).read(path).assert_consumed()
    assert_values(again)


def test_the_network_in_training_keeps_its_values_through_a_change_of_unit():
    posterior = restored(action_gap=0.7).posterior
    posterior.descent.adapt_unit(tf.constant(100.0))
    newest = posterior.descent.members(tf.zeros([1, posterior.model.num_drawn]))
    np.testing.assert_allclose(posterior.model(newest, make.OBSERVATIONS), VALUES[:1], atol=1e-4)


def test_a_policy_alone_is_restored():
    policy = build().policy
    root = tf.train.Checkpoint(agent=tf.train.Checkpoint(_policy=policy))
    root.restore(CHECKPOINT).expect_partial()
    assert_values(policy)


def test_the_retired_gain_and_gap_still_decide_the_old_values(tmp_path):
    whole = restored(edited(tmp_path, {"_q/is_real_valued": False})).q_values(make.OBSERVATIONS)
    assert not np.allclose(whole, VALUES, atol=0.01)
    assert_values(restored(real_valued_gain=1.0, real_valued_gap=0.0), whole)
    assert_values(restored(settings=agents.DpDqnSettings.paper()), whole)


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        ({"num_members": 3}, "num_members=5"),
        ({"hidden_sizes": [3]}, "hidden_sizes"),
        ({"hidden_sizes": [4, 4]}, "hidden_sizes"),
        ({"capacity": 1}, "capacity=2"),
        ({"environment": "deep_sea:size=3"}, "specs"),
        ({"kind": agents.BootDqnAgent}, "into a DpDqnAgent"),
    ],
)
def test_what_does_not_fit_names_the_mend_and_changes_nothing(arguments, mend):
    agent = build(**arguments)
    members = agent.posterior.members.numpy()
    with pytest.raises(ValueError, match=mend):
        tf.train.Checkpoint(agent=agent).restore(CHECKPOINT)
    assert agent.store.size == 0
    np.testing.assert_array_equal(agent.posterior.members, members)


@pytest.mark.parametrize(
    ("lookahead", "fraction"), [(5, 0.5), (2, 0.5), (1, 0.5), (7, 0.5), (5, 0)]
)
def test_each_step_of_an_episode_under_way_is_stored_once(lookahead, fraction, tmp_path):
    states = np.float32(10 + fraction + np.arange(6))[None, :, None, None] * np.ones([1, 3], "f")
    tail = [[[0, 1, 1, 1, 1]], states[:, :5], [[0] * 5], [[1] * 5], [[1] * 5], [[1] * 5]]
    path = edited(tmp_path, {f"_stream/_tail/{i}/variable": x for i, x in enumerate(tail)})
    agent = restored(path, lookahead=lookahead)
    one = tf.ones([1, 1], tf.int32)
    end = (one, tf.constant(states[:, 5:]), 0 * one, 2 * one, tf.ones([1, 1]), tf.zeros([1, 1]))
    agent.store.add(agent.data.stream.transitions(Frames(*end)))
    ids = tf.range(2, agent.store.size)
    # 0.1.0 had stored each whole-number state's step as soon as the next state came.
    expected = states[0, :, 0, 0] if fraction else states[0, 4:, 0, 0]
    assert sorted(agent.store.read(ids).observation[:, 0, 0].numpy()) == list(expected)
    assert agent.store.num_transitions == 2 + len(expected)


def test_a_run_keeps_its_choices_and_shapes_and_takes_todays_other_defaults():
    stored = json.loads((STORED / "dp-dqn/summary.json").read_bytes())["config"]
    stored["settings"] |= {"num_members": 7, "gamma": 0.9}
    chosen = {"hidden_sizes": [4], "min_steps": 3, "real_valued_steps": 2}
    wanted = experiments.RunConfig("dp-dqn", stored["environment"], settings=chosen)
    settings = running.continued(wanted, config.describe(wanted), stored)["settings"]
    kept = {"num_members": 7, "gamma": 0.9, "hidden_sizes": [4], "min_steps": 3, "lookahead": 2}
    assert settings == agent_table.resolve("dp-dqn", None, {}) | kept


def test_the_old_checkpoint_stays_until_the_new_one_is_whole(tmp_path, monkeypatch, capsys):
    run = shutil.copytree(STORED / "dp-dqn", tmp_path / "run")
    command = ["run", "dp-dqn", "deep_sea:size=4", "--set", "hidden_sizes=[4]", "--resume"]
    command += ["--out", str(run)]
    write_json = checkpoints.files.write_json

    def fail_at_the_manifest(path, *args, **kwargs):
        if path.name == checkpoints.MANIFEST:
            raise OSError("The disk is full.")
        write_json(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.files, "write_json", fail_at_the_manifest)
        assert cli.main(command) == 2
    capsys.readouterr()
    for notices in (1, 0):
        assert cli.main(command) == 0
        assert capsys.readouterr().err.count("its 48 stored transitions") == notices


@pytest.mark.parametrize(
    ("kind", "of_posterior"),
    [
        (agents.DpDqnAgent, {"draw", "share"}),
        (agents.BootDqnAgent, {"mask_seed"}),
        (agents.SmcDqnAgent, {"carried", "targets", "noise_std"}),
    ],
)
def test_the_names_in_new_checkpoints_last(kind, of_posterior, tmp_path):
    """A change to these needs a migration."""
    path = tf.train.Checkpoint(agent=build(kind)).write(str(tmp_path / "new"))
    keys = [key.split("/")[1:3] for key, _ in tf.train.list_variables(path) if "/" in key]
    top = {"data", "scales", "posterior", "_collect_policy", "_train_step_counter"}
    assert {first for first, _ in keys} == top
    below = {second for first, second in keys if first in ("data", "posterior")}
    assert below >= {"store", "stream", "pending", "members", "model", "descent", *of_posterior}


def test_smc_dqn_serves_its_old_values_and_then_learns_on_from_a_fit_to_them():
    (index,) = (STORED / "smc-dqn/checkpoint").glob("*.index")
    agent = build(agents.SmcDqnAgent, num_members=2)
    with pytest.warns(UserWarning, match="its 60 stored transitions"):
        tf.train.Checkpoint(agent=agent).read(str(index.with_suffix(""))).expect_partial()
    expected = json.loads((STORED / "expected.json").read_bytes())["smc-dqn"]
    old = agent.q_values(np.eye(3)[:, None]).numpy()
    np.testing.assert_allclose(old.mean(0), expected["mean"], rtol=1e-4)
    np.testing.assert_allclose(old.std(0), expected["std"], rtol=1e-3)

    seen = agent.store.read(tf.range(agent.store.size)).observation
    old = agent.q_values(seen).numpy().mean(0)
    agent.posterior.members.assign(np.nextafter(agent.posterior.members, np.float32(9)))
    errors = agent.q_values(seen)[0] - old
    assert 0 < np.std(errors) < 0.3 * np.std(old)


@pytest.mark.parametrize(
    "name", ["dp", *(pytest.param(name, marks=pytest.mark.slow) for name in ("smc", "boot"))]
)
def test_an_agent_on_images_keeps_its_values_and_its_frames_under_a_torso(name):
    folder, pictures = STORED.with_name("0.1.0-images"), make_images.PICTURES
    agent = make_images.build(name, seed=1)
    with pytest.warns(UserWarning, match="its 30 stored transitions"):
        tf.train.Checkpoint(agent=agent).read(str(folder / name)).assert_consumed()
    with np.load(folder / "values.npz") as values:
        old = values[name]
    np.testing.assert_allclose(agent.q_values(pictures), old, rtol=1e-4, atol=1e-4)
    stored = agent.store.read(tf.range(agent.store.size))
    np.testing.assert_array_equal(stored.observation, pictures[:6])
    np.testing.assert_array_equal(stored.next_observation[:5], pictures[1:6])

    fits = agent.posterior.model(agent.posterior.members, pictures[:6])
    assert np.std(np.mean(fits - old[:, :6], 0)) < 0.1 * np.std(old)
    if name != "dp":
        agent.train(make_images.experience())
        assert agent.store.size == 6 and np.isfinite(agent.q_values(pictures)).all()
