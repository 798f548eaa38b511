"""Checkpoints of earlier releases in today's agents."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.metrics import py_metrics
from tf_agents.replay_buffers import tf_uniform_replay_buffer
from tf_agents.utils import common

from tests.stored import make, make_images, make_newer, support
from tests.stored.support import FOLDER, assert_agrees, edited, new_agent, prefix_of
from tests.support import episode
from tfp_dprl import _format, agents, cli, experiments, rl, stored
from tfp_dprl.experiments import agent_table
from tfp_dprl.experiments.run_folders import checkpoints, upgrades
from tfp_dprl.stored import _checkpoints, _data, _states

pytestmark = pytest.mark.filterwarnings("ignore:Migrated a|Dropped the")
RELEASES = ["0.1.0", "0.2.0"]
FOUR_UNITS = {"hidden_sizes": [4]}  # Of the stored agents.
slow = pytest.mark.slow


def car(**arguments):
    return new_agent("dp-dqn", "mountain_car", **arguments)


def checkpointer(release):
    return FOLDER / release / "checkpointer/ckpt-0"


def resaved(prefix, folder, **objects):
    """A Checkpointer's folder with these objects. A string is a path in the old checkpoint."""
    root, made = _checkpoints.Saved(_checkpoints.Checkpoint(str(prefix)), 0), {}

    def copy(saved):
        if saved.number not in made:
            has_value = f"{saved.key}.ATTRIBUTES/VARIABLE_VALUE" in saved.checkpoint.shapes
            made[saved.number] = own = tf.Variable(saved.value()) if has_value else tf.Module()
            for name in saved.children:
                setattr(own, name, copy(saved.at(name)))
        return made[saved.number]

    objects = {key: copy(root.at(x)) if isinstance(x, str) else x for key, x in objects.items()}
    common.Checkpointer(str(folder), **objects).save(7)
    return folder


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("part", [None, "policy", "collect_policy"])
def test_restoring_stops_with_the_call_that_migrates_and_changes_nothing(release, part):
    agent = support.agent_of("dp-dqn", "mountain_car")
    before = [v.numpy() for v in agent.variables]
    root = agent if part is None else tf.train.Checkpoint(**{f"_{part}": getattr(agent, part)})
    with pytest.raises(ValueError, match=r"stored\.migrate\(agent, path\)"):
        common.Checkpointer(str(checkpointer(release).parent), agent=root)
    for variable, value in zip(agent.variables, before, strict=True):
        np.testing.assert_array_equal(variable, value)


@pytest.mark.parametrize("release", RELEASES)
def test_a_store_that_was_saved_by_itself_is_refused_and_then_migrated(release, tmp_path):
    prefix = prefix_of(FOLDER / release / "smc-dqn")
    old = _data.store_of(support.saved_agent(prefix))
    folder = resaved(prefix, tmp_path, store="/".join(old.path), own=tf.Variable(2.5))
    spec = support.agent_of("smc-dqn").time_step_spec.observation
    store, again, own = rl.TransitionStore(spec), rl.TransitionStore(spec), tf.Variable(0.0)
    with pytest.raises(ValueError, match=r"stored\.migrate"):
        common.Checkpointer(str(folder), store=store)
    stored.migrate(store, folder)
    common.Checkpointer(str(folder), store=again, own=own).initialize_or_restore().assert_consumed()
    rewards = np.repeat(old["_reward"], old["_count"].astype(int))
    np.testing.assert_array_equal(
        np.sort(again.read(tf.range(again.size)).reward), np.sort(rewards)
    )
    assert len(rewards) > 0
    assert own == 2.5


def test_checkpoints_have_a_format_number_and_a_later_one_is_refused(tmp_path):
    agent = support.agent_of("dp-dqn", "mountain_car")
    for owner in (agent, agent.policy, agent.collect_policy):
        path = tf.train.Checkpoint(own=owner).write(str(tmp_path / "today"))
        assert tf.train.load_variable(path, "own/format_3/.ATTRIBUTES/VARIABLE_VALUE") == 3
        later = tf.train.Checkpoint(**{f"format_{_format.NUMBER + 1}": tf.Variable(4)})
        path = tf.train.Checkpoint(own=later).write(str(tmp_path / "later"))
        with pytest.raises(ValueError, match="newer format"):
            tf.train.Checkpoint(own=owner).read(path).expect_partial()


