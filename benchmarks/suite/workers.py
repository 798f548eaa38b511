"""Single-threaded processes that import TensorFlow once, and then play run after run."""

import concurrent.futures
import functools
import gc
import multiprocessing
import os
import pathlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pebble

from benchmarks.suite import runs
from benchmarks.suite.measure import Outcome
from benchmarks.suite.rows import Row

Run = tuple[Row, int]

_RUNS_EACH = 12  # TensorFlow never frees what it has compiled, so a process is then replaced.
_ONE_THREAD = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


def outcomes(
    contender: runs.Contender,
    library: pathlib.Path | None,
    due: Sequence[Run],
    limits: tuple[bool, float],
    count: int,
) -> Iterator[tuple[Run, Outcome]]:
    """Plays the runs in `count` processes, and yields each as it ends.

    Args:
      library: A folder with the `tfp_dprl` to play, in place of the one that Python would find.
      limits: The last arguments of `runs.play`.

    Raises:
      ValueError: The contender cannot be prepared.
    """
    # Before the start, since NumPy reads these as a process imports this module.
    os.environ.update(dict.fromkeys(_ONE_THREAD, "1"))
    pool = pebble.ProcessPool(count, _RUNS_EACH, context=multiprocessing.get_context("spawn"))
    try:
        jobs: dict[Any, Run] = {
            pool.schedule(_play, [contender, library, *run, *limits]): run for run in due
        }
        for job in concurrent.futures.as_completed(jobs):
            try:
                yield jobs[job], job.result()
            except pebble.ProcessExpired as end:
                error = f"The worker's process ended with exit code {end.exitcode}."
                yield jobs[job], Outcome("failed", error=error)
    finally:
        pool.stop()
        pool.join()


def _play(
    contender: runs.Contender, library: pathlib.Path | None, row: Row, seed: int, *limits: Any
) -> Outcome:
    gc.collect()
    return runs.play(_prepared(contender, library), row, seed, *limits)


@functools.cache
def _prepared(contender: runs.Contender, library: pathlib.Path | None) -> Callable[..., Outcome]:
    gc.set_threshold(100_000)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if sys.version_info >= (3, 12):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if library:
        sys.path.insert(0, str(library))
    try:
        prepared = runs.prepare(contender)
    except Exception as error:
        raise ValueError(f"Cannot play {contender}. {error}") from None
    gc.freeze()
    return prepared
