"""Who plays a run, and playing it. Only a run of an agent imports the library."""

import ast
import dataclasses
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

from benchmarks.suite import psrl
from benchmarks.suite.measure import Outcome, measure
from benchmarks.suite.rows import Row

PSRL = "psrl"


@dataclasses.dataclass(frozen=True)
class Contender:
    """An agent's name or "psrl", with its `key=value` settings and `module.NAME=value` patches."""

    agent: str
    preset: str | None = None
    settings: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()

    def __str__(self) -> str:
        changes = [self.preset, *sorted(self.settings), *sorted(self.constants)]
        return " ".join(filter(None, [self.agent, *changes]))


def prepare(contender: Contender) -> Callable[..., Outcome]:
    """Patches the constants and checks the settings. Returns `measure`, with its player given."""
    for assignment in contender.constants:
        _patch(assignment)
    if contender.agent != PSRL:
        return functools.partial(_measure_agent, contender.agent, _settings(contender))
    if contender.preset or contender.settings:
        raise ValueError("psrl has no settings. Leave out --preset and --set.")
    return _measure_psrl


def play(
    prepared: Callable[..., Outcome],
    row: Row,
    seed: int,
    stop_at_goal: bool = False,
    cpu_cap: float = math.inf,
) -> Outcome:
    """An error becomes a failed outcome."""
    try:
        return prepared(row, seed, stop_at_goal=stop_at_goal, cpu_cap=cpu_cap)
    except Exception as error:
        text = " ".join(str(error).split())
        text = text if len(text) < 600 else f"{text[:200]} ... {text[-400:]}"
        return Outcome("failed", error=f"{type(error).__name__}: {text}")


def _patch(assignment: str) -> None:
    target, _, text = assignment.partition("=")
    path, _, name = target.rpartition(".")
    try:
        value, module = ast.literal_eval(text), importlib.import_module(path)
        getattr(module, name)
    except (ValueError, SyntaxError, ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot set {assignment!r}: {error}. Write package.module.NAME=VALUE, with a "
            "constant that exists and a Python literal."
        ) from None
    setattr(module, name, value)


def _settings(contender: Contender) -> dict[str, Any]:
    from tfp_dprl.environments import names
    from tfp_dprl.experiments import agent_table

    chosen = dict(map(names.parse_assignment, contender.settings))
    return agent_table.resolve(contender.agent, contender.preset, chosen)


def _measure_agent(name: str, settings: Any, row: Row, seed: int, **limits: Any) -> Outcome:
    from benchmarks.suite import agent_player

    def make(environment: Any, batch_size: int) -> agent_player.AgentPlayer:
        agent = agent_player.build(name, settings, environment, seed)
        return agent_player.AgentPlayer(agent, batch_size)

    return measure(row, seed, make, has_memory=settings.get("memory", False), **limits)


def _measure_psrl(row: Row, seed: int, **limits: Any) -> Outcome:
    def make(environment: Any, batch_size: int) -> psrl.Psrl:
        return psrl.Psrl(environment.mdp, seed)

    return measure(row, seed, make, wrap=psrl.Indexed, **limits)
