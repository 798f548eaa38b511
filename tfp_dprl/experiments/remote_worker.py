"""A run on an executor whose workers share no disk with the caller.

The run goes in stretches. Each takes the checkpoint along and brings the folder back, so
a lost worker costs one stretch at most.
"""

import concurrent.futures
import contextlib
import json
import math
import pathlib
import tempfile
import threading
import time
from collections.abc import Iterator

from tfp_dprl.experiments import checkpoints, files, folders
from tfp_dprl.experiments.config import RunConfig, describe
from tfp_dprl.experiments.running import run

Contents = dict[str, bytes]

_MANIFEST = f"{checkpoints.FOLDER}/{checkpoints.MANIFEST}"


def run_on_executor(
    config: RunConfig,
    folder: pathlib.Path,
    stop: threading.Event,
    *,
    executor: concurrent.futures.Executor,
    stretch_seconds: float,
) -> None:
    """Starts or resumes the run. If `stop` is set, the stretch under way is given up."""
    with _kept_if_used(folder), files.locked(folder):
        folders.earlier_run(folder, describe(config), resume=True)
        while not stop.is_set():
            needed = [folder / folders.SUMMARY, *(folder / checkpoints.FOLDER).glob("*")]
            future = executor.submit(play_stretch, config, _pack(folder, needed), stretch_seconds)
            while not concurrent.futures.wait([future], timeout=0.2).done:
                if stop.is_set() or future.cancelled():
                    future.cancel()
                    return
            _unpack(future.result(), folder)
            checkpoints.remove_superseded(folder)
            if folders.read_summary(folder)["status"] == "finished":
                return


@contextlib.contextmanager
def _kept_if_used(folder: pathlib.Path) -> Iterator[None]:
    """Makes the folder, and takes it away again if no stretch came back."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new and {path.name for path in folder.iterdir()} <= {files.LOCK}:
            files.remove(folder)


def play_stretch(config: RunConfig, contents: Contents, seconds: float) -> Contents:
    """The worker's side."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        _unpack(contents, folder)
        run(config, folder, resume=True, stop=_Deadline(seconds))
        return _pack(folder, [path for path in folder.rglob("*") if path.name != files.LOCK])


class _Deadline(threading.Event):
    """Counts from the end of the first chunk, so that compiling cannot use up a stretch."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds, self._asked, self._end = seconds, 0, math.inf

    def is_set(self) -> bool:
        self._asked += 1
        if self._asked == 2:
            self._end = time.monotonic() + self._seconds
        return super().is_set() or time.monotonic() >= self._end


def _pack(folder: pathlib.Path, paths: list[pathlib.Path]) -> Contents:
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def _unpack(contents: Contents, folder: pathlib.Path) -> None:
    """Writes in the order in which a run does, so that it can be resumed if this is cut short."""
    summary = folder / folders.SUMMARY
    if folders.SUMMARY in contents and not summary.exists():
        claim = json.loads(contents[folders.SUMMARY])
        files.write_json(summary, claim | {"status": "running", "checkpoint_episode": None})
    for name in sorted(contents, key=lambda name: (name == folders.SUMMARY, name == _MANIFEST)):
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"A worker returned the file {name!r}, which is outside its run.")
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write(path, contents[name])
