"""Reads what `Fit.save` wrote."""

import json
import os
import zipfile
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.bnn import _architectures
from tfp_dprl.bnn._encoding import Encoding
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn.fit import FORMAT_VERSION, Fit
from tfp_dprl.bnn.smc import Settings, SmcFit

_UNREADABLE = (
    zipfile.BadZipFile,
    AttributeError,
    EOFError,
    IsADirectoryError,
    KeyError,
    TypeError,
    ValueError,
)


def load(path: str | os.PathLike[str], *, network: Any = None) -> Fit:
    """Restores a saved fit. Nothing in the file is run.

    Args:
      path: As given to `Fit.save`.
      network: The same `network` as was fitted, if it was a Keras model or other code of yours.
    """
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))
            version = header["format_version"]
            arrays = {name: tf.constant(archive[name]) for name in archive if name != "header"}
    except _UNREADABLE as error:
        raise ValueError(f"{path} is not a file written by Fit.save, or is damaged.") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this tfp-dprl reads version "
            f"{FORMAT_VERSION}. Upgrade tfp-dprl."
        )
    encoding = Encoding(**header["encoding"])
    network = _architectures.restore(header["network"], encoding, network)
    model = Model(encoding, network, arrays.get("given_noise"))
    if "smc" in header:
        data = arrays["x"], arrays["y"]
        return SmcFit(model, Settings(**header["smc"]), arrays["points"], data, header["info"])
    return Fit(model, arrays["parameters"], arrays.get("noise"), header["info"])
