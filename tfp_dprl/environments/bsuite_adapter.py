"""bsuite's own environments as TF-Agents `PyEnvironment`s."""

from typing import Any

import numpy as np
from tf_agents import specs

from tfp_dprl.environments.replayable import ReplayableEnvironment


class BsuiteEnvironment(ReplayableEnvironment):
    """Wraps a bsuite environment. Saving its state leans on the attributes of bsuite 0.3.6."""

    def __init__(self, environment: Any) -> None:
        spec = environment.observation_spec()
        observation_spec = specs.ArraySpec(spec.shape, spec.dtype, "observation")
        if hasattr(spec, "minimum"):
            observation_spec = specs.BoundedArraySpec(
                spec.shape, spec.dtype, spec.minimum, spec.maximum, "observation"
            )
        last_action = environment.action_spec().num_values - 1
        super().__init__(
            observation_spec, specs.BoundedArraySpec((), np.int32, 0, last_action, "action")
        )
        self._environment = environment
        # The noise and scale experiments wrap another environment, and each has a generator.
        self._inner = getattr(environment, "raw_env", environment)
        layers = [environment] if self._inner is environment else [environment, self._inner]
        self._generators = [layer._rng for layer in layers if hasattr(layer, "_rng")]

    def bsuite_info(self) -> dict[str, float]:
        """The running totals from which bsuite computes its scores."""
        return {key: float(value) for key, value in self._environment.bsuite_info().items()}

    def _origin(self) -> Any:
        return {
            "generators": [generator.get_state() for generator in self._generators],
            "totals": self.bsuite_info(),
        }

    def _set_origin(self, origin: Any) -> None:
        for generator, state in zip(self._generators, origin["generators"], strict=True):
            generator.set_state(tuple(state))
        for key, value in origin["totals"].items():
            setattr(self._inner, f"_{key}", value)

    def _begin(self) -> Any:
        return self._environment.reset().observation

    def _advance(self, action: Any) -> tuple[bool, float, float, Any]:
        step = self._environment.step(action)
        return step.last(), step.reward, step.discount, step.observation
