"""TF-Agents agents that explore by Thompson sampling."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.agents.boot_dqn import BootDqnAgent, BootDqnSettings  # noqa: E402
from tfp_dprl.agents.dp_dqn import DpDqnAgent  # noqa: E402
from tfp_dprl.agents.dp_settings import DpDqnSettings  # noqa: E402
from tfp_dprl.agents.smc_dqn import SmcDqnAgent  # noqa: E402
from tfp_dprl.agents.smc_settings import SmcDqnSettings  # noqa: E402

__all__ = [
    "BootDqnAgent",
    "BootDqnSettings",
    "DpDqnAgent",
    "DpDqnSettings",
    "SmcDqnAgent",
    "SmcDqnSettings",
]
