"""Run folders: where they go, who may write to them, and their summary.json."""

import contextlib
import itertools
import json
import pathlib
import warnings
from collections.abc import Mapping
from typing import Any

from tfp_dprl import _progress
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.run_folders import checkpoints, config, episode_log, files, upgrades

FORMAT_VERSION = 1
SUMMARY = "summary.json"
POLICY = "policy"
BEST_POLICY = "best_policy"
EVALUATION = "evaluation.json"
LOG_VALUE, LOG_VALUE_PLOT = "log_value.json", "log_value.png"
EVALUATIONS = "evaluations.csv"
CURVE = "learning_curve.png"
MAPS = "deep_sea.npz"
TENSORBOARD = "tensorboard"

_LOGS = (episode_log.EPISODES, episode_log.BSUITE)
# All that is read from a folder, or written in place. Any other file replaces what has its name.
_OPENED = (SUMMARY, POLICY, BEST_POLICY, EVALUATIONS, MAPS, TENSORBOARD, checkpoints.FOLDER, *_LOGS)
_STATUSES = ("running", "interrupted", "finished", "failed")


class _Lost(ValueError):
    """A summary that a crash has spoilt, and of which no checkpoint has a copy."""


def default_path(description: Mapping[str, Any], *, resume: bool) -> pathlib.Path:
    """The first free name under runs/; or, to resume, the last one that is taken."""
    labels = (config.agent_label(description), config.environment_label(description))
    name = "_".join([*map(config.file_name, labels), f"seed-{description['seed']}"])
    latest = path = pathlib.Path("runs", name)
    for number in itertools.count(2):
        if not path.exists():
            break
        latest, path = path, path.with_name(f"{name}_{number}")
    if resume and not latest.exists():
        return _with_other_room(description) or latest
    return latest if resume else path


def _with_other_room(description: Mapping[str, Any]) -> pathlib.Path | None:
    """The same run, under the name that it got from the `capacity` it began with."""
    named = f"{config.file_name(description['agent'])}_*_seed-{description['seed']}*/{SUMMARY}"
    summaries = pathlib.Path("runs").glob(named)
    for summary in sorted(summaries, key=lambda path: path.stat().st_mtime, reverse=True):
        with contextlib.suppress(ValueError):  # Another run's damage must not stop this one.
            if not config.differences(description, upgrades.upgraded(read_summary(summary.parent))):
                return summary.parent
    return None


def read_summary(folder: pathlib.Path) -> dict[str, Any]:
    """Checks that the folder is safe to open. If its summary is spoilt, reads the checkpoint's."""
    files.check_inside(folder, _OPENED)
    path = folder / SUMMARY
    try:
        summary = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError):
        summary = checkpoints.exists(folder) and checkpoints.read_data(folder).get("summary")
        if not summary:
            mend = " Repeat the run's command with --resume." * checkpoints.exists(folder)
            raise _Lost(f"{path} is damaged, or was not written by tfp-dprl.{mend}") from None
    try:
        is_newer = summary["format_version"] > FORMAT_VERSION
        if not is_newer:
            summary["config"] = config.completed(summary["config"])
            _check(summary)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        why = f": {str(error).rstrip('.')}" if type(error) is ValueError else ""
        raise ValueError(f"{path} is damaged, or was not written by tfp-dprl{why}.") from None
    if is_newer:
        raise ValueError(f"{path} has a newer format than this tfp-dprl reads. Upgrade it.")
    return summary


def _check(summary: dict[str, Any]) -> None:
    config.check_stored(summary["config"])
    if summary["status"] not in _STATUSES:
        raise ValueError("its status is unknown")
    counts = [summary["episodes"], summary.get("steps", 0)]
    counts += [summary.get(key) or 0 for key in ("checkpoint_episode", *deep_sea.MILESTONES)]
    if any(type(count) is not int for count in counts):
        raise ValueError("one of its counts is not a whole number")


def summary_of_run(folder: pathlib.Path) -> dict[str, Any]:
    """As `read_summary`, for a folder that a user says is a run's."""
    if not _holds_run(folder):
        raise ValueError(f"{folder} holds no run: it has no {SUMMARY}. Give the folder of one run.")
    return read_summary(folder)


def _holds_run(folder: pathlib.Path) -> bool:
    return (folder / SUMMARY).exists() or checkpoints.exists(folder)


def earlier_run(
    folder: pathlib.Path, description: Mapping[str, Any], *, resume: bool
) -> dict[str, Any] | None:
    """The summary of the run to continue, or None if there is none. Raises if it is another's."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise ValueError(f"{folder} already exists and is a file. Choose another --out.")
    # A run that was killed while it claimed the folder leaves these two at most.
    if {path.name for path in folder.iterdir()} <= {files.LOCK, SUMMARY + files.PARTIAL}:
        return None
    if not _holds_run(folder):
        raise ValueError(
            f"{folder} already exists, is not empty and has no {SUMMARY}, so it holds no run "
            "to resume. Choose another --out."
        )
    if not resume:
        raise ValueError(
            f"{folder} already exists and holds a run. Add --resume to continue it, or choose "
            "another --out."
        )
    try:
        summary = read_summary(folder)
    except _Lost:
        if checkpoints.exists(folder):
            warnings.warn(
                f"{folder / SUMMARY} is lost, so the options given are taken to be the run's.",
                _progress.Notice,
                stacklevel=1,
            )
        elif (folder / SUMMARY).stat().st_size or (folder / POLICY).exists():
            raise
        return None
    if found := config.differences(description, upgrades.upgraded(summary)):
        raise ValueError(
            f"Cannot resume {folder}: it was started with {'; '.join(found)}. Repeat the "
            "original options, or choose another --out."
        )
    return summary
