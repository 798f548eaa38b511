"""Writing, locking and checking the files of a folder."""

import contextlib
import json
import os
import pathlib
import shutil
from collections.abc import Iterable, Iterator
from typing import Any

import filelock

from tfp_dprl._atomic import PARTIAL, replacing

LOCK = ".lock"


def write(path: pathlib.Path, data: bytes) -> None:
    remove(path.with_name(path.name + PARTIAL))  # Whatever a folder from elsewhere has there.
    with replacing(path) as file:
        file.write(data)


def write_json(path: pathlib.Path, value: Any, *, indent: int | None = 2) -> None:
    write(path, (json.dumps(value, indent=indent) + "\n").encode())


def remove(path: pathlib.Path) -> None:
    """Deletes a file, a folder or a link, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: pathlib.Path) -> Iterator[None]:
    """Keeps other writers out of `folder`. The lock goes when its process does."""
    path = folder / LOCK
    if path.is_symlink() or (path.exists() and not path.is_file()):
        remove(path)
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(
            f"{folder} is in use by a run that is still going. Wait for it to end, or choose "
            "another folder."
        ) from None
    with held:
        yield


def check_inside(folder: pathlib.Path, names: Iterable[str]) -> None:
    """Refuses a link that leads out of `folder`, or a pipe or device, at or below these names."""
    root, paths, seen = pathlib.Path(os.path.realpath(folder)), [folder / n for n in names], set()
    while paths:
        path = paths.pop()
        real = pathlib.Path(os.path.realpath(path))
        if not real.is_relative_to(root):
            raise ValueError(
                f"{str(path)!r} is a link that leads out of {folder}. Remove it, or put a copy of "
                "what it leads to in its place."
            )
        if real.is_dir() and real not in seen:
            seen.add(real)
            paths += path.iterdir()
        elif real.exists() and not (real.is_dir() or real.is_file()):
            raise ValueError(f"{str(path)!r} is neither a file nor a folder. Remove it.")
