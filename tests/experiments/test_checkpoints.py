import json
import pathlib

import pytest
import tensorflow as tf

from tfp_dprl.experiments.run_folders import checkpoints


def state(value):
    return tf.train.Checkpoint(value=tf.Variable([value] * 10))


@pytest.mark.parametrize("pattern", ["manifest.json", "state-*.json", "*.index", "*.data-*"])
@pytest.mark.parametrize("harm", ["truncate", "flip", "delete"])
def test_damage_to_any_file_is_named(pattern, harm, tmp_path):
    checkpoints.save(tmp_path, state(1.0), {"rows": [1, 2, 3]})
    (path,) = (tmp_path / "checkpoint").glob(pattern)
    data = bytearray(path.read_bytes())
    data[-20 if len(data) > 20 else 0] ^= 1
    path.write_bytes(data if harm == "flip" else data[: len(data) // 2])
    if harm == "delete":
        path.unlink()
    with pytest.raises(ValueError, match="is damaged"):
        checkpoints.restore(tmp_path, state(0.0))


def test_a_save_that_is_cut_short_leaves_the_one_before(tmp_path, monkeypatch):
    checkpoints.save(tmp_path, state(1.0), "first")
    replace = pathlib.Path.replace

    def die_before_the_manifest(self, target):
        if target.name == "manifest.json":
            raise SystemExit
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(pathlib.Path, "replace", die_before_the_manifest)
        checkpoints.save(tmp_path, state(2.0), "second")
    restored = state(0.0)
    assert checkpoints.restore(tmp_path, restored) == "first"
    assert restored.value[0] == 1

    checkpoints.save(tmp_path, state(3.0), "third")
    assert len(list((tmp_path / "checkpoint").iterdir())) == 8


@pytest.mark.parametrize("victim", ["manifest.json", "{}.index"])
def test_the_checkpoint_before_stands_in_for_a_damaged_one(victim, tmp_path):
    def damage():
        prefix = json.loads((tmp_path / "checkpoint/manifest.json").read_text())["prefix"]
        (tmp_path / "checkpoint" / victim.format(prefix)).write_text("{")

    for number in (1.0, 2.0, 3.0):
        checkpoints.save(tmp_path, state(number), number)
    for _ in range(2):  # The damaged one must not take the sound one's place.
        damage()
        with pytest.warns(UserWarning, match="Using the one before"):
            assert checkpoints.restore(tmp_path, restored := state(0.0), repair=True) == 2
        assert restored.value[0] == 2
        checkpoints.save(tmp_path, state(4.0), 4.0)


def test_a_newer_format_and_another_agent_are_not_called_damaged(tmp_path):
    checkpoints.save(tmp_path, state(1.0), None)
    with pytest.raises(ValueError, match="does not fit this agent"):
        checkpoints.restore(tmp_path, tf.train.Checkpoint(other=tf.Variable(0)))
    manifest = tmp_path / "checkpoint/manifest.json"
    assert json.loads(manifest.read_text())["format_version"] > 1  # So 0.1.0 refuses it.
    manifest.write_text(json.dumps({"format_version": checkpoints.FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="newer format"):
        checkpoints.restore(tmp_path, state(0.0))


@pytest.mark.parametrize("name", ["run [1]", "a*b?", "ünï $x"])
def test_any_folder_name_will_do(name, tmp_path):
    (tmp_path / name).mkdir()
    checkpoints.save(tmp_path / name, state(1.0), "data")
    restored = state(0.0)
    assert checkpoints.restore(tmp_path / name, restored) == "data"
    assert restored.value[0] == 1
