"""Many runs, a folder each."""

import concurrent.futures
import dataclasses
import functools
import os
import pathlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from tfp_dprl import _progress
from tfp_dprl.experiments.run_folders import config as configs
from tfp_dprl.experiments.run_folders import files, folders, interrupts, running, upgrades
from tfp_dprl.experiments.sweeps import local_worker, remote_worker
from tfp_dprl.experiments.sweeps.cluster_watch import ClusterWatch

_RUNS_AT_AN_EXECUTOR = 64


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How one run of a sweep ended.

    Attributes:
      config: The run.
      folder: Where its files are.
      status: "finished", "skipped" if it was finished already, or "failed".
      summary: What its summary.json holds, unless it failed.
      error: Why it failed.
    """

    config: configs.RunConfig
    folder: pathlib.Path
    status: str
    summary: dict[str, Any] | None = None
    error: str | None = None


def sweep(
    runs: Iterable[configs.RunConfig],
    out: str | os.PathLike[str],
    *,
    executor: concurrent.futures.Executor | None = None,
    workers: int | None = None,
    stretch_seconds: float = 300.0,
    timeout: float = 120.0,
    progress: bool = False,
) -> list[Outcome]:
    """Plays each run into `out/AGENT/ENVIRONMENT/seed-S`.

    It skips finished runs, resumes broken ones, and carries on past one that fails. Ctrl-C
    raises KeyboardInterrupt once the runs under way have stopped.

    Args:
      runs: Such as the result of `grid`. A repeated run is played once.
      out: A folder on this machine.
      executor: Where to play them. Its workers need this package but no shared disk: the
        files come back through it. By default, each run gets a local process.
      workers: The most runs at a time. By default one per core, or 64 with an executor.
      stretch_seconds: With an executor, how often a run's files come back.
      timeout: With a Dask executor, for how many seconds the cluster may have no worker, or its
        scheduler give no answer, before the runs fail. Raise it if workers wait in a queue.
      progress: Show a progress bar on standard error.
    """
    if workers is None:
        workers = _cores() if executor is None else _RUNS_AT_AN_EXECUTOR
    if not isinstance(workers, int) or workers < 1:
        raise ValueError(f"workers must be a whole number from 1 up, got {workers!r}.")
    if not stretch_seconds >= 0:
        raise ValueError(f"stretch_seconds must be 0 or more, got {stretch_seconds!r}.")
    if not timeout > 0:
        raise ValueError(f"timeout must be above 0, got {timeout!r}.")
    jobs: dict[pathlib.Path, configs.RunConfig] = {}
    for config in runs:
        folder = pathlib.Path(out) / _relative_folder(config)
        files.check_inside(pathlib.Path(out), [str(_relative_folder(config))])
        if jobs.setdefault(folder, config) != config:
            raise ValueError(f"Two runs would share {folder}: {jobs[folder]} and {config}.")
    play: Callable[..., None] = local_worker.run_in_process
    if executor is not None:
        play = functools.partial(
            remote_worker.run_on_executor,
            executor=executor,
            stretch_seconds=stretch_seconds,
            watch=ClusterWatch(executor, timeout),
        )

    stop = threading.Event()
    with (
        interrupts.deferred(stop),
        concurrent.futures.ThreadPoolExecutor(workers) as threads,
        _progress.bar(progress, total=len(jobs), unit=" runs") as bar,
    ):
        futures = [threads.submit(_attend, play, c, folder, stop) for folder, c in jobs.items()]
        for future in concurrent.futures.as_completed(futures):
            if progress and future.result().error and not stop.is_set():
                bar.write(f"failed: {future.result().folder}", file=sys.stderr)
            bar.update()
    return [future.result() for future in futures]


def _attend(
    play: Callable[..., None],
    config: configs.RunConfig,
    folder: pathlib.Path,
    stop: threading.Event,
) -> Outcome:
    def finished_summary() -> dict[str, Any] | None:
        description = configs.describe(config)
        summary = folders.earlier_run(folder, description, resume=True)
        if summary is None or summary["status"] != "finished":
            return None
        wanted = running.continued(config, description, upgrades.upgraded(summary))
        return summary if running.is_complete(wanted, summary) else None

    try:
        if summary := finished_summary():
            return Outcome(config, folder, "skipped", summary)
        if not stop.is_set():
            earlier = folders.earlier_run(folder, configs.describe(config), resume=True)
            play(config, folder, stop)
            if earlier and upgrades.gone(earlier["config"]):
                # The worker has said so too, where nobody sees it.
                message = f"Migrated the run in {folder}, and dropped settings that have gone."
                warnings.warn(message, _progress.Notice, stacklevel=1)
        if summary := finished_summary():
            return Outcome(config, folder, "finished", summary)
        return Outcome(config, folder, "failed", error="It was stopped before its end.")
    except Exception as error:
        return Outcome(config, folder, "failed", error=running.describe_error(error))


def _relative_folder(config: configs.RunConfig) -> pathlib.Path:
    description = configs.describe(config)
    labels = (configs.agent_label(description), configs.environment_label(description))
    return pathlib.Path(*map(configs.file_name, labels), f"seed-{config.seed}")


def _cores() -> int:
    # A container often allows fewer cores than the machine has; only Linux can tell.
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
