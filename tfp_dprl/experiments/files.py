"""Writing files so that a process killed at any moment leaves the old or the new, whole."""

import contextlib
import json
import os
import pathlib
import shutil
import sqlite3
from collections.abc import Iterator
from typing import Any

PARTIAL = ".partial"
LOCK = ".lock"


def write(path: pathlib.Path, data: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: pathlib.Path, value: Any, *, indent: int | None = 2) -> None:
    write(path, (json.dumps(value, indent=indent) + "\n").encode())


def remove(path: pathlib.Path) -> None:
    """Deletes a file or a folder, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: pathlib.Path) -> Iterator[None]:
    """Keeps other writers out of `folder`. The lock goes when its process does."""
    # SQLite's is the one file lock in the standard library that every platform has.
    connection = sqlite3.connect(folder / LOCK, timeout=0, isolation_level=None)
    with contextlib.closing(connection):
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise ValueError(
                f"{folder} is in use by a run that is still going ({error}). Wait for it to "
                "end, or choose another folder."
            ) from None
        yield
