"""Runs, evaluations, sweeps and reports: what the `tfp-dprl` command does, as functions."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.experiments.logs.log_values import evaluate_on_log  # noqa: E402
from tfp_dprl.experiments.loops.in_memory import Trained, train  # noqa: E402
from tfp_dprl.experiments.loops.loop import Progress  # noqa: E402
from tfp_dprl.experiments.reports.reporting import report  # noqa: E402
from tfp_dprl.experiments.run_folders.config import RunConfig  # noqa: E402
from tfp_dprl.experiments.run_folders.running import run  # noqa: E402
from tfp_dprl.experiments.run_folders.stored_runs import evaluate, load_agent  # noqa: E402
from tfp_dprl.experiments.sweeps.grids import grid  # noqa: E402
from tfp_dprl.experiments.sweeps.sweeping import Outcome, sweep  # noqa: E402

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
