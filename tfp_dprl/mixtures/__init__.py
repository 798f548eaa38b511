"""Dirichlet-process mixtures of Gaussians: clusters and a density, with their uncertainty."""

from tfp_dprl.mixtures.fitting import fit
from tfp_dprl.mixtures.priors import NormalInverseWishart
from tfp_dprl.mixtures.result import ConvergenceError, Mixture, load

__all__ = ["ConvergenceError", "Mixture", "NormalInverseWishart", "fit", "load"]
