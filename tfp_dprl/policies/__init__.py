"""The agents' policies: Thompson sampling to collect, the posterior mean to evaluate."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.policies.greedy import GreedyPolicy  # noqa: E402
from tfp_dprl.policies.thompson import ThompsonPolicy  # noqa: E402

__all__ = ["GreedyPolicy", "ThompsonPolicy"]
