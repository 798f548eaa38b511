"""One run, from its configuration to its folder."""

import contextlib
import importlib.metadata
import math
import os
import pathlib
import platform
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

import tfp_dprl
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.logs import log_files
from tfp_dprl.experiments.loops.loop import Evaluator, Loop, Progress
from tfp_dprl.experiments.run_folders import (
    artifacts,
    checkpoints,
    files,
    folders,
    interrupts,
    upgrades,
)
from tfp_dprl.experiments.run_folders.config import OF_ROOM, RunConfig, completed, describe
from tfp_dprl.experiments.run_folders.episode_log import EpisodeLog
from tfp_dprl.experiments.run_folders.training import Training
from tfp_dprl.experiments.run_folders.watching import Watch

RECENT_EPISODES = 100
FAILURE = "run_failure"  # An attribute of an error that ended a run: the cause, and its step.
_LIMITS = ("episodes", "steps")
_LONGEST_ERROR = 500  # Characters.


def run(
    config: RunConfig,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    tensorboard: bool = False,
    checkpoint_seconds: float = 30.0,
    progress: bool = False,
    stop: threading.Event | None = None,
) -> dict[str, Any]:
    """Trains an agent, fills the folder `out`, and returns what its summary.json holds.

    Runs in one process do not affect each other. Ctrl-C or SIGTERM saves a checkpoint and
    then raises KeyboardInterrupt. An error in the environment saves one too, and is raised again.

    Args:
      config: What to run.
      out: A folder that is missing or empty, unless `resume`.
      resume: Continue the run in `out`, or start it if there is none. `config` must be
        that run's, but for `episodes`, `steps`, `until_solved`, `evaluate_every` and the settings
        `capacity` and `sliding_window`. With neither `episodes` nor `steps`, it keeps its length.
      tensorboard: Write summaries to `out/tensorboard`.
      checkpoint_seconds: The time between checkpoints.
      progress: Show a progress bar on standard error.
      stop: Once this is set, the run saves itself and returns with the status "interrupted".

    Raises:
      ValueError: The folder, the checkpoint, the agent or its data are not usable.
    """
    if not 0 <= checkpoint_seconds <= math.inf:
        raise ValueError(f"checkpoint_seconds must be 0 or more, got {checkpoint_seconds!r}.")
    folder, stop = pathlib.Path(out), stop or threading.Event()
    description = describe(config)
    earlier = folders.earlier_run(folder, description, resume=resume)
    if earlier is not None:
        description = continued(config, description, upgrades.upgraded(earlier))
        upgrades.announce(earlier)

    # The folder is made only once everything that can be refused has been built.
    with Training(description, summaries=tensorboard) as training:
        is_new = not checkpoints.exists(folder)
        if is_new:
            training.start()
        is_fitted = is_new and config.from_data is not None
        if is_fitted:
            agent = training.agent
            specs = agent.time_step_spec.observation, agent.action_spec
            with _plain_errors():
                agent.fit(log_files.read(description["from_data"], *specs), progress=progress)
        folder.mkdir(parents=True, exist_ok=True)
        with files.locked(folder):
            earlier = folders.earlier_run(folder, description, resume=resume)
            session = _Session(folder, description, training, earlier)
            with interrupts.deferred(stop):
                try:
                    with _plain_errors(), _summaries(folder, tensorboard):
                        if is_fitted or training.is_migrated:
                            session.save()
                        session.play(stop, checkpoint_seconds, progress)
                except Exception as error:
                    message = session.fail(error)
                    if type(error) is ValueError:
                        error.args = (message,)
                    vars(error)[FAILURE] = message
                    raise
                return session.finish()


def is_complete(description: dict[str, Any], outcome: dict[str, Any]) -> bool:
    """Whether a run with this summary has done all that `description` asks."""
    is_over = any(
        outcome[unit] >= description[unit] for unit in _LIMITS if description[unit] is not None
    )
    return is_over or _is_solved(description, outcome)


def _is_solved(description: dict[str, Any], outcome: dict[str, Any]) -> bool:
    return description["until_solved"] and all(outcome.get(name) for name in deep_sea.MILESTONES)


