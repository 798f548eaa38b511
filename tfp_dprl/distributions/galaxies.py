"""The classic example for nonparametric inference about a distribution."""

from importlib import resources

import numpy as np


def galaxy_velocities() -> np.ndarray:
    """The speeds at which 82 galaxies in the Corona Borealis region recede, in km/s.

    Measured by Postman, Huchra and Geller (1986) and analysed by Roeder (1990). The values
    are those distributed in the R package MASS.
    """
    text = resources.files("tfp_dprl.distributions").joinpath("galaxies.csv").read_text()
    return np.array(text.split()[1:], np.float32)
