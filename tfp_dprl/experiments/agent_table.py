"""The agents by name, and the settings that each takes."""

import dataclasses
import inspect
import math
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from tfp_dprl import agents
from tfp_dprl.environments.names import suggestion
from tfp_dprl.experiments import dqn

PRESETS = ("paper", "revised")


@dataclasses.dataclass(frozen=True)
class Entry:
    """An agent class and its settings class, by name, and the settings that make an ablation."""

    description: str
    class_name: str
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    module: types.ModuleType = agents

    @property
    def agent_type(self) -> type:
        return getattr(self.module, f"{self.class_name}Agent")

    @property
    def settings_type(self) -> Any:
        return getattr(self.module, f"{self.class_name}Settings")

    @property
    def presets(self) -> list[str]:
        return [name for name in PRESETS if hasattr(self.settings_type, name)]


AGENTS = {
    "dp-dqn": Entry("Thompson sampling from a Dirichlet-process posterior", "DpDqn"),
    "smc-dqn": Entry("Thompson sampling from Sequential Monte Carlo particles", "SmcDqn"),
    "boot-dqn": Entry("Bootstrapped DQN with randomized priors", "BootDqn"),
    "dqn": Entry("TF-Agents' epsilon-greedy DqnAgent with bsuite's settings", "Dqn", module=dqn),
    "bb-dqn": Entry(
        "dp-dqn without a prior: the Bayesian bootstrap", "DpDqn", {"concentration": 0}
    ),
    "dp-dqn-optimism": Entry(
        "dp-dqn's prior without randomness in the weights", "DpDqn", {"random_weights": False}
    ),
    "smc-dqn-mcmc-only": Entry(
        "smc-dqn without tempering", "SmcDqn", {"tempering": "none", "likelihood": "own"}
    ),
    "smc-dqn-naive-target": Entry(
        "smc-dqn that swaps its targets without tempering", "SmcDqn", {"tempering": "data"}
    ),
    "boot-dqn-no-prior": Entry("boot-dqn without priors", "BootDqn", {"prior_scale": 0}),
}

# Constructor arguments that are plain values, but that the run decides.
_RESERVED = ("seed", "name", "debug_summaries", "num_environments")
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a word",
    tuple: "a list of numbers such as [50,50]",
    type(None): "none",
}


def resolve(agent: str, preset: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting in use: defaults, then the preset, the ablation, and `chosen`."""
    if agent not in AGENTS:
        raise ValueError(
            f"Unknown agent {agent!r}.{suggestion(agent, AGENTS)} "
            f"The agents are {', '.join(AGENTS)}."
        )
    if preset not in (None, *PRESETS):
        raise ValueError(f"Unknown preset {preset!r}. The presets are {', '.join(PRESETS)}.")
    entry = AGENTS[agent]
    if preset is not None and preset not in entry.presets:
        raise ValueError(f"{agent} has no preset {preset!r}. It has {', '.join(entry.presets)}.")
    base = entry.settings_type() if preset is None else getattr(entry.settings_type, preset)()
    keywords = _plain_keywords(entry.agent_type)
    values = dataclasses.asdict(base) | {key: p.default for key, p in keywords.items()}
    hints = typing.get_type_hints(entry.settings_type) | {
        key: p.annotation for key, p in keywords.items()
    }
    values |= entry.fixed
    for key, value in chosen.items():
        if key not in values:
            raise ValueError(
                f"{agent} has no setting {key!r}.{suggestion(key, values)} "
                f"Its settings are {', '.join(values)}."
            )
        values[key] = _conform(key, value, _kinds(hints[key]))
        if key in entry.fixed and values[key] != entry.fixed[key]:
            raise ValueError(
                f"{agent} means {key}={entry.fixed[key]}. To choose {key}, run the agent that it "
                "is an ablation of."
            )
    _split(entry, values)
    return values


def build(
    agent: str,
    values: Mapping[str, Any],
    specs: Sequence[Any],
    *,
    seed: int,
    summaries: bool,
    **more: Any,
) -> Any:
    """Constructs `agent` from its time step and action specs and the result of `resolve`."""
    settings, keywords = _split(AGENTS[agent], values)
    return AGENTS[agent].agent_type(
        *specs, seed=seed, settings=settings, debug_summaries=summaries, **keywords, **more
    )


def _split(entry: Entry, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    # JSON has no tuples.
    keywords = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
    names = [field.name for field in dataclasses.fields(entry.settings_type)]
    fields = {name: keywords.pop(name) for name in names if name in keywords}
    return entry.settings_type(**fields), keywords


def _plain_keywords(agent_type: type) -> dict[str, inspect.Parameter]:
    return {
        key: parameter
        for cls in reversed(agent_type.__mro__)
        if cls.__module__.startswith("tfp_dprl.")
        for key, parameter in inspect.signature(cls, eval_str=True).parameters.items()
        if key not in _RESERVED
        and parameter.default is not parameter.empty
        and set(_kinds(parameter.annotation)) <= set(_WORDS)
    }


def _kinds(hint: Any) -> list[Any]:
    """The types that an annotation allows, with `tuple` for any sequence."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return [kind for argument in arguments for kind in _kinds(argument)]
    if origin is typing.Literal:
        return list(dict.fromkeys(map(type, arguments)))
    return [tuple if origin in (tuple, Sequence) else hint]


def _conform(key: str, value: Any, kinds: list[Any]) -> Any:
    def is_number(x: Any) -> bool:
        return isinstance(x, int) or (isinstance(x, float) and math.isfinite(x))

    if value is None and type(None) not in kinds and str in kinds:
        return "none"
    if value is None or isinstance(value, bool | str):
        if type(value) in kinds:
            return value
    elif is_number(value) and float in kinds:
        return value
    elif is_number(value) and int in kinds and value == int(value):
        return int(value)
    elif tuple in kinds:
        items = tuple(value) if isinstance(value, list | tuple) else (value,)
        if all(map(is_number, items)):
            return items
    wanted = " or ".join(_WORDS[kind] for kind in kinds if kind in _WORDS)
    raise ValueError(f"The setting {key} must be {wanted}, got {value!r}.")
