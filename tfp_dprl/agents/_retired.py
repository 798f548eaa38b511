"""Settings of earlier releases whose mechanism has gone. Each is still accepted, with a warning."""

import dataclasses
import inspect
import traceback
import warnings
from typing import Any

from tfp_dprl._checks import check_number


class _Heard(float):
    """A value that has had its warning, so that a copy of the settings gives no second one."""


def _retired(advice: str, successor: str | None = None) -> Any:
    return dataclasses.field(
        default=None,
        repr=False,
        compare=False,
        metadata={"retired": advice, "successor": successor},
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetiredSettings:
    """Settings that only warn, and hand their value to the one that replaced them, if any."""

    real_valued_steps: int | None = _retired("it now sets lookahead, for any task", "lookahead")
    real_valued_gain: float | None = _retired("normalize scales all inputs alike")
    real_valued_gap: float | None = _retired("it now sets action_gap, for any task", "action_gap")
    detect_mazes: bool | None = _retired("action_gap and the counts of visits serve every task")

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            value = getattr(self, name)
            if value is None or isinstance(value, _Heard):
                continue
            warn(field)
            if field.metadata["successor"]:
                object.__setattr__(self, field.metadata["successor"], value)
            object.__setattr__(self, name, heard(name, value))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetiredDpSettings(RetiredSettings):
    """More settings that only warn."""

    prior_states: str | None = _retired("give base_measure to say where prior mass goes")
    radius: float | None = _retired("leverage decides what counts as tried")
    estimate_reward_noise: bool | None = _retired("raise concentration to retry noisy actions")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetiredSmcSettings(RetiredSettings):
    """More settings that only warn."""

    estimate_reward_noise: bool | None = _retired("noise_std=None estimates the noise of any task")
    prior_one_hot_share: float | None = _retired("the network now serves every observation")


def fields_of(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    """The retired fields of a settings class."""
    return {field.name: field for field in dataclasses.fields(kind) if "retired" in field.metadata}


def heard(name: str, value: Any) -> float | None:
    """What a retired field holds after its warning: only what old checkpoints depend on."""
    if value is None or name not in ("real_valued_gain", "real_valued_gap", "prior_one_hot_share"):
        return None
    check_number(name, value, low=0)
    return _Heard(value)


def warn(field: dataclasses.Field[Any]) -> None:
    message = f"The setting {field.name} is retired: {field.metadata['retired']}."
    warnings.warn(message, DeprecationWarning, stacklevel=users_level())


def users_level() -> int:
    """The `stacklevel` of the user's own line: Python hides a warning that blames a library."""
    ours = ("tfp_dprl.", "dataclasses", "tensorflow.", "tf_agents.")
    callers = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    names = (frame.f_globals.get("__name__", "") for frame in callers)
    return next((i for i, name in enumerate(names) if not name.startswith(ours)), 1)
