"""A run's checkpoint: TensorFlow's variables and plain data, under a manifest of checksums.

Each save writes new files, then replaces the manifest in one step, and only then deletes
the old files. So the manifest always names a complete checkpoint.
"""

import contextlib
import hashlib
import json
import os
import pathlib
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfp_dprl.experiments import files

FORMAT_VERSION = 2
FOLDER = "checkpoint"
MANIFEST = "manifest.json"


def exists(run: pathlib.Path) -> bool:
    return (run / FOLDER / MANIFEST).exists()


def save(run: pathlib.Path, variables: tf.train.Checkpoint, data: Any) -> None:
    folder = run / FOLDER
    folder.mkdir(exist_ok=True)
    prefix = f"state-{secrets.token_hex(4)}"
    try:
        variables.write(str(folder.absolute() / prefix))
    except tf.errors.OpError as error:
        raise OSError(f"Cannot write a checkpoint in {folder}: {error.message}") from None
    files.write_json(folder / f"{prefix}.json", data, indent=None)
    written = sorted(folder.glob(f"{prefix}.*"))
    for path in written:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    checksums = {path.name: _checksum(path) for path in written}
    manifest = {"format_version": FORMAT_VERSION, "prefix": prefix, "sha256": checksums}
    files.write_json(folder / MANIFEST, manifest)
    remove_superseded(run)


def remove_superseded(run: pathlib.Path) -> None:
    """Deletes earlier checkpoints, and whatever a killed save left behind."""
    current = json.loads((run / FOLDER / MANIFEST).read_bytes())["sha256"]
    for path in (run / FOLDER).glob("state-*"):
        if path.name not in current:
            files.remove(path)


def restore(run: pathlib.Path, variables: tf.train.Checkpoint) -> Any:
    """Fills `variables` and returns the plain data."""
    prefix = _verified_prefix(run)
    try:
        with _literal_name(prefix.absolute()) as name:
            variables.read(name).expect_partial().assert_existing_objects_matched()
    except (AssertionError, ValueError, tf.errors.OpError) as error:
        raise ValueError(
            f"The checkpoint in {prefix.parent} is intact but does not fit this agent. Resume "
            f"with the versions that summary.json lists. Cause: {str(error)[:300]}"
        ) from error
    return json.loads(prefix.with_suffix(".json").read_bytes())


@contextlib.contextmanager
def _literal_name(prefix: pathlib.Path) -> Iterator[str]:
    """TensorFlow reads a path as a glob pattern, so under "run [1]" it has to be given a copy."""
    if not set(prefix.as_posix()) & set("[\\*?"):
        yield str(prefix)
        return
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(prefix.parent, scratch, dirs_exist_ok=True)
        yield os.path.join(scratch, prefix.name)


def _verified_prefix(run: pathlib.Path) -> pathlib.Path:
    folder = run / FOLDER

    def damaged(what: str) -> ValueError:
        return ValueError(
            f"The checkpoint in {folder} is damaged: {what}. Nothing was changed. Restore it "
            "from a copy, or start the run again in another folder."
        )

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if not is_newer:
            prefix, checksums = manifest["prefix"], dict(manifest["sha256"])
    except FileNotFoundError:
        raise damaged(f"{MANIFEST} is missing") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(f"{MANIFEST} cannot be read") from None
    if is_newer:
        raise ValueError(
            f"The checkpoint in {folder} has a newer format than this tfp-dprl reads. Upgrade it."
        )
    if f"{prefix}.json" not in checksums:
        raise damaged(f"{MANIFEST} is incomplete")
    for name, checksum in checksums.items():
        if not (folder / name).is_file():
            raise damaged(f"{name} is missing")
        if _checksum(folder / name) != checksum:
            raise damaged(f"{name} does not match its checksum")
    return folder / prefix


def _checksum(path: pathlib.Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
