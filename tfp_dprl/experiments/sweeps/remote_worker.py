"""A run on an executor whose workers share no disk with the caller.

The run goes in stretches. Each takes the checkpoint along and brings the folder back, so
a lost worker costs one stretch at most.
"""

import concurrent.futures
import contextlib
import json
import pathlib
import tempfile
import threading
from collections.abc import Iterator

from tfp_dprl.experiments.run_folders import checkpoints, files, folders
from tfp_dprl.experiments.run_folders.config import RunConfig, describe
from tfp_dprl.experiments.sweeps import local_worker
from tfp_dprl.experiments.sweeps.cluster_watch import ClusterWatch

Contents = dict[str, bytes]

_MANIFEST = f"{checkpoints.FOLDER}/{checkpoints.MANIFEST}"


def run_on_executor(
    config: RunConfig,
    folder: pathlib.Path,
    stop: threading.Event,
    *,
    executor: concurrent.futures.Executor,
    stretch_seconds: float,
    watch: ClusterWatch,
) -> None:
    """Starts or resumes the run. If `stop` is set, the stretch under way is given up."""
    with _kept_if_used(folder), files.locked(folder):
        folders.earlier_run(folder, describe(config), resume=True)
        while not stop.is_set():
            needed = [folder / folders.SUMMARY, *(folder / checkpoints.FOLDER).glob("*")]
            watch.check()
            future = executor.submit(play_stretch, config, _pack(folder, needed), stretch_seconds)
            try:
                while not (future.done() or stop.is_set()):
                    watch.check()
                    concurrent.futures.wait([future], timeout=0.2)
            finally:
                is_given_up = future.cancel() or not future.done()
            if is_given_up:
                if stop.is_set():
                    return
                raise RuntimeError(
                    "The executor cancelled it, as Dask does when its scheduler is lost. "
                    "Repeat the sweep to resume it."
                )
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
    """The worker's side. TensorFlow never frees what it compiles, so a child process plays."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        _unpack(contents, folder)
        local_worker.run_in_process(config, folder, threading.Event(), seconds)
        return _pack(folder, [path for path in folder.rglob("*") if path.name != files.LOCK])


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
