"""Agents x environments x seeds x settings."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfp_dprl.environments import names
from tfp_dprl.experiments import agent_table, deep_sea
from tfp_dprl.experiments.run_folders.config import RunConfig

MAX_RUNS = 100_000


def grid(
    agents: Sequence[str],
    environments: Sequence[str],
    *,
    seeds: Iterable[int] = (0,),
    settings: Mapping[str, Sequence[Any]] | None = None,
    episodes: int | None = None,
    until_solved: bool = False,
    preset: str | None = None,
    reference_env: bool = False,
    steps: int | None = None,
    frame_stack: int = 1,
    mask: str | None = None,
    num_envs: int = 1,
    evaluate_every: int | None = None,
) -> list[RunConfig]:
    """Every combination, at most 100,000, with the seed changing slowest.

    Args:
      agents: Names of agents.
      environments: Names of environments. "deep_sea/0-4" and "deep_sea/all" stand for several.
      seeds: Integers.
      settings: The values to try for each setting. An agent that lacks one runs without it.
      episodes: As in `RunConfig`, like `preset` and the arguments after it.
      until_solved: Applies to the Deep Sea runs among them.
    """
    settings = settings or {}
    for name, values in [("agents", agents), ("environments", environments), *settings.items()]:
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"{name} must be a list with at least one entry, got {values!r}.")
    known = {agent: agent_table.resolve(agent, preset, {}) for agent in agents}
    every_key = {key: None for keys in known.values() for key in keys}
    for key in settings.keys() - every_key.keys():
        raise ValueError(
            f"No agent of the sweep has the setting {key!r}.{names.suggestion(key, every_key)} "
            "`tfp-dprl list AGENT` shows an agent's settings."
        )
    families = {
        name: names.parse(name, 0).family for given in environments for name in _expand(given)
    }
    if until_solved and not set(families.values()) & set(deep_sea.FAMILIES):
        raise ValueError("--until-solved applies to Deep Sea, and the sweep has none.")
    options = {
        agent: {
            key: values
            for key, values in settings.items()
            if key in keys and key not in agent_table.AGENTS[agent].fixed
        }
        for agent, keys in known.items()
    }
    seeds = list(itertools.islice(seeds, MAX_RUNS + 1))
    variants = sum(math.prod(map(len, option.values())) for option in options.values())
    if len(seeds) * len(families) * variants > MAX_RUNS:
        raise ValueError(f"The sweep has more than {MAX_RUNS:,} runs. Split it, or shorten a list.")
    runs = (
        RunConfig(
            agent,
            name,
            seed=seed,
            episodes=episodes,
            until_solved=until_solved and family in deep_sea.FAMILIES,
            preset=preset,
            settings=dict(zip(option, values, strict=True)),
            reference_env=reference_env,
            steps=steps,
            frame_stack=frame_stack,
            mask=mask,
            num_envs=num_envs,
            evaluate_every=evaluate_every,
        )
        for seed in seeds
        for name, family in families.items()
        for agent, option in options.items()
        for values in itertools.product(*option.values())
    )
    return list(runs)


def _expand(name: str) -> list[str]:
    found = re.fullmatch(r"(\w+)/(?:all|(\d+)-(\d+))", name)
    if found is None:
        return [name]
    family, first, last = found.groups()
    for index in (first or 0, last or 0):
        names.parse(f"{family}/{index}", 0)
    if first is None:
        return names.bsuite_ids(family)
    if int(first) > int(last):
        raise ValueError(f"{name} is empty; write {family}/{last}-{first}.")
    return names.bsuite_ids(family)[int(first) : int(last) + 1]
