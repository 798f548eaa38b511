"""Action masks that come as an entry of a Dict observation, or of `info`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tf_agents import specs

from tfp_dprl.replay import history
from tfp_dprl.values.splitters import Splitter

STATE = "state"  # The key of an observation that is no Dict itself, beside its mask.


class Mask:
    """Makes sure that each observation is a dict with the mask under `key`; None leaves it be.

    Attributes:
      observation_spec: Of such an observation.
    """

    def __init__(self, key: str | None, observation_spec: Any, action_spec: Any) -> None:
        self._key, self.observation_spec = key, observation_spec
        if key is None:
            return
        if not np.issubdtype(action_spec.dtype, np.integer):
            raise ValueError("A mask needs integer actions, and these are continuous. Drop it.")
        sizes = np.int64(action_spec.maximum) - np.int64(action_spec.minimum) + 1
        self._size = int(np.broadcast_to(sizes, action_spec.shape).sum())
        self._is_dict = isinstance(observation_spec, dict)
        self._is_observed = self._is_dict and key in observation_spec
        self._is_kept = self._is_observed and not isinstance(observation_spec[key], tuple)
        if not self._is_kept:
            flags = specs.BoundedArraySpec([self._size], np.int8, 0, 1, "observation/mask")
            self.observation_spec = self._beside(observation_spec, flags)

    def join(self, observation: Any, info: Mapping[str, Any], *, is_over: bool = False) -> Any:
        """Checks the mask of one environment's step, and returns the observation with it."""
        if self._key is None:
            return observation
        if self._is_dict and not isinstance(observation, Mapping):
            raise ValueError(f"The observation is {observation!r:.60}, but its space is a Dict.")
        source = observation if self._is_observed else info
        if self._key not in source and not is_over:
            known = [*(observation if self._is_dict else ()), *info]
            raise ValueError(
                f"The mask {self._key!r} is neither in the observation nor in info. Their keys "
                f"are: {', '.join(map(str, known)) or 'none'}. reset and step must both give it."
            )
        mask = source.get(self._key, np.ones(self._size))
        # Gymnasium gives the mask of a MultiDiscrete space in parts.
        has_parts = isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0])
        flags = np.hstack(mask) if has_parts else np.asarray(mask)
        if flags.shape != (self._size,) or not np.all((flags == 0) | (flags == 1)):
            raise ValueError(
                f"The mask {self._key!r} must be {self._size} zeros or ones: {mask!s:.80}."
            )
        if not is_over and not flags.any():
            raise ValueError(f"The mask {self._key!r} allows no action. End the episode there.")
        return observation if self._is_kept else self._beside(observation, flags)

    def _beside(self, observation: Any, flags: Any) -> dict[Any, Any]:
        if self._key == STATE and not self._is_dict:
            raise ValueError(f"A mask in info cannot be named {STATE!r}. Give it another key.")
        return {**(observation if self._is_dict else {STATE: observation}), self._key: flags}


def splitter(key: str, observation_spec: Mapping[str, Any]) -> Splitter:
    """Parts such observations into the network's input and the mask; of a stack, the newest."""
    is_stacked = history.num_frames(observation_spec[key]) > 0

    def split(observation: Any) -> tuple[Any, Any]:
        others = {name: leaf for name, leaf in observation.items() if name != key}
        return others or observation, observation[key][:, -1] if is_stacked else observation[key]

    return split
