"""The suite's tasks, and what an agent must show on each."""

import dataclasses
from collections.abc import Callable, Sequence

import tasks
from suite_criteria import (
    Criterion,
    DeepSeaSolvedWithin,
    FinalReturn,
    Mistakes,
    ReturnBy,
    SolvedWithin,
)

Q_TOLERANCE = 0.25


@dataclasses.dataclass(frozen=True)
class Row:
    """One task.

    Attributes:
      has_target: Without one, the row is played only on request, and is neither met nor missed.
      true_value: The start state's optimal value, given gamma. The agent's own estimate must be
        within `Q_TOLERANCE` of it when the run stops.
    """

    name: str
    environment: str
    criterion: Criterion
    has_target: bool = True
    true_value: Callable[[float], float] | None = None


def _seas(size: int, criterion: Criterion, has_target: bool = True) -> list[Row]:
    sea = f"gym:tasks:Sea-v0,size={size}"
    return [
        Row(f"sea-{size}-{view}", f"{sea},view={view}", criterion, has_target)
        for view in tasks.Sea.VIEWS
    ]


def _minatar(game: str, score: float, steps: int, window: int = 100) -> Row:
    criterion = ReturnBy(score, steps, "steps", window)
    return Row(f"minatar-{game.replace('_', '-')}", f"gym:tasks:MinAtar-v0,game={game}", criterion)


def _door_key(size: int, steps: int, has_target: bool = True) -> Row:
    task = f"gym:tasks:Grid-v0,task=DoorKey-{size}x{size}"
    return Row(f"door-key-{size}", task, ReturnBy(0.9, steps, "steps"), has_target)


def _box(name: str, task: str, level: float, steps: int, window: int = 10) -> Row:
    return Row(f"box-{name}", task, ReturnBy(level, steps, "steps", window))


_ALL = [
    *_seas(14, SolvedWithin(300)),
    Row("deep-sea-20", "deep_sea:size=20", DeepSeaSolvedWithin(180)),
    Row("deep-sea-30", "deep_sea:size=30", DeepSeaSolvedWithin(280)),
    Row("deep-sea-50", "deep_sea:size=50", DeepSeaSolvedWithin(520)),
    Row("deep-sea-stochastic-20", "deep_sea_stochastic:size=20", DeepSeaSolvedWithin(600)),
    Row("cartpole", "gym:CartPole-v1", ReturnBy(475, 30_000, "steps", window=20)),
    Row("acrobot", "gym:Acrobot-v1", ReturnBy(-100, 30_000, "steps", window=20)),
    Row("mountain-car", "gym:MountainCar-v0", ReturnBy(-120, 20_000, "steps", window=20)),
    Row("lunar-lander", "gym:LunarLander-v3", ReturnBy(200, 120_000, "steps", window=20)),
    Row("taxi", "gym:Taxi-v4", ReturnBy(5, 60_000, "steps")),
    Row("frozen-lake-slippery", "gym:FrozenLake-v1", ReturnBy(0.65, 60_000, "steps")),
    Row("frozen-lake-firm", "gym:FrozenLake-v1,is_slippery=false", ReturnBy(0.98, 150, "episodes")),
    Row(
        "inventory",
        "gym:tasks:Inventory-v0",
        ReturnBy(210, 600, "episodes"),
        true_value=tasks.inventory_value,
    ),
    Row("digits-raw", "gym:tasks:Digits-v0", Mistakes(420, 1792)),
    Row("digits-scaled", "gym:tasks:Digits-v0,divide_by=16", Mistakes(420, 1792)),
    Row("reach-reward", "gym:tasks:Reach-v0,bad_reward_at=500", FinalReturn(17, 300)),
    Row("reach-observation", "gym:tasks:Reach-v0,bad_observation_at=500", FinalReturn(17, 300)),
    Row("swingup", "cartpole_swingup", FinalReturn(600, 1000, window=100)),
    _minatar("breakout", 10, 200_000),
    _minatar("space_invaders", 30, 300_000),
    _minatar("freeway", 35, 200_000, window=10),  # The budget has only 80 episodes.
    _door_key(5, 50_000),
    _door_key(6, 150_000),
    _door_key(8, 150_000, has_target=False),
    _box("mountain-car", "gym:MountainCarContinuous-v0", 90, 20_000),
    _box("pendulum", "gym:Pendulum-v1", -200, 15_000),
    _box("lunar-lander", "gym:LunarLanderContinuous-v3", 200, 150_000),
    _box("swingup", "gym:tasks:Control-v0,domain=cartpole,task=swingup_sparse", 400, 200_000),
    _box("hover-once", "gym:tasks:Hover-v0,once=true", 0.95, 20_000, window=200),
    _box("hover-long", "gym:tasks:Hover-v0", 0.95 * tasks.Hover.STEPS, 20_000),
    Row("deep-sea-100", "deep_sea:size=100", DeepSeaSolvedWithin(2800, 2800), has_target=False),
    *_seas(24, SolvedWithin(1500, 1500), has_target=False),
]
ROWS = {row.name: row for row in _ALL}


def select(words: Sequence[str], *, untargeted: bool) -> list[Row]:
    """The rows named by `words`, or every row if there is no word.

    "digits" names "digits-raw" too. A row without a target is taken only with `untargeted`, or
    if a word names no other kind.
    """
    chosen: list[Row] = []
    for word in words or [""]:
        named = [row for row in _ALL if not word or f"{row.name}-".startswith(f"{word}-")]
        if not named:
            raise ValueError(f"No row is named {word!r}. The rows are {', '.join(ROWS)}.")
        chosen += [row for row in named if row.has_target or untargeted] or named
    return [row for row in _ALL if row in chosen]
