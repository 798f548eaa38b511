"""Opening a run folder runs none of its code, and touches nothing outside it."""

import hashlib
import json
import os
import pathlib
import shlex
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.stored import make
from tfp_dprl import cli, experiments
from tfp_dprl.experiments.run_folders import config, saved_models

STORED = pathlib.Path(make.__file__).parent
MODULE = """
import pathlib, gymnasium
pathlib.Path("imported").touch()
gymnasium.register("Sent-v0", gymnasium.spec("FrozenLake-v1").entry_point)
"""


@pytest.fixture
def received(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED / "0.2.0/dqn", pathlib.Path("it's a $run"))


def edit(folder, **fields):
    summary = json.loads((folder / "summary.json").read_text())
    summary["config"] |= fields
    (folder / "summary.json").write_text(json.dumps(summary))


def resume(folder):
    return experiments.run(make.config("dqn", make.EPISODES + 1), folder, resume=True)


@pytest.mark.medium
def test_only_the_user_names_a_module(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "sent_task.py").write_text(MODULE)
    folder, name = (
        pathlib.Path("it's a $run"),
        "gym:sent_task:Sent-v0,desc=['SF','FG'],max_episode_steps=3",
    )
    experiments.run(experiments.RunConfig("dqn", name, episodes=1), folder)
    assert len(experiments.evaluate(folder, episodes=1)["returns"]) == 1  # It is imported already.

    del sys.modules["sent_task"]
    os.remove("imported")
    experiments.report(folder)
    with pytest.raises(ValueError, match=r"load_agent\(.*, environment=\"gym:sent_task"):
        experiments.load_agent(folder)
    assert cli.main(["evaluate", str(folder), "--episodes", "2"]) == 2
    assert not os.path.exists("imported")

    line = shlex.split(capsys.readouterr().err.partition("yourself: ")[2])
    assert line == ["tfp-dprl", "evaluate", "--env", name, str(folder), "--episodes", "2"]
    shutil.rmtree(folder / "policy")  # So that the name has to reach load_agent.
    assert cli.main(line[1:]) == 0
    del sys.modules["sent_task"]


@pytest.mark.parametrize(
    ("name", "harmless"),
    [
        ("deep_sea/3", "deep_sea/3"),
        ("gym:ALE/Pong-v5,mode=[1,-2.5],map=8x8", "gym:ALE/Pong-v5,mode=[1,-2.5],map=8x8"),
        ("gym:json:A-v0", "gym:A-v0"),
        ("gym:never_imported:A-v0", None),
        ("gym:Ant-v5,xml_file=../a.xml", None),
        ("gym:A-v0,env_id=never_imported:B-v0", None),
        ("gym:A-v0,logs={'to': ['/a']}", None),
        ("gym:A-v0,logs=b'/a'", None),
    ],
)
def test_a_stored_name_may_hold_no_module_or_path(name, harmless):
    assert config.harmless_name(name) == harmless


@pytest.mark.parametrize(
    "fields",
    [
        {"seed": "0/../../../../../outside"},
        {"agent": ".."},
        {"agent": "=1+1"},
        {"bsuite_id": "..\\..\\outside"},
        {"environment_arguments": {"mapping_seed": 0, "num_actions": 10**12}},
    ],
)
def test_fields_that_no_run_writes_are_refused(received, fields):
    edit(received, **fields)
    for use in (experiments.report, experiments.evaluate, experiments.load_agent, resume):
        with pytest.raises(ValueError, match="is damaged"):
            use(received)
    assert os.listdir() == [received.name]


