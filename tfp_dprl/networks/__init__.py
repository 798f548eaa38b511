"""Networks as pure functions of a flat `[members, parameters]` tensor."""

from tfp_dprl.networks.base import Network
from tfp_dprl.networks.mlp import Mlp
from tfp_dprl.networks.template import Template

__all__ = ["Mlp", "Network", "Template"]
