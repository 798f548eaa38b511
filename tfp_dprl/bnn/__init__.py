"""Posteriors over networks for supervised data, all returning one kind of result."""

from tfp_dprl.bnn.dp import fit_dp
from tfp_dprl.bnn.ensemble import fit_ensemble
from tfp_dprl.bnn.estimators import Classifier, Regressor
from tfp_dprl.bnn.fit import Fit, Uncertainty
from tfp_dprl.bnn.gaussian_process import fit_gp
from tfp_dprl.bnn.hmc import fit_hmc
from tfp_dprl.bnn.loading import load
from tfp_dprl.bnn.metrics import calibration_curve, evaluate
from tfp_dprl.bnn.smc import SmcFit, fit_smc
from tfp_dprl.bnn.variational import fit_dropout, fit_vi

__all__ = [
    "Classifier",
    "Fit",
    "Regressor",
    "SmcFit",
    "Uncertainty",
    "calibration_curve",
    "evaluate",
    "fit_dp",
    "fit_dropout",
    "fit_ensemble",
    "fit_gp",
    "fit_hmc",
    "fit_smc",
    "fit_vi",
    "load",
]