@pytest.mark.medium
@pytest.mark.parametrize("release", [pytest.param("0.1.0", marks=slow), "0.2.0"])
def test_a_folder_is_migrated_with_all_else_that_it_holds(release, tmp_path):
    steps = py_metrics.EnvironmentSteps()
    steps._np_state.environment_steps = np.int64(77)
    parts = {"agent": "agent", "policy": "agent/_policy", "step": "agent/_train_step_counter"}
    folder = resaved(checkpointer(release), tmp_path, **parts, steps=steps, own=tf.Variable(2.5))
    old_files = {path: path.read_bytes() for path in folder.glob("ckpt-7.*")}
    agent = car(hidden_sizes=[16])
    with pytest.warns(UserWarning, match=f"{release}: the agent has 2 stored transitions"):
        stored.migrate(agent, folder)
    assert_agrees(agent, checkpointer(release))
    assert {path: path.read_bytes() for path in old_files} == old_files

    again, steps, own = car(hidden_sizes=[16]), py_metrics.EnvironmentSteps(), tf.Variable(0.0)
    parts = {"agent": again, "policy": again.policy, "step": again.train_step_counter}
    restored = common.Checkpointer(str(folder), **parts, steps=steps, own=own)
    restored.initialize_or_restore().assert_consumed()
    assert (steps.result(), own, again.train_step_counter, again.data.seen) == (77, 2.5, 1, 2)
    values = agent.q_values(make.OBSERVATIONS)
    np.testing.assert_array_equal(again.q_values(make.OBSERVATIONS), values)

    listing, third = sorted(folder.iterdir()), car(hidden_sizes=[16])
    stored.migrate(third, folder)
    np.testing.assert_array_equal(third.q_values(make.OBSERVATIONS), values)
    assert sorted(folder.iterdir()) == listing


@pytest.mark.parametrize("release", ["0.1.0", pytest.param("0.2.0", marks=slow)])
def test_a_policy_alone_is_fitted_at_the_observations_of_a_saved_buffer(release, tmp_path):
    agent, prefix = new_agent("dp-dqn", hidden_sizes=[32]), prefix_of(FOLDER / release / "dp-dqn")
    buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(agent.collect_data_spec, 1, 20)
    cells = np.eye(16, dtype=np.float32)[[0, 4, 5, 8, 9]].reshape(5, 4, 4)
    frames = episode(cells, [0] * 4, [0] * 4)
    for t in range(5):
        buffer.add_batch(tf.nest.map_structure(lambda x, t=t: tf.constant(x[:, t]), frames))
    folder = resaved(prefix, tmp_path, policy="agent/_policy", replay=buffer)
    found = _states.buffered(_checkpoints.Checkpoint(str(folder / "ckpt-7")), tf.TensorSpec([4, 4]))
    np.testing.assert_array_equal(found, cells)

    with pytest.raises(ValueError, match="hidden_sizes"):  # A policy does not hold its shapes.
        stored.migrate(agent, folder)
    stored.migrate(agent, folder, settings=FOUR_UNITS)
    assert agent.store.size == 0
    assert_agrees(agent, prefix, cells)
    restored = common.Checkpointer(str(folder), policy=agent.policy, replay=buffer)
    restored.initialize_or_restore().assert_consumed()


@slow
def test_without_any_observations_it_is_fitted_within_the_ranges_seen_and_keeps_that(tmp_path):
    prefix = prefix_of(FOLDER / "0.1.0/smc-dqn")
    seen = support.saved_agent(prefix)["_store/_leaves/0/0"][:60]
    nothing = {"_store/_num_written": 0, "_train_step_counter": 5000}
    agent = car(hidden_sizes=None, replay_size=lambda: 60)
    with pytest.warns(UserWarning, match="at random observations"):
        stored.migrate(agent, edited(prefix, tmp_path, nothing), settings=FOUR_UNITS)
    assert_agrees(agent, prefix, seen, 2 * support.TOLERANCE)

    scale = agent.posterior.learner.encoder.input_scale.scale.numpy()
    steps = [episode(seen[i : i + 2], [0], [-1], 1.0) for i in range(4)]
    agent.train(tf.nest.map_structure(lambda *x: np.concatenate(x), *steps))
    np.testing.assert_array_equal(agent.posterior.learner.encoder.input_scale.scale, scale)
    assert agent.train_step_counter == 5001


@slow
def test_an_episode_under_way_goes_on_and_training_keeps_the_values(tmp_path):
    states = np.float32(0.5 + np.arange(6))[None, :, None, None] * np.ones([1, 3], "f")
    tail = [[[0, 1, 1, 1, 1]], states[:, :5], [[0] * 5], [[1] * 5], [range(5)], [[1] * 5]]
    changes = {f"_stream/_tail/{i}/variable": x for i, x in enumerate(tail)}
    changes["_store/_num_merged"], changes["_store/_count/variable"] = 99_998, [50_000] * 2
    agent = car(hidden_sizes=[16])
    stored.migrate(agent, prefix := edited(checkpointer("0.1.0"), tmp_path, changes))
    rest = episode(np.float32([states[0, 5]] * 2), [1], [5])
    agent.train(rest._replace(step_type=np.int32([[1, 2]])))
    new = agent.store.read(tf.range(100_000, agent.store.size))
    np.testing.assert_array_equal(new.observation, states[0])
    np.testing.assert_array_equal(new.reward, range(6))
    assert agent.data.seen == 100_006
    before = int(agent.posterior.learner.values.steps)
    agent._compiled_learn(False)
    assert agent.posterior.learner.values.steps > before
    assert_agrees(
        agent, prefix, np.concatenate([make.OBSERVATIONS[:2], states[0, :5]]), has_trained=True
    )


