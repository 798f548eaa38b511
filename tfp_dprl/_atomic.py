"""Writing a file so that a process killed at any moment leaves the old or the new, whole."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import BinaryIO

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + PARTIAL)
    partial.unlink(missing_ok=True)  # It could be a link, which opening would follow.
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
