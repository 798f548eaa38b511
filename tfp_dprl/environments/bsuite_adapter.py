"""bsuite's own environments as TF-Agents `PyEnvironment`s."""

from typing import Any

import numpy as np
from tf_agents import specs

from tfp_dprl.environments import plain
from tfp_dprl.environments.adapter import Adapter


class BsuiteEnvironment(Adapter):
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

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "generators": plain.encode([generator.get_state() for generator in self._generators]),
            "attributes": plain.encode(self._attributes()),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if "origin" in state:
            self._rebuild(state["origin"], state["actions"])
            return
        self._begin()  # Some attributes come only with the first episode.
        saved = plain.decode(state["attributes"])
        for key in saved.keys() & self._attributes().keys():
            own, value = getattr(self._inner, key), saved[key]
            is_named = hasattr(own, "_make") and value is not None
            setattr(self._inner, key, own._make(value) if is_named else value)
        self._set_generators(plain.decode(state["generators"]))
        super().set_state(state)

    def _attributes(self) -> dict[str, Any]:
        """All that changes is among these. Deep Sea's map, which is large, never does."""
        return {
            key: tuple(value) if isinstance(value, tuple) else value
            for key, value in vars(self._inner).items()
            if isinstance(value, int | float | np.generic | tuple | None)
            or (isinstance(value, np.ndarray) and value.ndim < 2)
        }

    def _set_generators(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(tuple(state))

    def _rebuild(self, origin: dict[str, Any], actions: list[int] | None) -> None:
        """Up to 0.2.0, the state of these seeded simulations was saved as the way to reach it."""
        self._set_generators(origin["generators"])
        for key in self.bsuite_info():
            setattr(self._inner, f"_{key}", origin["totals"][key])
        self._current_time_step = None
        if actions is not None:
            self.reset()
            for action in actions:
                self.step(action)

    def _begin(self) -> Any:
        return self._environment.reset().observation

    def _advance(self, action: Any) -> tuple[bool, float, float, Any]:
        step = self._environment.step(action)
        return step.last(), step.reward, step.discount, step.observation
