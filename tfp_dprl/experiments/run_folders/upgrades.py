"""The settings of a run whose agent has been rebuilt since it was stored."""

import contextlib
import json
import warnings
from collections.abc import Mapping
from typing import Any

from tfp_dprl import _progress
from tfp_dprl.experiments import agent_table


def usable(agent: str, preset: str | None, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `chosen` settings that still exist, and still take their values."""
    known = agent_table.resolve(agent, preset, {})
    kept = {key: value for key, value in chosen.items() if key in known}
    # Some values are allowed only beside others, so they are tried together.
    for left_out in (None, *kept):
        with contextlib.suppress(ValueError):
            rest = {key: value for key, value in kept.items() if key != left_out}
            agent_table.resolve(agent, preset, rest)
            return rest
    return kept


def gone(stored: Mapping[str, Any]) -> set[str]:
    """The settings of a stored description that its agent no longer has."""
    if stored["agent"] not in agent_table.AGENTS:
        return set()
    return stored["settings"].keys() - agent_table.resolve(stored["agent"], None, {}).keys()


def upgraded(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The run's description, for today's agent.

    After a rebuild the old defaults no longer mean the same, so it keeps only its preset and what
    the user chose. Choices that no longer apply move from "set" to "dropped".
    """
    stored = summary["config"]
    if not gone(stored):
        return stored
    agent, preset, chosen = stored["agent"], stored["preset"], stored["set"]
    kept = usable(agent, preset, chosen)
    # It used to count equal transitions once.
    if not kept.get("sliding_window") and 0 < (kept.get("capacity") or 0) < summary.get("steps", 0):
        del kept["capacity"]
    dropped = stored.get("dropped", {}) | {key: chosen[key] for key in chosen if key not in kept}
    settings = json.loads(json.dumps(agent_table.resolve(agent, preset, kept)))
    return stored | {"set": kept, "settings": settings, "dropped": dropped}


def announce(summary: Mapping[str, Any]) -> None:
    """Says in one line what `upgraded` drops, if anything."""
    if names := gone(summary["config"]):
        warnings.warn(
            "Dropped the run's settings that no longer apply: "
            f"{', '.join(sorted(names | upgraded(summary)['dropped'].keys()))}. "
            "Those that it did not choose take today's defaults.",
            _progress.Notice,
            stacklevel=_progress.users_level(),
        )
