"""A run in a process of its own, so that its crash harms no other and its memory comes back."""

import contextlib
import importlib
import math
import os
import pathlib
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import cloudpickle

from tfp_dprl.environments import names
from tfp_dprl.experiments.run_folders.config import RunConfig
from tfp_dprl.experiments.run_folders.running import describe_error, run

_DEFAULTS = {
    # Runs side by side go faster than threads within each.
    **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"),
    # Or the first run would take nearly all of a GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
# As in the command, the garbage collector is kept from slowing the start and the exit.
_PROGRAM = f"import gc; gc.set_threshold(100_000); import {__name__} as w; w.serve(); gc.freeze()"


def run_in_process(
    config: RunConfig, folder: pathlib.Path, stop: threading.Event, seconds: float = math.inf
) -> None:
    """Starts or resumes the run, for about that many seconds.

    If `stop` is set, or this process dies, the run saves itself.
    """
    # The child finds the modules that this process does, such as files sent to a Dask worker.
    environment = {**_DEFAULTS, **os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        job = pathlib.Path(scratch, "job")
        job.write_bytes(cloudpickle.dumps((config, folder, seconds, _registrations(config))))
        with subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, job],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=environment,
        ) as process:
            while process.poll() is None and not stop.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
            process.communicate()
        if process.returncode < 0:
            raise RuntimeError(
                f"Its process was killed by signal {-process.returncode}, perhaps for want of "
                "memory. Repeat the sweep to resume it."
            )
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace").strip().rpartition("\n")[2])


def serve() -> None:
    """The child's side. The end of standard input is its signal to stop."""
    config, folder, seconds, registrations = cloudpickle.loads(
        pathlib.Path(sys.argv[1]).read_bytes()
    )
    for library, key, spec in registrations:
        importlib.import_module(library)
        _registry(library).setdefault(key, spec)
    stop = _Deadline(seconds)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        run(config, folder, resume=True, stop=stop)
    except Exception as error:
        sys.exit(describe_error(error))


def _registrations(config: RunConfig) -> list[tuple[str, str, Any]]:
    """What this process has registered under the environment's id, which a child would lack."""
    task = names.parse(config.environment, config.seed)
    if task.family != names.GYM:
        return []
    wanted = task.arguments["id"]
    return [
        (library, key, spec)
        for library in ("gymnasium", "gym")
        if library in sys.modules
        for key, spec in _registry(library).items()
        if wanted in (key, key.rpartition("-v")[0])
    ]


def _registry(library: str) -> Any:
    registry = sys.modules[library].envs.registry
    return getattr(registry, "env_specs", registry)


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
