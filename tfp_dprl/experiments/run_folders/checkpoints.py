"""A run's checkpoint: TensorFlow's variables and plain data, under a manifest of checksums.

Each save writes new files, then replaces the manifest in one step, and only then deletes
older files. So the manifest always names a complete checkpoint. The one before it is kept too.
"""

import contextlib
import hashlib
import json
import os
import pathlib
import re
import secrets
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfp_dprl import _format, _progress
from tfp_dprl.experiments.run_folders import files

FORMAT_VERSION = 3
FOLDER = "checkpoint"
MANIFEST = "manifest.json"
PREVIOUS = "previous.json"


class _Damaged(ValueError):
    """Of a checkpoint."""


def exists(run: pathlib.Path) -> bool:
    return any((run / FOLDER / name).exists() for name in (MANIFEST, PREVIOUS))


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
    if (folder / MANIFEST).exists():
        files.write(folder / PREVIOUS, (folder / MANIFEST).read_bytes())
    files.write_json(folder / MANIFEST, manifest)
    remove_superseded(run)


def remove_superseded(run: pathlib.Path) -> None:
    """Deletes all but the last two checkpoints, and whatever a killed save left behind."""
    manifests = [run / FOLDER / name for name in (MANIFEST, PREVIOUS)]
    kept = [json.loads(path.read_bytes())["sha256"] for path in manifests if path.exists()]
    for path in (run / FOLDER).glob("state-*"):
        if not any(path.name in names for names in kept):
            files.remove(path)


def restore(
    run: pathlib.Path,
    variables: tf.train.Checkpoint,
    migrate: Callable[[str], None] | None = None,
    *,
    repair: bool = False,
) -> Any:
    """Fills `variables` and returns the plain data, of the one before if the latest is damaged.

    With `repair`, that one then becomes the latest, as a later `save` needs. If an earlier release
    saved the agent, `migrate` gets the checkpoint's prefix and does the filling.
    """
    prefix = _sound_prefix(run, repair)
    try:
        with _literal_name(prefix.absolute()) as name:
            try:
                variables.read(name).expect_partial().assert_existing_objects_matched()
            except _format.OldFormat:
                if migrate is None:
                    raise
                migrate(name)
    except (AssertionError, ValueError, tf.errors.OpError) as error:
        raise ValueError(
            f"The checkpoint in {prefix.parent} is intact but does not fit this agent. Resume "
            f"with the versions that summary.json lists. Cause: {str(error)[:300]}"
        ) from error
    return json.loads(prefix.with_suffix(".json").read_bytes())


def read_data(run: pathlib.Path) -> Any:
    """The plain data that `restore` would return."""
    return json.loads(_sound_prefix(run, False).with_suffix(".json").read_bytes())


def _sound_prefix(run: pathlib.Path, repair: bool) -> pathlib.Path:
    try:
        return _verified_prefix(run, MANIFEST)
    except _Damaged as damage:
        try:
            prefix = _verified_prefix(run, PREVIOUS)
        except _Damaged:
            raise ValueError(
                f"{damage} There is no sound one before it. Nothing was changed. Restore it "
                "from a copy, or start the run again in another folder."
            ) from None
        warnings.warn(f"{damage} Using the one before it.", _progress.Notice, stacklevel=1)
        if repair:
            files.write(run / FOLDER / MANIFEST, (run / FOLDER / PREVIOUS).read_bytes())
        return prefix


@contextlib.contextmanager
def _literal_name(prefix: pathlib.Path) -> Iterator[str]:
    """TensorFlow reads a path as a glob pattern, so under "run [1]" it has to be given a copy."""
    if not set(prefix.as_posix()) & set("[\\*?"):
        yield str(prefix)
        return
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(prefix.parent, scratch, dirs_exist_ok=True)
        yield os.path.join(scratch, prefix.name)


def _verified_prefix(run: pathlib.Path, listed_in: str) -> pathlib.Path:
    folder = run / FOLDER

    def damaged(what: str) -> ValueError:
        return _Damaged(f"The checkpoint in {folder} is damaged: {what}.")

    try:
        manifest = json.loads((folder / listed_in).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if not is_newer:
            prefix, checksums = manifest["prefix"], dict(manifest["sha256"])
    except FileNotFoundError:
        raise damaged(f"{listed_in} is missing") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(f"{listed_in} cannot be read") from None
    if is_newer:
        raise ValueError(
            f"The checkpoint in {folder} has a newer format than this tfp-dprl reads. Upgrade it."
        )
    if not all(re.fullmatch(r"state-\w+\.[\w-]+", str(name), re.ASCII) for name in checksums):
        raise damaged(f"{listed_in} names a file that is no part of a checkpoint")
    if f"{prefix}.json" not in checksums:
        raise damaged(f"{listed_in} is incomplete")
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
