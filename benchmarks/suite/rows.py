"""The suite's rows, and the sets of them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from benchmarks.suite.tasks import families
from benchmarks.suite.tasks.tabular import Sea

_OURS = "benchmarks.suite.tasks:"


@dataclasses.dataclass(frozen=True)
class Row:
    """A task, a budget of steps and a goal. Returns are in plain rewards.

    Attributes:
      task: A Gymnasium id, to be made with `arguments`.
      goal: The greedy policy's mean return. By default, 90% of the way from `random` to `best`.
      random: The mean return of uniformly random actions. It is computed on a tabular task.
      best: Likewise for the best policy, or roughly the best that is known.
      episodes: Those of an evaluation. A tabular task needs none.
      earliest: The first step at which the goal can be met.
      only_in_training: More arguments, which evaluation goes without.
    """

    name: str
    task: str
    budget: int
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    goal: float | None = None
    random: float | None = None
    best: float | None = None
    episodes: int = 20
    earliest: int = 0
    only_in_training: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def make(self, seed: int, *, training: bool) -> gymnasium.Env:
        """A sea has another map for each of the runs' seeds."""
        arguments = {**self.arguments, **(self.only_in_training if training else {})}
        if "layout" in arguments:
            arguments["layout"] = seed
        return gymnasium.make(self.task, disable_env_checker=True, **arguments)


def _ours(name: str, task: str, budget: int, arguments: Any = (), **more: Any) -> Row:
    return Row(name, f"{_OURS}{task}-v0", budget, dict(arguments), **more)


_RESTATEMENTS: dict[str, dict[str, Any]] = {
    "": {},
    "-shift-0.001": {"shift": 0.001},
    "-shift-0.1": {"shift": 0.1},
    "-shift-minus-1": {"shift": -1.0},
    "-scale-0.001": {"scale": 1e-3},
    "-scale-1000": {"scale": 1e3},
    "-noise-0.01": {"noise": 0.01},
    "-noise-0.1": {"noise": 0.1},
    "-windy": {"wind": True},
}


def _sea(size: int, episodes: int, view: str, restatement: str = "") -> Row:
    arguments = {"size": size, "view": view, "layout": 0, **_RESTATEMENTS[restatement]}
    return _ours(f"sea-{size}-{view}{restatement}", "Sea", size * episodes, arguments)


def _deep_sea(size: int, episodes: int, *, windy: bool = False) -> Row:
    name = f"deep-sea-{'stochastic-' * windy}{size}"
    arguments = {"task": "deep_sea", "size": size, "layout": 0, "deterministic": not windy}
    best = (1 - windy / size) ** (size - 1)
    scoring = {"goal": 0.8 * best, "random": 0, "best": best, "episodes": 200 if windy else 1}
    return _ours(name, "Bsuite", size * episodes, arguments, **scoring)


def _scored(goal: float, random: float, best: float, episodes: int = 20) -> dict[str, Any]:
    return {"goal": goal, "random": random, "best": best, "episodes": episodes}


def _reach(what: str) -> Row:
    # A goal that was met before the outlier had any effect would say nothing about it.
    outlier = {"only_in_training": {f"bad_{what}_at": 500}, "earliest": 1000}
    return _ours(f"reach-{what}", "Reach", 3000, **outlier, **_scored(17, 4, 18.8, 100))


def _minatar(game: str, budget: int, scoring: dict[str, Any]) -> Row:
    return _ours(f"minatar-{game.replace('_', '-')}", "MinAtar", budget, {"game": game}, **scoring)


def _door_key(size: int, budget: int, random: float) -> Row:
    task = {"task": f"DoorKey-{size}x{size}"}
    return _ours(f"door-key-{size}", "Grid", budget, task, **_scored(0.9, random, 0.97))


def _control(domain: str, task: str, scoring: dict[str, Any]) -> Row:
    arguments = {"domain": domain, "task": task, "repeat": 2}
    return _ours(f"{domain}-{task}", "Control", 100_000, arguments, **scoring)


