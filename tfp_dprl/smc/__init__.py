"""Tempered Sequential Monte Carlo over TFP's MCMC kernels."""

from tfp_dprl.smc.diagnostics import Doubts, Failures, Info, Stages, TemperingError
from tfp_dprl.smc.driver import temper
from tfp_dprl.smc.kernels import hmc, langevin, mala, nuts, random_walk, tuned
from tfp_dprl.smc.minibatch import Minibatched
from tfp_dprl.smc.moves import Stage
from tfp_dprl.smc.options import Moves, Resampling
from tfp_dprl.smc.paths import Path
from tfp_dprl.smc.reports import summary, to_arviz
from tfp_dprl.smc.sampling import sample
from tfp_dprl.smc.schedules import AdaptiveSchedule, FixedSchedule
from tfp_dprl.smc.state import State

__all__ = [
    "AdaptiveSchedule",
    "Doubts",
    "Failures",
    "FixedSchedule",
    "Info",
    "Minibatched",
    "Moves",
    "Path",
    "Resampling",
    "Stage",
    "Stages",
    "State",
    "TemperingError",
    "hmc",
    "langevin",
    "mala",
    "nuts",
    "random_walk",
    "sample",
    "summary",
    "temper",
    "to_arviz",
    "tuned",
]
