"""Runs, sweeps and reports: what the `tfp-dprl` command does, as functions."""

from tfp_dprl.experiments.config import RunConfig
from tfp_dprl.experiments.grids import grid
from tfp_dprl.experiments.reporting import report
from tfp_dprl.experiments.running import run
from tfp_dprl.experiments.sweeping import Outcome, sweep

__all__ = ["Outcome", "RunConfig", "grid", "report", "run", "sweep"]
