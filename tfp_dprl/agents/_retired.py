"""Settings of earlier releases whose mechanism has gone. Each is still accepted, with a warning."""

import dataclasses
import inspect
import traceback
import warnings
from typing import Any


def _retired(advice: str, successor: str | None = None) -> Any:
    return dataclasses.field(
        default=None, repr=False, metadata={"retired": advice, "successor": successor}
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetiredSettings:
    """Settings that only warn, and hand their value to the one that replaced them, if any."""

    real_valued_steps: int | None = _retired("it now sets lookahead, for any task", "lookahead")
    real_valued_gain: float | None = _retired("normalize scales all inputs alike")
    real_valued_gap: float | None = _retired("it now sets action_gap, for any task", "action_gap")
    detect_mazes: bool | None = _retired("action_gap and the counts of visits serve every task")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "retired" in field.metadata and value is not None:
                warnings.warn(
                    f"The setting {field.name} is retired: {field.metadata['retired']}.",
                    DeprecationWarning,
                    stacklevel=_users_level(),
                )
                if field.metadata["successor"]:
                    object.__setattr__(self, field.metadata["successor"], value)
                object.__setattr__(self, field.name, None)  # A copy must not warn again.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetiredDpSettings(RetiredSettings):
    """More settings that only warn."""

    prior_states: str | None = _retired("give base_measure to say where prior mass goes")
    radius: float | None = _retired("leverage decides what counts as tried")
    estimate_reward_noise: bool | None = _retired("raise concentration to retry noisy actions")


def _users_level() -> int:
    """The `stacklevel` of the user's own line: Python hides a warning that blames a library."""
    ours = ("tfp_dprl.", "dataclasses", "tensorflow.")
    callers = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    names = (frame.f_globals.get("__name__", "") for frame in callers)
    return next((i for i, name in enumerate(names) if not name.startswith(ours)), 1)
