"""Bayesian deep exploration on TensorFlow Probability and TF-Agents.

Subpackages load on first use, so importing this package does not import TensorFlow.
"""

import importlib
from types import ModuleType

__version__ = "0.3.0"

__all__ = [
    "agents",
    "bijectors",
    "bnn",
    "distributions",
    "environments",
    "experiments",
    "export",
    "mcmc",
    "mixtures",
    "networks",
    "offline",
    "plots",
    "policies",
    "rl",
    "smc",
    "stored",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
