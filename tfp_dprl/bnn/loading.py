"""Reads what `Fit.save` wrote."""

import os
from typing import Any

import tensorflow as tf

from tfp_dprl import _archives
from tfp_dprl.bnn import _architectures, _old_formats
from tfp_dprl.bnn._head import Head
from tfp_dprl.bnn._inputs import Inputs
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._targets import Targets
from tfp_dprl.bnn._tempering import Settings
from tfp_dprl.bnn.fit import FORMAT_VERSION, Fit
from tfp_dprl.bnn.smc import SmcFit


def load(path: str | os.PathLike[str], *, network: Any = None, likelihood: Any = None) -> Fit:
    """Restores a saved fit. Nothing in the file is run.

    Args:
      path: As given to `Fit.save`.
      network: The same `network` as was fitted, if it was a Keras model or other code of yours.
      likelihood: The same `likelihood`, if it was a function.
    """
    header, arrays = _archives.read(path, "Fit.save", "encoding", FORMAT_VERSION)
    arrays = {name: tf.constant(array) for name, array in arrays.items()}
    fields = _old_formats.upgraded(header["encoding"], header["format_version"])
    x, y = Inputs.restore(fields["x"]), Targets.restore(fields["y"], likelihood)
    num_outputs = y.num_outputs * (1 + fields["varies"])
    network = _architectures.restore(header["network"], x.shape, num_outputs, network)
    noise = arrays.get("given_noise"), fields["varies"], fields["power"]
    model = Model(x, y, network, *noise, Head.restore(**fields["head"]))
    if "smc" in header:
        data = arrays["x"], arrays["y"]
        settings, log_weights = Settings(**header["smc"]), arrays.get("log_weights")
        return SmcFit(model, settings, arrays["points"], data, header["info"], log_weights)
    members = arrays["parameters"], arrays.get("noise")
    return Fit(model, *members, header["info"], arrays.get("typical_noise"))
