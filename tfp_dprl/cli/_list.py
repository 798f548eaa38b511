"""`tfp-dprl list`."""

import argparse
import inspect
import json
from typing import Any

from tfp_dprl.cli._output import columns


def show(arguments: argparse.Namespace) -> int:
    from tfp_dprl.environments import loading, names
    from tfp_dprl.experiments import agent_table

    if arguments.agent is not None:
        default = agent_table.resolve(arguments.agent, None, {})
        known = agent_table.AGENTS[arguments.agent].presets
        presets = [agent_table.resolve(arguments.agent, name, {}) for name in known]
        rows = [("setting", "default", *(f"--preset {name}" for name in known))]
        rows += [
            (
                key,
                _as_typed(value),
                *("" if p[key] == value else _as_typed(p[key]) for p in presets),
            )
            for key, value in default.items()
        ]
        print(f"{arguments.agent}: {agent_table.AGENTS[arguments.agent].description}")
        print(columns(rows))
        return 0
    print("Agents (`tfp-dprl list AGENT` shows the settings of one)")
    print(columns([(name, entry.description) for name, entry in agent_table.AGENTS.items()]))
    print("\nbsuite environments: an id, or NAME:key=value,key=value (* has an in-graph port)")
    rows = [
        (
            f"{family}/0-{len(names.bsuite_ids(family)) - 1}",
            "*" if family in loading.PORTS else "",
            ", ".join(inspect.signature(constructor).parameters),
        )
        for family, constructor in names.CONSTRUCTORS.items()
    ]
    print(columns(rows))
    print("\nGymnasium environments: gym:ID, such as gym:CartPole-v1")
    return 0


def _as_typed(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, separators=(",", ":"), default=repr)
