"""Reads what `Fit.save` wrote."""

import os
from typing import Any

import tensorflow as tf

from tfp_dprl import _archives
from tfp_dprl.bnn import _architectures, _old_formats
from tfp_dprl.bnn._inputs import Inputs
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._targets import Targets
from tfp_dprl.bnn.fit import FORMAT_VERSION, Fit
from tfp_dprl.bnn.smc import Settings, SmcFit


def load(path: str | os.PathLike[str], *, network: Any = None) -> Fit:
    """Restores a saved fit. Nothing in the file is run.

    Args:
      path: As given to `Fit.save`.
      network: The same `network` as was fitted, if it was a Keras model or other code of yours.
    """
    header, arrays = _archives.read(path, "Fit.save", "encoding", FORMAT_VERSION)
    arrays = {name: tf.constant(array) for name, array in arrays.items()}
    fields = _old_formats.upgraded(header["encoding"], header["format_version"])
    x, y = Inputs.restore(fields["x"]), Targets.restore(fields["y"])
    num_outputs = y.size * (1 + fields["varies"])
    network = _architectures.restore(header["network"], x.shape, num_outputs, network)
    model = Model(x, y, network, arrays.get("given_noise"), fields["varies"], fields["power"])
    if "smc" in header:
        data = arrays["x"], arrays["y"]
        return SmcFit(model, Settings(**header["smc"]), arrays["points"], data, header["info"])
    members = arrays["parameters"], arrays.get("noise")
    return Fit(model, *members, header["info"], arrays.get("typical_noise"))
