"""TF-Agents agents that explore by Thompson sampling."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.agents.dp_dqn import DpDqnAgent, DpDqnSettings  # noqa: E402

__all__ = ["DpDqnAgent", "DpDqnSettings"]
