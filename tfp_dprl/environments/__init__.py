"""Environments by name: bsuite, Gymnasium and Gym, and in-graph ports of three bsuite tasks."""

from tfp_dprl._stack import require_tf_agents

require_tf_agents()

from tfp_dprl.environments.frame_stack import stack_frames  # noqa: E402
from tfp_dprl.environments.gym_adapter import from_gym  # noqa: E402
from tfp_dprl.environments.loading import load, load_py  # noqa: E402

__all__ = ["from_gym", "load", "load_py", "stack_frames"]
