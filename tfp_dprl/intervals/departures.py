"""How uncertain the gain is from each departure from the logged behaviour."""

from typing import Any

import numpy as np

from tfp_dprl.intervals.model import Model

_BLOCK_ENTRIES = 2**22


def spread_of_gains(model: Model, policy: Any, allowed: np.ndarray, parts: int) -> np.ndarray:
    """`[states, choices]`: the posterior deviation of a choice's value less the behaviour's.

    The behaviour takes each action in proportion to its effective count, the inverse of the
    variance that the data leave there. So where a log always did the same, that has no spread.

    Args:
      policy: `[states, choices]` shares, of what is done afterwards.
      parts: Of an action.
    """
    values, choices = model.values(policy), allowed.shape[1]
    weights = np.concatenate([values.local, values.errors], 1)
    gated = (model.basis.gates[:, :, None] * weights[:, None]).astype(np.float32)

    def of_block(functions: np.ndarray, flags: np.ndarray) -> np.ndarray:
        shape = len(functions), parts, choices // parts, -1
        local, errors = np.split(
            np.asarray(np.tensordot(functions, gated, 1), np.float64).reshape(shape), 2, 3
        )
        counts = (flags.reshape(shape) + 1e-30) / np.mean(local**2, 3, keepdims=True)
        usual = np.sum(counts * errors, 2, keepdims=True) / np.sum(counts, 2, keepdims=True)
        return np.std(errors - usual, 3).reshape(flags.shape)

    blocks = -(-len(allowed) * gated[0].size // _BLOCK_ENTRIES)
    parted = (np.array_split(x, min(blocks, len(x))) for x in (model.at_states, allowed))
    return np.concatenate(list(map(of_block, *parted)))
