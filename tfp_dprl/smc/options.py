"""How a stage resamples and moves, as a user states it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl._checks import check_count
from tfp_dprl.smc.moves import KernelFn, Plan

_WASTE_FREE_MOVES = 9
_UNTIL_MIXED = {False: (4, 200), True: (100, 2000)}  # Least and most, by `Path.stochastic`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resampling:
    """When and how the particles are resampled.

    Attributes:
      resample_threshold: resample when the ESS is below this fraction: 1 always, 0 never.
      resample_fn: one of `tfp.experimental.mcmc.resample_*`. By default systematic.
    """

    resample_threshold: float = 1.0
    resample_fn: Callable[..., tf.Tensor] | None = None

    def __post_init__(self) -> None:
        threshold = self.resample_threshold
        if isinstance(threshold, str) or not 0 <= threshold <= 1:
            raise ValueError(
                f"resample_threshold runs from 0 (never) to 1 (always), got {threshold!r}."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Moves:
    """Which kernel moves the particles, and for how long.

    Attributes:
      make_kernel_fn: maps `(target_log_prob_fn, stage)` to a `tfp.mcmc` kernel; see `Stage`.
        By default `langevin()` if the path is stochastic, and otherwise `hmc()`. Unless
        `num_moves` is given, that follows jumps to a mixture fitted to the particles.
      num_moves: kernel steps a stage. By default they go on until the particles have forgotten
        where they began, and are at least 4, or 100 if the path is stochastic. 9 if `waste_free`.
      num_final_moves: kernel steps at temperature 1, if not `num_moves`.
      max_moves: the cap on the default `num_moves`: 200, or 2,000 if the path is stochastic.
      waste_free: resample only `particles / (num_moves + 1)` ancestors and keep every state that
        their chains visit (Dau and Chopin, 2022).
      diagnose: whether poor mixing or too few survivors clear `info.ok`. Without it, a given
        `num_moves` spares the cost of measuring them.
    """

    make_kernel_fn: KernelFn | None = None
    num_moves: int | tf.Tensor | None = None
    num_final_moves: int | tf.Tensor | None = None
    max_moves: int | None = None
    waste_free: bool = False
    diagnose: bool = True

    def __post_init__(self) -> None:
        if self.make_kernel_fn is not None:
            _check_kernel_fn(self.make_kernel_fn)
        for name in ("num_moves", "num_final_moves"):
            if (value := getattr(self, name)) is not None and not tf.is_tensor(value):
                check_count(name, value, low=0)
        if self.max_moves is not None:
            check_count("max_moves", self.max_moves)
            if self._fixed is not None:
                raise ValueError(
                    "max_moves caps the default num_moves. Leave it out if that is fixed."
                )

    @property
    def _fixed(self) -> Any:
        """The moves in a stage, or None if they go on until the particles have mixed."""
        return _WASTE_FREE_MOVES if self.waste_free and self.num_moves is None else self.num_moves

    def _plan(self, stochastic: bool) -> Plan:
        if self._fixed is not None:
            return Plan(self._fixed, self._fixed, measured=self.diagnose, keep_all=self.waste_free)
        least, most = _UNTIL_MIXED[stochastic]
        most = self.max_moves or most
        jumps = self.make_kernel_fn is None and not stochastic
        return Plan(min(least, most), most, measured=True, keep_all=False, jumps=jumps)

    def _chains(self, count: int, resampling: Resampling) -> int:
        """How many ancestors to draw from `count` particles."""
        if not self.waste_free:
            return count
        is_even = self.num_final_moves is None and resampling.resample_threshold == 1
        if tf.is_tensor(self._fixed) or not is_even:
            raise ValueError(
                "waste_free resamples at every stage and runs chains of one fixed length: give an "
                "integer num_moves, and leave num_final_moves and resample_threshold unset."
            )
        if count % (self._fixed + 1):
            raise ValueError(
                f"waste_free needs the {count} particles to be a multiple of num_moves + 1 = "
                f"{self._fixed + 1}. Change either."
            )
        return count // (self._fixed + 1)


def with_keywords(
    resampling: Resampling | None, moves: Moves | None, keywords: dict[str, Any]
) -> tuple[Resampling, Moves]:
    """The two parts, or their defaults, with the fields that `keywords` name replaced."""
    parts: list[Any] = []
    rest = dict(keywords)
    for kind, part in ((Resampling, resampling), (Moves, moves)):
        if not isinstance(part, kind | None):
            raise TypeError(f"{kind.__name__.lower()} must be a {kind.__name__}, got {part!r}.")
        own = {f.name: rest.pop(f.name) for f in dataclasses.fields(kind) if f.name in rest}
        parts.append(dataclasses.replace(part or kind(), **own))
    if rest:
        names = [field.name for part in parts for field in dataclasses.fields(part)]
        raise TypeError(f"There is no option {', '.join(rest)}. The keywords are {names}.")
    return parts[0], parts[1]


def _check_kernel_fn(make_kernel_fn: KernelFn) -> None:
    try:
        inspect.signature(make_kernel_fn).bind("target_log_prob_fn", "stage")
    except TypeError:
        raise TypeError(
            "make_kernel_fn must be a function of (target_log_prob_fn, stage) that returns a "
            f"kernel, such as smc.hmc(), got {make_kernel_fn!r}."
        ) from None
