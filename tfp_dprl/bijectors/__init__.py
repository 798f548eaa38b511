"""TFP bijectors."""

from tfp_dprl.bijectors.stick_breaking import StickBreaking

__all__ = ["StickBreaking"]
