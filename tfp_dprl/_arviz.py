"""Draws as ArviZ holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def convert(draws: Mapping[str, Any], log_likelihood: Any, order: np.ndarray) -> Any:
    """`order` is `[chains, draws]`: positions on the first axis of the other arguments."""
    try:
        import arviz
    except ImportError:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from None
    groups: Any = {"posterior": {name: np.asarray(part)[order] for name, part in draws.items()}}
    if log_likelihood is not None:
        groups["log_likelihood"] = {"y": np.asarray(log_likelihood, np.float64)[order]}
    is_before_1 = arviz.__version__.startswith("0.")
    return arviz.from_dict(**groups) if is_before_1 else arviz.from_dict(groups)
