"""Runs, evaluations, sweeps and reports: what the `tfp-dprl` command does, as functions."""

from tfp_dprl.experiments.config import RunConfig
from tfp_dprl.experiments.grids import grid
from tfp_dprl.experiments.in_memory import Trained, train
from tfp_dprl.experiments.log_values import evaluate_on_log
from tfp_dprl.experiments.loop import Progress
from tfp_dprl.experiments.reporting import report
from tfp_dprl.experiments.running import run
from tfp_dprl.experiments.stored_runs import evaluate, load_agent
from tfp_dprl.experiments.sweeping import Outcome, sweep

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
