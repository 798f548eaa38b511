"""Langevin dynamics for minibatch gradients, as a `tfp.mcmc.TransitionKernel`."""

from tfp_dprl.mcmc.langevin import LangevinResults, SymplecticEulerLangevin
from tfp_dprl.mcmc.mass import estimate_mass

__all__ = ["LangevinResults", "SymplecticEulerLangevin", "estimate_mass"]
