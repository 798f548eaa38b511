"""Matplotlib figures. Each function takes an optional Axes and returns it."""

from tfp_dprl.plots.deep_sea import deep_sea_map, episodes_to_solve
from tfp_dprl.plots.learning_curve import learning_curve

__all__ = ["deep_sea_map", "episodes_to_solve", "learning_curve"]
