"""What a run is asked to do."""

import dataclasses
import hashlib
import json
import urllib.parse
from collections.abc import Mapping
from typing import Any

from tfp_dprl.environments import names
from tfp_dprl.environments.frame_stack import MAX_FRAMES
from tfp_dprl.experiments import agent_table, deep_sea
from tfp_dprl.rl._checks import check_count

OF_ROOM = ("capacity", "sliding_window")  # The settings that may change when a run is resumed.


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """One agent on one environment with one seed. Bad values raise ValueError at once.

    Attributes:
      agent: A name from `tfp-dprl list`, such as "dp-dqn".
      environment: A name that `environments.load` takes, such as "deep_sea/5".
      seed: For the agent and the environment, from 0 to 2**32 - 1.
      episodes: The most to play. Without it or `steps`, bsuite's budget, or 1,000 for `gym:`.
      until_solved: Stop once Deep Sea is solved, by our criterion and by bsuite's.
      preset: "paper" starts from the published settings instead of the defaults.
      settings: Values for fields of the agent's settings, or plain arguments of its constructor.
      reference_env: Run bsuite's own code even where there is an in-graph port.
      steps: The most environment steps to play. The run stops there, in mid-episode if need be.
      frame_stack: Show the agent this many observations at once; see `environments.stack_frames`.
    """

    agent: str
    environment: str
    _: dataclasses.KW_ONLY
    seed: int = 0
    episodes: int | None = None
    until_solved: bool = False
    preset: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    reference_env: bool = False
    steps: int | None = None
    frame_stack: int = 1

    def __post_init__(self) -> None:
        if type(self.seed) is not int or not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, got {self.seed!r}.")
        for name, limit in [("episodes", self.episodes), ("steps", self.steps)]:
            if limit is not None and (type(limit) is not int or limit < 1):
                raise ValueError(f"{name} must be a whole number from 1 up, got {limit!r}.")
        check_count("frame_stack", self.frame_stack, high=MAX_FRAMES)
        values = agent_table.accepted(self.agent, self.preset, self.settings)
        object.__setattr__(self, "settings", {key: values[key] for key in sorted(self.settings)})
        task = names.parse(self.environment, self.seed)
        if self.until_solved and task.family not in deep_sea.FAMILIES:
            raise ValueError(
                f"Only Deep Sea has a criterion for being solved, and {self.environment} has "
                "none. Leave out --until-solved and give --episodes or --steps."
            )
        agent_table.warn_of_retired([self.agent], self.settings)


def describe(config: RunConfig) -> dict[str, Any]:
    """The `config` of summary.json: what was asked for, and every value that follows from it."""
    task = names.parse(config.environment, config.seed)
    description = {
        "agent": config.agent,
        "environment": config.environment,
        "seed": config.seed,
        "episodes": config.episodes or (None if config.steps else task.episodes),
        "steps": config.steps,
        "until_solved": config.until_solved,
        "preset": config.preset,
        "set": config.settings,
        "reference_env": config.reference_env,
        "frame_stack": config.frame_stack,
        "settings": agent_table.resolve(config.agent, config.preset, config.settings),
        "environment_family": task.family,
        "environment_arguments": task.arguments,
        "bsuite_id": task.bsuite_id,
    }
    return json.loads(json.dumps(description, default=repr))


def differences(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """Why two descriptions are not the same run. Their lengths and their room may differ."""

    def identity(run: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {key: value for key, value in run["set"].items() if key not in OF_ROOM}
        same = {
            key: run[key] for key in ("agent", "environment", "seed", "preset", "reference_env")
        }
        return same | {"set": chosen, "frame_stack": run.get("frame_stack", 1)}

    wanted, stored = identity(wanted), identity(stored)
    return [
        f"{key} {json.dumps(stored[key])}, not {json.dumps(wanted[key])}"
        for key in wanted
        if wanted[key] != stored[key]
    ]


def agent_label(description: Mapping[str, Any]) -> str:
    """The agent with whatever was changed about it: "dp-dqn paper gamma=0.9"."""
    changes = [f"{key}={value}".replace(" ", "") for key, value in description["set"].items()]
    return " ".join(filter(None, [description["agent"], description["preset"], *changes]))


def environment_label(description: Mapping[str, Any]) -> str:
    frames = description.get("frame_stack", 1)  # The folders of 0.1.0 have none.
    changes = " reference" * description["reference_env"] + f" frame_stack={frames}" * (frames > 1)
    return description["environment"] + changes


def title(description: Mapping[str, Any]) -> str:
    agent, environment = agent_label(description), environment_label(description)
    return f"{agent} on {environment}, seed {description['seed']}"


def file_name(label: str) -> str:
    """A label as one short path component that needs no quoting in a shell."""
    name = urllib.parse.quote(label.translate(str.maketrans("/: ", "--_", "[]")), safe="=,+")
    if len(name) > 100:
        return f"{name[:90]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name