_PEER = [
    Row("cartpole", "CartPole-v1", 12_000, **_scored(475, 22, 500)),
    Row("acrobot", "Acrobot-v1", 10_000, **_scored(-100, -499, -80)),
    Row("mountain-car", "MountainCar-v0", 12_000, **_scored(-120, -200, -100)),
    Row("lunar-lander", "LunarLander-v3", 100_000, **_scored(200, -185, 280)),
    Row("box-mountain-car", "MountainCarContinuous-v0", 10_000, **_scored(90, -33, 96, 10)),
    Row("box-pendulum", "Pendulum-v1", 10_000, **_scored(-200, -1230, -145)),
]
_CHEAP = [
    *(_sea(14, 250, view) for view in Sea.VIEWS),
    _deep_sea(20, 360),
    _deep_sea(30, 400),
    _deep_sea(50, 450),
    _deep_sea(20, 600, windy=True),
    *(row for row in _PEER if row.name != "lunar-lander"),
    Row("taxi", "Taxi-v4", 30_000, goal=5),
    Row("frozen-lake-slippery", "FrozenLake-v1", 15_000, goal=0.65),
    Row("frozen-lake-firm", "FrozenLake-v1", 2000, {"is_slippery": False}, goal=0.98),
    _ours("inventory", "Inventory", 5600, **_scored(210, 128, 250, 100)),
    _ours("digits-raw", "Digits", 1792, **_scored(0.9, 0.1, 1, 800)),
    _ours("digits-scaled", "Digits", 1792, {"divide_by": 16}, **_scored(0.9, 0.1, 1, 800)),
    _reach("reward"),
    _reach("observation"),
]
_COSTLY = [
    *(row for row in _PEER if row not in _CHEAP),
    _ours("swingup", "Bsuite", 500_000, {"task": "cartpole_swingup"}, **_scored(600, -36, 850, 10)),
    _minatar("breakout", 200_000, _scored(10, 0.5, 30, 40)),
    _minatar("space_invaders", 300_000, _scored(30, 4, 100, 40)),
    _minatar("freeway", 200_000, _scored(35, 0.3, 60, 8)),
    _door_key(5, 50_000, 0.05),
    _door_key(6, 150_000, 0.02),
    Row("box-lunar-lander", "LunarLanderContinuous-v3", 150_000, **_scored(200, -210, 280)),
    _ours("box-swingup", "Control", 200_000, **_scored(400, 0, 840, 8)),
    _ours("box-hover-once", "Hover", 20_000, {"once": True}, **_scored(0.95, -4, 1, 200)),
    _ours("box-hover-long", "Hover", 20_000, **_scored(19, -88, 20)),
]
_SEAS = [_sea(14, 250, view, how) for view in Sea.VIEWS for how in _RESTATEMENTS]
_MEMBERS = [_ours(f"{families.kind_of(n)}-{n}", "Family", 3000, {"member": n}) for n in range(1120)]
_OTHERS = [
    _ours("river", "River", 4000),
    Row("cliff", "CliffWalking-v1", 8000, {"max_episode_steps": 200}, goal=-17),
    _ours("prices", "Prices", 3000),
    _ours("weak-swingup", "Swingup", 20_000, **_scored(80, -13, 125, 8)),
    _deep_sea(100, 1500),
    _door_key(8, 225_000, 0.01),
    *(_sea(24, 1000, view) for view in Sea.VIEWS),
]
_DENSE = [
    Row("hopper", "Hopper-v5", 100_000, **_scored(2200, 17, 3500, 8)),
    _control("walker", "walk", _scored(900, 33, 980, 8)),
    _control("cheetah", "run", _scored(550, 4, 900, 8)),
]
_PARTIAL = [
    _ours("hidden-cartpole", "Hidden", 40_000, **_scored(475, 22, 500)),
    _ours("t-maze-30", "TMaze", 100_000, **_scored(3.8, -6.3, 4, 40)),
    _ours("cued-sea-10", "CuedSea", 20_000, {"layout": 0}, **_scored(0.95, 0, 0.99, 40)),
]
ROWS = {
    row.name: row for row in [*_CHEAP, *_COSTLY, *_SEAS, *_OTHERS, *_DENSE, *_PARTIAL, *_MEMBERS]
}


def _named(names: str) -> list[Row]:
    return [ROWS[name] for name in names.split()]


SETS = {
    "quick": [
        *_named("sea-14-onehot-shift-0.001 sea-14-dense-noise-0.1 sea-14-twohot-shift-minus-1"),
        *_named("sea-14-sensor-windy river cliff prices"),
        *_MEMBERS[:6],
        *_named("reach-reward reach-observation digits-raw inventory cartpole acrobot"),
        *_named("mountain-car box-pendulum weak-swingup taxi"),
    ],
    "seas": _SEAS,
    "families": _MEMBERS[1060:],
    "families-tuning": _MEMBERS[:30],
    "classic": [*_CHEAP, *_COSTLY],
    "classic-cheap": _CHEAP,
    "peer": _PEER,
    "dense": _DENSE,
    "partial": _PARTIAL,
    "deep": _named("deep-sea-50 deep-sea-100"),
}


def select(sets: Sequence[str], words: Sequence[str]) -> list[Row]:
    """The rows of these sets and those that `words` name, in that order.

    A word that is no row's name takes the rows that start with it: "digits" takes "digits-raw".
    """
    chosen = [row for name in sets for row in SETS[name]]
    for word in words:
        starting = [row for row in ROWS.values() if row.name.startswith(f"{word}-")]
        if word not in ROWS and not starting:
            raise ValueError(f"No row is named {word!r}. --list shows the rows of a set.")
        chosen += [ROWS[word]] if word in ROWS else starting
    return list({row.name: row for row in chosen}.values())
