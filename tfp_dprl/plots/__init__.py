"""Matplotlib figures. Each function takes an optional Axes and returns it."""

from tfp_dprl.plots.deep_sea import deep_sea_map, episodes_to_solve
from tfp_dprl.plots.learning_curve import learning_curve
from tfp_dprl.plots.measures import cdf_bands, stick_weights
from tfp_dprl.plots.mixtures import clusters
from tfp_dprl.plots.predictions import predictive_bands

__all__ = [
    "cdf_bands",
    "clusters",
    "deep_sea_map",
    "episodes_to_solve",
    "learning_curve",
    "predictive_bands",
    "stick_weights",
]
