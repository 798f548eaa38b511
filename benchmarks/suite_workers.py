"""Single-threaded processes that import TensorFlow once, and then play run after run."""

import gc
import importlib
import multiprocessing
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from tfp_dprl import cli

# TensorFlow never frees what it has compiled, so a process that has grown this far is replaced.
_MOST_BYTES = 3 * 2**30
_ONE_THREAD = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


class Worker:
    """Calls the functions of `suite_runs` in a process, which it starts whenever it has none."""

    connection: Connection

    def __init__(self) -> None:
        self._process: Any = None

    def send(self, function: str, *arguments: Any) -> None:
        if self._process is None or not self._process.is_alive():
            # Before the start, since NumPy reads these as the process imports the main module.
            os.environ.update(dict.fromkeys(_ONE_THREAD, "1"))
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        self.connection.send((function, arguments))

    def receive(self) -> Any:
        """The call's result. Raises its ValueError, or ChildProcessError if the process died."""
        try:
            answer, is_spent = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise ChildProcessError(
                f"The worker's process ended with exit code {self._process.exitcode}."
            ) from None
        if is_spent:
            self.close()
        if isinstance(answer, ValueError):
            raise answer
        return answer

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent deals with Ctrl-C.
    gc.set_threshold(100_000)
    if sys.version_info >= (3, 12):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    with cli._quiet():
        runs = importlib.import_module("suite_runs")
        gc.freeze()
        while True:
            try:
                function, arguments = connection.recv()
            except EOFError:
                return
            try:
                answer = getattr(runs, function)(*arguments)
            except ValueError as error:
                answer = error
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            connection.send(
                (answer, peak * (1 if sys.platform == "darwin" else 1024) > _MOST_BYTES)
            )
            gc.collect()
