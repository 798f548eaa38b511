"""A run in a process of its own on this machine, so that its crash harms no other."""

import contextlib
import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import threading

from tfp_dprl.experiments.config import RunConfig
from tfp_dprl.experiments.running import describe_error, run

# Runs side by side go faster than threads within each.
_ONE_THREAD = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
# As in the command, the garbage collector is kept from slowing the start and the exit.
_PROGRAM = f"import gc; gc.set_threshold(100_000); import {__name__} as w; w.serve(); gc.freeze()"


def run_in_process(config: RunConfig, folder: pathlib.Path, stop: threading.Event) -> None:
    """Starts or resumes the run. If `stop` is set, or this process dies, the run saves itself."""
    job = json.dumps([dataclasses.asdict(config), str(folder)])
    command = [sys.executable, "-c", _PROGRAM, job]
    environment = {**dict.fromkeys(_ONE_THREAD, "1"), "TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=log, env=environment
        ) as process,
    ):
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
    fields, folder = json.loads(sys.argv[1])
    stop = threading.Event()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        run(RunConfig(**fields), folder, resume=True, stop=stop)
    except Exception as error:
        sys.exit(describe_error(error))
