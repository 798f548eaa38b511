"""Checkpoints of earlier releases in today's agents."""

from tfp_dprl.stored._migration import migrate

__all__ = ["migrate"]