@slow
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("guided", [True, False])
def test_particles_take_the_old_values(release, guided):
    prefix = prefix_of(FOLDER / release / "smc-dqn")
    settings = {} if guided else {"guided": False, "concentration": 0}
    agent = new_agent("smc-dqn", hidden_sizes=None, **settings)
    stored.migrate(agent, prefix, settings=FOUR_UNITS)
    assert_agrees(agent, prefix)


@slow
@pytest.mark.parametrize("name", make_images.KINDS)
def test_an_agent_on_flattened_pictures_gets_a_torso(name):
    agent, prefix = make_images.build(name, seed=1), FOLDER / "0.1.0-images" / name
    stored.migrate(agent, prefix)
    assert (agent.store.size, agent.train_step_counter) == (30, 5)
    assert_agrees(agent, prefix)


@slow
@pytest.mark.parametrize("name", make_newer.AGENTS)
def test_a_torso_or_continuous_actions_carry_over_and_train_on(name):
    agent, prefix = make_newer.build(name, seed=1), FOLDER / "0.2.0/newer" / name
    stored.migrate(agent, prefix)
    assert_agrees(agent, prefix)
    agent.train(make_newer.experience(name))
    assert (agent.store.num_transitions, agent.train_step_counter) == (6, 2)


@pytest.mark.parametrize(
    ("build", "mend"),
    [
        (lambda: car(capacity=1), "capacity=4"),
        (lambda: car(replay_size=lambda: 1), "Leave out replay_size"),
        (lambda: new_agent("dp-dqn"), "specs"),
        (lambda: support.agent_of("dp-dqn", "mountain_car").policy, "give its agent"),
    ],
)
def test_what_does_not_fit_names_the_mend_and_changes_no_file(build, mend, tmp_path):
    folder = shutil.copytree(checkpointer("0.2.0").parent, tmp_path / "old")
    listing = sorted(folder.iterdir())
    with pytest.raises(ValueError, match=mend):
        stored.migrate(build(), folder)
    assert sorted(folder.iterdir()) == listing


@pytest.mark.parametrize(
    ("path", "mend"),
    [(FOLDER / "0.2.0/dp-dqn", "load_agent"), (prefix_of(FOLDER / "0.2.0/dqn"), "as usual")],
)
def test_what_is_no_agents_checkpoint_is_named(path, mend):
    with pytest.raises(ValueError, match=mend):
        stored.migrate(support.agent_of("dp-dqn", "mountain_car"), path)


@pytest.mark.parametrize("release", RELEASES)
def test_a_run_keeps_its_choices_and_takes_todays_other_defaults(release):
    summary = json.loads((FOLDER / release / "dp-dqn/summary.json").read_bytes())
    kept = {"hidden_sizes": [4], "gamma": 0.9, "capacity": 1000}
    gone = {"radius": 0.1, "prior_reward": -1.0}
    summary["config"]["set"] = kept | gone
    run = upgrades.upgraded(summary)
    assert (run["set"], run["dropped"]) == (kept, gone)
    assert run["settings"] == agent_table.resolve("dp-dqn", None, {}) | kept
    assert run["settings"]["concentration"] == agents.DpDqnSettings().concentration
    assert upgrades.upgraded(summary | {"config": run}) == run
    # It counted distinct transitions, and would now be too small.
    assert upgrades.upgraded(summary | {"steps": 1001})["settings"]["capacity"] is None

    summary["config"] |= {"preset": "paper", "set": {}}
    assert upgrades.upgraded(summary)["settings"] == agent_table.resolve("dp-dqn", "paper", {})


@slow
def test_the_original_command_resumes_and_the_old_checkpoint_stays_until_the_new_is_whole(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    name = "dp-dqn_hidden_sizes=4_radius=0.1_deep_sea-size=4_seed-0"
    run = shutil.copytree(FOLDER / "0.1.0/dp-dqn", tmp_path / "runs" / name)
    summary = json.loads((run / "summary.json").read_bytes())
    summary["config"]["set"]["radius"] = 0.1
    (run / "summary.json").write_text(json.dumps(summary))
    command = ["run", "dp-dqn", "deep_sea:size=4", "--resume"]
    command += ["--set", "hidden_sizes=4", "--set", "radius=0.1"]
    assert cli.main([*command, "--set", "radiuss=1", "--out", str(run)]) == 2
    assert "no setting 'radiuss'" in capsys.readouterr().err
    write_json = checkpoints.files.write_json

    def fail_at_the_manifest(path, *args, **kwargs):
        if path.name == checkpoints.MANIFEST:
            raise OSError("The disk is full.")
        write_json(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.files, "write_json", fail_at_the_manifest)
        assert cli.main(command) == 2
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "Dropped" in line)
    assert "radius" in line and "clip_targets" in line
    for notices in (1, 0):
        assert cli.main(command) == 0
        assert capsys.readouterr().err.count("48 stored transitions") == notices
    assert [path.name for path in run.parent.iterdir()] == [name]
    assert_agrees(experiments.load_agent(run), prefix_of(FOLDER / "0.1.0/dp-dqn"))