def test_a_manifest_cannot_name_files_elsewhere(received):
    manifest = json.loads((received / "checkpoint/manifest.json").read_text())
    for name in manifest["sha256"]:
        (received / "checkpoint" / name).rename(name)
    manifest["prefix"] = f"../../{manifest['prefix']}"
    manifest["sha256"] = {
        f"../../{name}": hashlib.sha256(pathlib.Path(name).read_bytes()).hexdigest()
        for name in manifest["sha256"]
    }
    (received / "checkpoint/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="no part of a checkpoint"):
        experiments.load_agent(received)


@pytest.mark.parametrize("name", ["checkpoint", "policy/variables", "episodes.csv", "summary.json"])
def test_a_link_that_leads_out_is_refused(received, name):
    (received / name).symlink_to((received / name).rename("outside").absolute())
    for use in (experiments.report, experiments.evaluate, experiments.load_agent, resume):
        with pytest.raises(ValueError, match="leads out of"):
            use(received)


def test_nothing_is_written_through_a_link(received):
    (outside := pathlib.Path("outside").absolute()).mkdir()
    (outside / "mine").write_text("mine")
    for name in ("evaluation.json", "evaluation.json.partial", "summary.json.partial", ".lock"):
        (received / name).unlink(missing_ok=True)
        (received / name).symlink_to(outside / "mine")
    for name in ("policy.partial", "policy.old", "report"):
        (received / name).symlink_to(outside)
    experiments.evaluate(received, episodes=1)
    assert resume(received)["status"] == "finished"
    with pytest.raises(ValueError, match="leads out of"):
        experiments.report(received)
    assert [path.read_text() for path in outside.iterdir()] == ["mine"]


def test_a_pickled_map_is_not_opened(received):
    np.savez(received / "deep_sea.npz", visits=np.array([{}], object))
    with pytest.raises(ValueError, match="holds more than numbers"):
        experiments.report(received)


def save_policy(path, effect):
    """A policy for the stored run's bandit, which calls `effect` in a branch of a function."""

    @tf.function(input_signature=[tf.TensorSpec([None, 1, 1], name="observation")], autograph=False)
    def action(observation):
        chosen = tf.cond(tf.size(observation) > 0, lambda: effect(root), lambda: 0)
        return {"action": chosen[None]}

    root = tf.Module()
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [3]), 0)
    shutil.rmtree(path)
    tf.saved_model.save(root, str(path), signatures={"action": action})


@pytest.mark.parametrize(
    ("operation", "effect"),
    [
        ("WriteFile", lambda: tf.io.write_file("written", "")),
        ("ReadFile", lambda: tf.io.read_file("written")),
        ("PrintV2", lambda: tf.print("", output_stream="file://written")),
        (
            "SaveV2",
            lambda: tf.raw_ops.SaveV2(
                prefix="written", tensor_names=["a"], shape_and_slices=[""], tensors=[1]
            ),
        ),
        ("PyFuncStateless", lambda: tf.numpy_function(int, [], tf.int64, stateful=False)),
    ],
)
def test_a_policy_that_does_more_than_compute_is_not_loaded(received, operation, effect):
    save_policy(received / "policy", lambda root: (effect(), 0)[1])
    with pytest.raises(ValueError, match=f"was not loaded: it holds '{operation}'"):
        experiments.evaluate(received)
    assert os.listdir() == [received.name]


def test_a_policy_cannot_call_the_saver_that_every_model_has(received):
    path = received / "policy/saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    functions = model.meta_graphs[0].graph_def.library.function
    (saver,) = (f.signature.name for f in functions if "traced_save" in f.signature.name)
    call = next(node for f in functions for node in f.node_def if "f" in node.attr)
    call.attr["f"].func.name = saver
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=f"it holds '{saver}'"):
        experiments.evaluate(received)


def test_tables_loops_assertions_and_random_numbers_are_allowed(received):
    def effect(root):
        tf.debugging.assert_less(tf.random.uniform([]), 2.0)
        bound = root.table.lookup(tf.constant(1))
        return tf.while_loop(lambda i: i < bound, lambda i: [i + 1], [0])[0]

    save_policy(received / "policy", effect)
    action = saved_models.load(received / "policy").signatures["action"]
    assert action(observation=tf.zeros([1, 1, 1]))["action"] == 3


def test_no_operation_on_files_or_python_is_pure():
    words = ("File", "PyFunc", "Save", "Restore", "Reader", "Debug", "Dataset", "Remote", "Print")
    names = [name for name in dir(tf.raw_ops) if any(word in name for word in words)]
    names += ["ImmutableConst", "Abort", "GenerateVocabRemapping", "DecodeProtoV2", "Unknown"]
    harmless = {"DebugGradientIdentity", "DebugGradientRefIdentity", "DebugNumericSummaryV2"}
    assert len(names) > 100 and set(filter(saved_models.is_pure, names)) <= harmless


@pytest.mark.medium
@pytest.mark.parametrize(
    "path",
    sorted(STORED.glob("0.*/**/saved_model.pb")),
    ids=lambda p: str(p.parent.relative_to(STORED)),
)
def test_every_stored_export_passes(path):
    assert "action" in saved_models.load(path.parent).signatures