def continued(config: RunConfig, wanted: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The run keeps the settings it began with, even if a later version has other defaults."""
    stored = completed(stored)
    kept, dropped = stored["settings"], stored.get("dropped", {})
    chosen = {key: x for key, x in wanted["set"].items() if (key, x) not in dropped.items()}
    room = {key: x for key, x in (stored["set"] | chosen).items() if key in OF_ROOM}
    settings = {key: kept.get(key, value) for key, value in wanted["settings"].items()} | room
    wanted = wanted | {"set": dict(sorted((chosen | room).items()))}
    wanted |= {"dropped": dropped} if dropped else {}
    wanted["evaluate_every"] = config.evaluate_every or stored["evaluate_every"]
    wanted["environment_arguments"] = stored["environment_arguments"]
    if config.episodes is None and config.steps is None:
        limits = {unit: stored[unit] for unit in _LIMITS}
        wanted = wanted | limits | {"until_solved": config.until_solved or stored["until_solved"]}
    return wanted | {"settings": settings}


class _Session:
    """The stretch of a run that one call plays."""

    def __init__(
        self,
        folder: pathlib.Path,
        description: dict[str, Any],
        training: Training,
        earlier: dict[str, Any] | None,
    ) -> None:
        self._folder, self._description, self._training = folder, description, training
        self._versions = _versions(description["environment_family"])
        self._is_exported = False  # Whether policy/ holds the agent as it is now.
        saved = {}
        if checkpoints.exists(folder) or (
            earlier and earlier.get("checkpoint_episode") is not None
        ):
            saved = checkpoints.restore(folder, training.variables, training.migrate, repair=True)
            training.set_state(saved["training"])
        self._milestones, self._watch = (
            deep_sea.Milestones(description),
            Watch(description, training),
        )
        self._evaluator = Evaluator(
            description["evaluate_every"],
            self._watch.environment,
            lambda policy: artifacts.write_policy(policy, folder / folders.BEST_POLICY),
            saved.get("evaluations", []),
        )
        self._loop = Loop(
            training,
            description,
            self._evaluator,
            saved.get("rows", []),
            self._record,
            self._is_solved,
        )
        self._rows = self._loop.rows
        self._saved_at = len(self._rows) if checkpoints.exists(folder) else None
        for row in self._rows:
            self._milestones.add(row["totals"])
        if self._evaluator.evaluations:  # Without any that came after the checkpoint.
            self._write_evaluations()
        self.write_summary("running")
        self._log = EpisodeLog(folder, self._rows, training.totals)

    def play(self, stop: threading.Event, checkpoint_seconds: float, progress: bool) -> None:
        due = time.monotonic() + checkpoint_seconds

        def write(now: Progress) -> None:
            nonlocal due
            if now.evaluation:
                self._write_evaluations()
            if time.monotonic() >= due:
                self.save()
                due = time.monotonic() + checkpoint_seconds

        with self._room():
            self._loop.play([write], stop.is_set, progress)

    def finish(self) -> dict[str, Any]:
        self.save()
        status = "finished" if self._loop.is_complete() else "interrupted"
        returns = [row["return"] for row in self._rows]
        artifacts.write(self._folder, self._training, self._summary(status), returns)
        self._is_exported = True
        if status == "finished" and self._training.last_chunk is not None:
            self._watch.check_returns(self._rows, self._loop.played()["steps"])
        return self.write_summary(status)

    def fail(self, error: Exception) -> str:
        """Saves what is sound: the run, or its last good policy. Returns what went wrong where."""
        training = self._training
        step = self._loop.played()["steps"] + training.steps_into_failure
        mishaps = []
        try:
            if not (training.is_torn or training.refused):
                with self._room():
                    self._loop.pause()
                self.save()
        except Exception as mishap:  # It must not hide the first error.
            mishaps.append(f" No checkpoint was saved: {describe_error(mishap)}")
        try:
            self._export_last_good_policy()
        except Exception as mishap:
            mishaps.append(f" No policy was exported: {describe_error(mishap)}")
        cause, episode = describe_error(error), len(self._rows) + len(training.ended) + 1
        message = f"{cause.rstrip('. ')}. That was at step {step:,}, in episode {episode:,}."
        message += "".join(mishaps)
        with contextlib.suppress(OSError):  # The disk may be what failed.
            self.write_summary("failed", error=message)
        return message

    def _export_last_good_policy(self) -> None:
        training = self._training
        if training.is_torn and self._saved_at is not None:
            checkpoints.restore(self._folder, training.variables)
        if not any(np.isnan(v).any() for v in training.agent.policy.variables()):
            artifacts.write_policy(training.agent.policy, self._folder / folders.POLICY)
            self._is_exported = True

    def _write_evaluations(self) -> None:
        table = pd.DataFrame(self._evaluator.evaluations).to_csv(index=False, float_format="%.7g")
        files.write(self._folder / folders.EVALUATIONS, table.encode())

    def write_summary(self, status: str, **more: Any) -> dict[str, Any]:
        summary = self._summary(status) | more
        files.write_json(self._folder / folders.SUMMARY, summary)
        return summary

    @contextlib.contextmanager
    def _room(self) -> Iterator[None]:
        """Out of room, it saves the run and says how to go on."""
        try:
            yield
        except tf.errors.OpError as error:
            if (store := getattr(self._training.agent, "store", None)) is None:
                raise
            is_full = bool(store.was_full())
            if not (is_full or isinstance(error, tf.errors.ResourceExhaustedError)):
                raise
            if self._training.refused:  # Otherwise it failed in mid-update.
                self.save()
            rows = int(store.size)
            cause = "The transition store is full" if is_full else "Memory ran out"
            larger = "a larger --set capacity=N, or " * is_full
            raise ValueError(
                f"{cause} at {rows:,} transitions. The run is saved up to episode "
                f"{self._saved_at or 0:,}. To go on, add --resume and {larger}--set "
                f"sliding_window=true --set capacity={max(rows, 1)} to forget the oldest."
            ) from error

    def _record(self, row: dict[str, Any]) -> None:
        self._log.add(row)
        self._milestones.add(row["totals"])

    def _is_solved(self) -> bool:
        return _is_solved(self._description, self._milestones.reached)

    def save(self) -> None:
        data: dict[str, Any] = {"training": self._training.get_state(), "rows": self._rows}
        data["evaluations"] = self._evaluator.evaluations
        data["summary"] = self._summary("running") | {"checkpoint_episode": len(self._rows)}
        checkpoints.save(self._folder, self._training.variables, data)
        self._saved_at = len(self._rows)
        self._watch.check_values(self._rows, self._loop.played()["steps"])
        self.write_summary("running")

    def _summary(self, status: str) -> dict[str, Any]:
        recent = [row["return"] for row in self._rows[-RECENT_EPISODES:]]
        unfinished = self._training.episode
        is_open = any(row["steps"] for row in [*self._training.under_way, *self._training.ended])
        return {
            "format_version": folders.FORMAT_VERSION,
            "status": status,
            **self._loop.played(),
            "seconds": round(sum(row["seconds"] for row in [*self._rows, unfinished]), 3),
            "recent_return": sum(recent) / len(recent) if recent else None,
            "unfinished_return": unfinished["return"] if is_open else None,
            **self._milestones.reached,
            "checkpoint_episode": self._saved_at,
            "policy_is_current": self._is_exported,
            "best_evaluation": self._evaluator.best,
            "warnings": list(self._watch.warnings.values()),
            "config": self._description,
            "versions": self._versions,
        }


def describe_error(error: BaseException) -> str:
    """One short line; the type is named unless the message was written for the user."""
    text = str(error)
    if isinstance(error, tf.errors.OpError):
        # The cause comes after the Python stack that made the node, and before the node's name.
        text = re.split(r"\[\[|\[Op:", error.message)[0].strip().rpartition("\n")[2]
        text = re.sub(r"\{\{.*?\}\}", "", text)
    text = " ".join(text.split())
    text = text if len(text) <= _LONGEST_ERROR else f"{text[:_LONGEST_ERROR]} [...]"
    return text if type(error) in (ValueError, RuntimeError) else f"{type(error).__name__}: {text}"


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Digs an agent's own message out of the error in which TensorFlow wraps it."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        found = re.search(r"\[tfp_dprl: (.*)\]", error.message.split("[[{{")[0], re.DOTALL)
        if found is None:
            raise
        raise ValueError(found[1]) from error


@contextlib.contextmanager
def _summaries(folder: pathlib.Path, wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    writer = tf.summary.create_file_writer(str(folder.absolute() / folders.TENSORBOARD))
    with contextlib.closing(writer), writer.as_default():
        yield


def _versions(family: str) -> dict[str, str]:
    packages = ["tensorflow-probability", "tf-agents", "bsuite", "numpy"]
    packages += ["gymnasium"] if family == "gym" else []
    return {
        "tfp-dprl": tfp_dprl.__version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        **{name: importlib.metadata.version(name) for name in packages},
    }
