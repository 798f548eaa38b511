"""What a run is asked to do."""

import dataclasses
import hashlib
import json
import os
import re
import sys
import urllib.parse
from collections.abc import Mapping
from typing import Any

from tfp_dprl._checks import check_count
from tfp_dprl.environments import names
from tfp_dprl.environments.frame_stack import MAX_FRAMES
from tfp_dprl.experiments import agent_table, deep_sea

OF_ROOM = ("capacity", "sliding_window")  # The settings that may change when a run is resumed.

# What a description may lack, since older folders were written without it.
_LATER = {"steps": None, "frame_stack": 1, "mask": None, "num_envs": 1}
_LATER |= {"from_data": None, "evaluate_every": None}
_MOST_ENVIRONMENTS = 1024

_KINDS: dict[str, Any] = {
    **dict.fromkeys(("episodes", "steps", "evaluate_every"), int | None),
    **dict.fromkeys(("preset", "mask", "from_data"), str | None),
    **dict.fromkeys(("frame_stack", "num_envs"), int),
    **dict.fromkeys(("until_solved", "reference_env"), bool),
    **dict.fromkeys(("set", "settings", "environment_arguments"), dict),
}


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """One agent on one environment with one seed. Bad values raise ValueError at once.

    Attributes:
      agent: A name from `tfp-dprl list`, such as "dp-dqn".
      environment: A name that `environments.load` takes, such as "deep_sea/5".
      seed: For the agent and the environment, from 0 to 2**32 - 1.
      episodes: The most to play. Without it or `steps`, bsuite's budget, or 1,000 for `gym:`.
      until_solved: Stop once Deep Sea is solved, by our criterion and by bsuite's.
      preset: "paper" starts from the published settings, and for DP-DQN "revised" from later ones.
      settings: Values for fields of the agent's settings, or plain arguments of its constructor.
      reference_env: Run bsuite's own code even where there is an in-graph port.
      steps: The most environment steps to play. The run stops there, in mid-episode if need be.
      frame_stack: Show the agent this many observations at once; see `environments.stack_frames`.
      mask: The key of the action mask in a Dict observation or in `info`.
      num_envs: Copies of the environment to play side by side, at most 1,024.
      from_data: A .npz, .csv or .parquet file of transitions to `fit` first. With it, `episodes` or
        `steps` may be 0.
      evaluate_every: Score the greedy policy every so many steps, and keep the best.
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
    mask: str | None = None
    num_envs: int = 1
    from_data: str | os.PathLike[str] | None = None
    evaluate_every: int | None = None

    def __post_init__(self) -> None:
        if type(self.seed) is not int or not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, got {self.seed!r}.")
        least = int(self.from_data is None)
        for name, limit in [("episodes", self.episodes), ("steps", self.steps)]:
            if limit is not None and (type(limit) is not int or limit < least):
                raise ValueError(f"{name} must be a whole number from {least} up, got {limit!r}.")
        check_count("num_envs", self.num_envs, high=_MOST_ENVIRONMENTS)
        if self.evaluate_every is not None:
            check_count("evaluate_every", self.evaluate_every)
        if self.mask is not None and not (isinstance(self.mask, str) and self.mask):
            raise ValueError(f"mask must be a key, such as 'action_mask'; got {self.mask!r}.")
        check_count("frame_stack", self.frame_stack, high=MAX_FRAMES)
        values = agent_table.resolve(self.agent, self.preset, self.settings)
        object.__setattr__(self, "settings", {key: values[key] for key in sorted(self.settings)})
        if self.from_data is not None:
            object.__setattr__(self, "from_data", os.fspath(self.from_data))
            if not hasattr(agent_table.AGENTS[self.agent].agent_type, "fit"):
                raise ValueError(f"{self.agent} cannot start from a log. Use dp-dqn, which can.")
        task = names.parse(self.environment, self.seed)
        if self.until_solved and task.family not in deep_sea.FAMILIES:
            raise ValueError(
                f"Only Deep Sea has a criterion for being solved, and {self.environment} has "
                "none. Leave out --until-solved and give --episodes or --steps."
            )


def describe(config: RunConfig) -> dict[str, Any]:
    """The `config` of summary.json: what was asked for, and every value that follows from it."""
    task = names.parse(config.environment, config.seed)
    has_limit = config.episodes is not None or config.steps is not None
    description = {
        "agent": config.agent,
        "environment": config.environment,
        "seed": config.seed,
        "episodes": config.episodes if has_limit else task.episodes,
        "steps": config.steps,
        "until_solved": config.until_solved,
        "preset": config.preset,
        "set": config.settings,
        "reference_env": config.reference_env,
        "frame_stack": config.frame_stack,
        "mask": config.mask,
        "num_envs": config.num_envs,
        "from_data": config.from_data,
        "evaluate_every": config.evaluate_every,
        "settings": agent_table.resolve(config.agent, config.preset, config.settings),
        "environment_family": task.family,
        "environment_arguments": task.arguments,
        "bsuite_id": task.bsuite_id,
    }
    return json.loads(json.dumps(description, default=repr))


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored description, with the keys that later versions added."""
    return {**stored, **{key: stored.get(key, value) for key, value in _LATER.items()}}


