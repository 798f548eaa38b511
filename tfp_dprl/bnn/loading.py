"""Reads what `Fit.save` wrote."""

import os
from typing import Any

import tensorflow as tf

from tfp_dprl import _archives
from tfp_dprl.bnn import _architectures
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
    fields = header["encoding"]
    fields = _from_version_1(fields) if header["format_version"] == 1 else fields
    x, y = Inputs.restore(fields["x"]), Targets.restore(fields["y"])
    num_outputs = y.size * (1 + fields["varies"])
    network = _architectures.restore(header["network"], x.shape, num_outputs, network)
    model = Model(x, y, network, arrays.get("given_noise"), fields["varies"], fields["power"])
    if "smc" in header:
        data = arrays["x"], arrays["y"]
        return SmcFit(model, Settings(**header["smc"]), arrays["points"], data, header["info"])
    members = arrays["parameters"], arrays.get("noise")
    return Fit(model, *members, header["info"], arrays.get("typical_noise"))


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It had only numbers in x, no warp, and one noise level for all rows."""
    shape, center = old["input_shape"], old["x_center"]
    x = {
        "shape": shape,
        "names": old["columns"],
        "columns": [("number", {})] * shape[0] if len(shape) == 1 else None,
        "center": center,
        "scale": old["x_scale"],
        "tamed": [False] * len(center),
    }
    y = {
        "center": old["y_center"],
        "scale": old["y_scale"],
        "classes": old["classes"],
        "warp": None,
    }
    return {"x": x, "y": y, "varies": False, "power": None}
