"""The value of a run's policy, from a file of logged transitions."""

import os
import pathlib
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import offline
from tfp_dprl.experiments.logs import log_files
from tfp_dprl.experiments.loops import playing
from tfp_dprl.experiments.run_folders import files, folders, running, stored_runs
from tfp_dprl.replay import logs

_STARTS = 1000
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def evaluate_on_log(
    folder: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    seed: int = 0,
    environment: str | None = None,
    best: bool = False,
) -> dict[str, Any]:
    """`offline.evaluate` for a run's policy. Writes `log_value.json` and `log_value.png` there.

    The return is discounted by the run's gamma, from the starts of 1,000 resets of its environment.
    No step is taken in that. It returns what the first file holds.

    Args:
      folder: The run's. None of its code is run, so it may come from anyone.
      data: A .npz, CSV or Parquet file, as for `RunConfig.from_data`.
      seed: For the resets and the draws.
      environment: As for `evaluate`.
      best: Likewise.
    """
    from tfp_dprl.experiments.reports import figures

    playing.check_seed(seed)
    folder = pathlib.Path(folder)
    summary = folders.summary_of_run(folder)
    run = summary["config"]
    name, task = stored_runs.task_to_play(folder, run, environment, "evaluate_on_log")
    with playing.environment(task, run, seed) as played:
        specs = tensor_spec.from_spec((played.observation_spec(), played.action_spec()))
        log = logs.checked(log_files.read(os.fspath(data), *specs), *specs)
        policy = stored_runs.stored_policy(folder, summary, best, specs[0], name)
        firsts = [played.reset().observation for _ in range(_STARTS)]
    starts, gamma = tf.nest.map_structure(lambda *x: np.stack(x), *firsts), run["settings"]["gamma"]
    with running._plain_errors():
        value = offline.evaluate(log, policy, starts, gamma, seed)
    ends = value.quantile(_QUANTILES).numpy().tolist()
    result = {
        "format_version": folders.FORMAT_VERSION,
        "data": os.fspath(data),
        "transitions": len(log.reward),
        "policy": folders.BEST_POLICY if best else folders.POLICY,
        "seed": seed,
        "gamma": gamma,
        "mean": float(value.mean()),
        "quantiles": dict(zip(map(str, _QUANTILES), ends, strict=True)),
        "prior_share": float(value.prior_share),
    }
    files.write_json(folder / folders.LOG_VALUE, result)
    figures.save(figures.log_value(result, value.samples.numpy()), folder / folders.LOG_VALUE_PLOT)
    return result
