"""What an environment's name means: which task, with which arguments."""

import ast
import dataclasses
import difflib
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from bsuite import bsuite, sweep
from bsuite.environments import deep_sea

GYM = "gym"
GYM_EPISODES = 1000

# bsuite's own loader for the stochastic kind takes no seed, so its runs cannot be repeated.
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **{k: v for k, v in bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT.items() if "mnist" not in k},
    "deep_sea_stochastic": functools.partial(deep_sea.DeepSea, deterministic=False),
}

_INTEGER_RANGES = {
    "seed": (0, 2**32 - 1),
    "mapping_seed": (0, 2**32 - 1),
    "size": (1, 1000),
    "rows": (2, 1000),
    "columns": (1, 1000),
    "num_actions": (1, 10**4),
    "num_bits": (1, 10**6),
    "n_distractor": (0, 10**6),
    "chain_length": (1, 10**9),
    "memory_length": (1, 10**9),
    "max_steps": (1, 10**9),
}
_POSITIVE = ("timescale", "max_time", "x_threshold")
_SWITCHES = ("deterministic", "randomize_actions")


@dataclasses.dataclass(frozen=True)
class Task:
    """A parsed name.

    Attributes:
      family: a bsuite experiment such as "deep_sea", or "gym".
      arguments: for bsuite, every argument of the constructor, seeds included; for Gym,
        the `id` and whatever else goes to `make`.
      episodes: the usual length of a run.
      bsuite_id: the name, if it is one of bsuite's ids.
    """

    family: str
    arguments: dict[str, Any]
    episodes: int
    bsuite_id: str | None = None


def parse(name: str, seed: int) -> Task:
    """Checks `name`, and gives `seed` to every seed that it leaves open."""
    if not isinstance(name, str):
        raise ValueError(
            f"Expected a name such as 'gym:CartPole-v1', got a {type(name).__name__}. For a "
            "Gymnasium environment that you have built, use TFPyEnvironment(from_gym(env))."
        )
    family, _, rest = name.partition(":")
    if family == GYM:
        gym_id, _, rest = rest.partition(",")
        if not gym_id:
            raise ValueError("'gym:' needs an id after it, as in gym:MountainCar-v0.")
        return Task(GYM, {**_parse_arguments(rest), "id": gym_id}, GYM_EPISODES)

    family, is_id, _ = family.partition("/")
    if family not in CONSTRUCTORS:
        if family in bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT:
            raise ValueError(
                f"{name!r} is not supported: bsuite downloads the MNIST data set to build it, "
                "and this library downloads nothing. Every other bsuite experiment works."
            )
        is_gym_id = re.search(r"-v\d+($|,)", name)
        hint = (
            f" Did you mean {f'gym:{name}'!r}?" if is_gym_id else suggestion(family, CONSTRUCTORS)
        )
        raise ValueError(
            f"Unknown environment {name!r}.{hint} Give a bsuite id "
            "(deep_sea/5), a bsuite environment with arguments (deep_sea:size=20) or a Gymnasium "
            "id (gym:CartPole-v1); `tfp-dprl list` shows them."
        )
    if is_id and name not in sweep.SETTINGS:
        raise ValueError(
            f"Unknown bsuite id {name!r}: they run from {family}/0 to {bsuite_ids(family)[-1]} "
            f"and take no arguments. To choose arguments, write {family}:key=value."
        )
    given = dict(sweep.SETTINGS[name]) if is_id else _parse_arguments(rest)
    arguments = _complete(family, given, seed)
    if is_id:  # bsuite repeats some settings, and leaves the ids to differ by chance.
        twins = [other for other in bsuite_ids(family) if sweep.SETTINGS[other] == given]
        if repeat := twins.index(name):
            arguments["seed"] = mix(seed, 0, repeat)
    return Task(family, arguments, sweep.EPISODES[f"{family}/0"], name if is_id else None)


def mix(*numbers: int) -> int:
    """One 32-bit seed from several numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def bsuite_ids(family: str) -> list[str]:
    """The ids of one bsuite experiment, in order."""
    return [name for name in sweep.SWEEP if name.startswith(f"{family}/")]


def parse_assignment(text: str) -> tuple[str, Any]:
    """Splits "key=value". The value is a Python literal, true, false, none, a list, or text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise ValueError(f"Expected key=value, got {text!r}.")
    return key, _value(value)


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"\w*[a-df-z]\w*", text, re.IGNORECASE):  # Python would read 0x8 or 2j.
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        is_list = text.startswith("[") and text.endswith("]")
        return [_value(item.strip()) for item in _items(text[1:-1])] if is_list else text


def _items(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets and quotes."""
    items, depth = [""], 0
    for piece in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and not depth:
            items.append("")
        else:
            items[-1] += piece
    if depth:
        raise ValueError(f"The brackets in {text!r} do not pair up. Write a list as key=[1,2].")
    return items


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing if none is near."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _parse_arguments(text: str) -> dict[str, Any]:
    return dict(parse_assignment(part) for part in _items(text)) if text else {}


def _complete(family: str, given: dict[str, Any], seed: int) -> dict[str, Any]:
    parameters = inspect.signature(CONSTRUCTORS[family]).parameters
    for key in given:
        if key not in parameters:
            raise ValueError(
                f"{family} has no argument {key!r}.{suggestion(key, parameters)} "
                f"It takes {', '.join(parameters)}."
            )
    arguments = {}
    for key, parameter in parameters.items():
        if key.endswith("seed") and given.get(key) is None:
            arguments[key] = seed
        elif key in given:
            arguments[key] = checked(family, key, given[key])
        elif parameter.default is not parameter.empty:
            arguments[key] = parameter.default
        else:
            raise ValueError(
                f"{family} needs the argument {key!r}: write {family}:{key}=VALUE, "
                f"or use an id such as {family}/0."
            )
    return arguments


def checked(family: str, key: str, value: Any) -> Any:
    """Returns an argument of one of bsuite's constructors, unless it is out of range."""
    is_number = type(value) in (int, float) and math.isfinite(value)
    if key in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[key]
        valid = type(value) is int and low <= value <= high
        wanted = f"a whole number from {low} to {high}"
    elif key in _SWITCHES:
        valid, wanted = isinstance(value, bool), "true or false"
    elif key in _POSITIVE:
        valid, wanted = is_number and value > 0, "a positive number"
    else:
        valid, wanted = is_number, "a finite number"
    if not valid:
        raise ValueError(f"{family}'s {key} must be {wanted}, got {value!r}.")
    return value
