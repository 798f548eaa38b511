"""A policy's value from a log, before it is deployed."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.offline.evaluation import evaluate  # noqa: E402
from tfp_dprl.offline.policy_value import PolicyValue  # noqa: E402

__all__ = ["PolicyValue", "evaluate"]
