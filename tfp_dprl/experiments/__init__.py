"""Runs, evaluations, sweeps and reports: what the `tfp-dprl` command does, as functions."""

from tfp_dprl.experiments.config import RunConfig
from tfp_dprl.experiments.grids import grid
from tfp_dprl.experiments.reporting import report
from tfp_dprl.experiments.running import run
from tfp_dprl.experiments.stored_runs import evaluate, load_agent
from tfp_dprl.experiments.sweeping import Outcome, sweep

__all__ = ["Outcome", "RunConfig", "evaluate", "grid", "load_agent", "report", "run", "sweep"]
