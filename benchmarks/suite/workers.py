"""Single-threaded processes that import TensorFlow once, and then play run after run."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pathlib
import resource
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.suite import runs
from benchmarks.suite.measure import Outcome

# TensorFlow never frees what it has compiled, so a process that has grown this far is replaced.
_MOST_BYTES = 3 * 2**30
_ONE_THREAD = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Worker:
    """Plays a contender's runs in a process, which it starts whenever it has none.

    Args:
      library: A folder with the `tfp_dprl` to play, in place of the one that Python would find.
    """

    connection: Connection

    def __init__(self, contender: runs.Contender, library: pathlib.Path | None) -> None:
        self._arguments = contender, library
        self._process: Any = None

    def send(self, *arguments: Any) -> None:
        """Starts `runs.play` on these."""
        if self._process is None or not self._process.is_alive():
            # Before the start, since NumPy reads these as the process imports this module.
            os.environ.update(dict.fromkeys(_ONE_THREAD, "1"))
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=[theirs, *self._arguments], daemon=True
            )
            self._process.start()
            theirs.close()
        self.connection.send(arguments)

    def receive(self) -> Outcome:
        """Raises ValueError if the contender cannot be prepared."""
        try:
            answer, is_spent = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            error = f"The worker's process ended with exit code {self._process.exitcode}."
            return Outcome("failed", error=error)
        if is_spent:
            self.close()
        if isinstance(answer, ValueError):
            raise answer
        return answer

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()


def _serve(connection: Connection, contender: runs.Contender, library: pathlib.Path | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent deals with Ctrl-C.
    gc.set_threshold(100_000)
    if sys.version_info >= (3, 12):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if library:
        sys.path.insert(0, str(library))
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError):
        try:
            if contender.agent != runs.PSRL:
                stack.enter_context(importlib.import_module("tfp_dprl.cli")._quiet())
            prepared = runs.prepare(contender)
        except Exception as error:
            connection.recv()
            connection.send((ValueError(f"Cannot play {contender}. {error}"), True))
            return
        gc.freeze()
        while True:
            outcome = runs.play(prepared, *connection.recv())
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            is_spent = peak * (1 if sys.platform == "darwin" else 1024) > _MOST_BYTES
            connection.send((outcome, is_spent))
            gc.collect()
