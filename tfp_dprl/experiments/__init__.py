"""Runs, evaluations, sweeps and reports: what the `tfp-dprl` command does, as functions."""

from tfp_dprl.experiments.logs.log_values import evaluate_on_log
from tfp_dprl.experiments.loops.in_memory import Trained, train
from tfp_dprl.experiments.loops.loop import Progress
from tfp_dprl.experiments.reports.reporting import report
from tfp_dprl.experiments.run_folders.config import RunConfig
from tfp_dprl.experiments.run_folders.running import run
from tfp_dprl.experiments.run_folders.stored_runs import evaluate, load_agent
from tfp_dprl.experiments.sweeps.grids import grid
from tfp_dprl.experiments.sweeps.sweeping import Outcome, sweep

__all__ = [
    "Outcome",
    "Progress",
    "RunConfig",
    "Trained",
    "evaluate",
    "evaluate_on_log",
    "grid",
    "load_agent",
    "report",
    "run",
    "sweep",
    "train",
]
