"""What a run leaves for people and programs once it stops: a policy and pictures."""

import io
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_dprl import export
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.run_folders import files, folders
from tfp_dprl.experiments.run_folders.training import Training


def write_policy(policy: Any, path: pathlib.Path) -> None:
    """Replaces the SavedModel at `path` only once the new one is whole."""
    new, old = (path.with_name(path.name + suffix) for suffix in (files.PARTIAL, ".old"))
    for leftover in (new, old):
        files.remove(leftover)
    export.save_policy(policy, new.absolute())
    if path.exists():
        path.rename(old)
    new.rename(path)
    files.remove(old)


def write(
    folder: pathlib.Path, training: Training, summary: dict[str, Any], returns: Sequence[float]
) -> None:
    write_policy(training.agent.policy, folder / folders.POLICY)
    if training.visits is not None:
        maps, size = {"visits": training.visits}, len(training.visits)
        has_map = hasattr(training.agent, "q_values") and not training.agent.settings.memory
        if has_map and size <= deep_sea.MAX_MAP_SIZE:
            maps |= deep_sea.uncertainty(training.agent, size)
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **maps)
        files.write(folder / folders.MAPS, buffer.getvalue())
    if returns:
        # Imported late, so that the first episode does not wait for matplotlib.
        from tfp_dprl.experiments.reports import figures

        figures.save(figures.one_run(summary, returns), folder / folders.CURVE)
