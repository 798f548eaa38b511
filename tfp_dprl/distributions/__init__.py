"""Dirichlet processes, their posteriors and their draws, as TFP distributions."""

from tfp_dprl.distributions.bayesian_bootstrap import BayesianBootstrap
from tfp_dprl.distributions.dirichlet_process import DirichletProcess, DirichletProcessPosterior
from tfp_dprl.distributions.discrete_measure import DiscreteMeasure
from tfp_dprl.distributions.galaxies import galaxy_velocities
from tfp_dprl.distributions.random_measure import FactoredDraw
from tfp_dprl.distributions.stick_breaking_weights import StickBreakingWeights
from tfp_dprl.distributions.truncation import truncation_level

__all__ = [
    "BayesianBootstrap",
    "DirichletProcess",
    "DirichletProcessPosterior",
    "DiscreteMeasure",
    "FactoredDraw",
    "StickBreakingWeights",
    "galaxy_velocities",
    "truncation_level",
]