def config_of(description: Mapping[str, Any]) -> RunConfig:
    """What a stored run was asked to do."""
    fields = {field.name: description[field.name] for field in dataclasses.fields(RunConfig)}
    return RunConfig(**fields | {"settings": description["set"]})


def check_stored(description: Mapping[str, Any]) -> None:
    """Raises ValueError unless a run could have written this. Its fields go into file names."""
    seed, agent = description["seed"], description["agent"]
    if type(seed) is not int or not 0 <= seed < 2**32:
        raise ValueError("its seed is not a whole number from 0 to 2**32 - 1")
    if not re.fullmatch(r"\w[\w-]*", agent):
        raise ValueError("its agent is not a name")
    for key, kinds in _KINDS.items():
        if not isinstance(description[key], kinds):
            raise ValueError(f"its {key} is of the wrong type")
    if not isinstance(description.get("dropped", {}), dict):
        raise ValueError("its dropped is of the wrong type")
    task = names.parse(description["environment"], seed)
    if (task.family, task.bsuite_id) != (
        description["environment_family"],
        description["bsuite_id"],
    ):
        raise ValueError("its environment_family or bsuite_id is not its environment's")
    if task.family != names.GYM and (
        task_of(description).arguments != description["environment_arguments"]
    ):
        raise ValueError("its environment_arguments are not its environment's")


def task_of(description: Mapping[str, Any]) -> names.Task:
    """The run's task. One of bsuite's keeps the seeds that it began with."""
    task = names.parse(description["environment"], description["seed"])
    if task.family == names.GYM:
        return task
    stored = description["environment_arguments"]
    seeds = {
        key: names.checked(task.family, key, stored[key])
        for key in task.arguments
        if key.endswith("seed")
    }
    return dataclasses.replace(task, arguments=task.arguments | seeds)


def harmless_name(environment: str) -> str | None:
    """The same environment, if building it imports no module and opens no path that it names.

    A `gym:` task qualifies if its module, if any, is imported already, and the text in its
    arguments is plain words: some tasks take a file or another task's name there.
    """
    task = names.parse(environment, 0)
    if task.family != names.GYM:
        return environment
    arguments = dict(task.arguments)
    module, colon, _ = arguments.pop("id").rpartition(":")
    if (colon and module not in sys.modules) or not _is_plain(arguments):
        return None
    return environment.replace(f":{module}:", ":", 1) if colon else environment


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return re.fullmatch(r"[\w -]*", value) is not None
    return isinstance(value, int | float | None)


def differences(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    """Why two descriptions are not the same run. Their lengths and their room may differ."""

    def identity(run: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {key: value for key, value in run["set"].items() if key not in OF_ROOM}
        same = ("agent", "environment", "seed", "preset", "reference_env", "frame_stack", "mask")
        return {key: run[key] for key in (*same, "num_envs", "from_data")} | {"set": chosen}

    wanted, stored = identity(wanted), identity(stored)
    return [
        f"{key} {json.dumps(stored[key])}, not {json.dumps(wanted[key])}"
        for key in wanted
        if wanted[key] != stored[key]
    ]


def agent_label(description: Mapping[str, Any]) -> str:
    """The agent with whatever was changed about it: "dp-dqn paper gamma=0.9"."""
    chosen = sorted((description.get("dropped", {}) | description["set"]).items())
    changes = [f"{key}={value}".replace(" ", "") for key, value in chosen]
    changes += [
        f"{k}={description[k]}" for k in ("num_envs", "from_data") if description[k] != _LATER[k]
    ]
    return " ".join(filter(None, [description["agent"], description["preset"], *changes]))


def environment_label(description: Mapping[str, Any]) -> str:
    changes = [
        f" {k}={description[k]}" for k in ("frame_stack", "mask") if description[k] != _LATER[k]
    ]
    return "".join(
        [description["environment"], " reference" * description["reference_env"], *changes]
    )


def title(description: Mapping[str, Any]) -> str:
    agent, environment = agent_label(description), environment_label(description)
    return f"{agent} on {environment}, seed {description['seed']}"


def file_name(label: str) -> str:
    """A label as one short path component that needs no quoting in a shell."""
    name = urllib.parse.quote(label.translate(str.maketrans("/: ", "--_", "[]")), safe="=,+")
    if len(name) > 100:
        return f"{name[:90]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name
