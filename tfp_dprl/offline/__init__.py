"""A policy's value from a log, before it is deployed."""

from tfp_dprl.offline.evaluation import evaluate
from tfp_dprl.offline.policy_value import PolicyValue

__all__ = ["PolicyValue", "evaluate"]
