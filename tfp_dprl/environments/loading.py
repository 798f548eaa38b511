"""Builds the environment that a name stands for."""

from collections.abc import Callable

import numpy as np
from tf_agents.environments import (
    batched_py_environment,
    py_environment,
    tf_environment,
    tf_py_environment,
)

from tfp_dprl import _seeds
from tfp_dprl.environments import gym_adapter, names
from tfp_dprl.environments.bsuite_adapter import BsuiteEnvironment
from tfp_dprl.environments.cartpole_swingup import CartpoleSwingup
from tfp_dprl.environments.deep_sea import DeepSea
from tfp_dprl.environments.frame_stack import stack_frames
from tfp_dprl.environments.mountain_car import MountainCar
from tfp_dprl.environments.port import Port

PORTS: dict[str, Callable[..., Port]] = {
    "cartpole_swingup": CartpoleSwingup,
    "deep_sea": DeepSea,
    "deep_sea_stochastic": DeepSea,
    "mountain_car": MountainCar,
}
_MAX_BATCH_SIZE = 65536


def load(
    name: str,
    *,
    seed: _seeds.Seed | None = 0,
    batch_size: int = 1,
    reference: bool = False,
    frame_stack: int = 1,
    mask: str | None = None,
) -> tf_environment.TFEnvironment:
    """Returns a batched `TFEnvironment`.

    Deep Sea (both kinds), Cartpole Swingup and Mountain Car are in-graph ports, which also
    have `bsuite_info()` and can be put in a `tf.train.Checkpoint`. Any other task is
    `load_py`'s environment inside a `TFPyEnvironment`.

    Args:
      name: a bsuite id ("deep_sea/5"), a bsuite environment with arguments
        ("deep_sea:size=100,mapping_seed=7"), or "gym:" and a Gymnasium id.
      seed: stands in for each `seed` and `mapping_seed` that the name leaves open. So
        "deep_sea:size=20" has another action map for every seed, and "deep_sea/5" has not.
      batch_size: the number of copies, at most 65,536. They share the action map and
        differ in their noise.
      reference: run bsuite's own code even where there is a port.
      frame_stack: show this many observations at once, as `stack_frames` does. Above 1, it runs
        bsuite's own code too.
      mask: the key of a Gymnasium environment's action mask, as for `from_gym`.
    """
    if not isinstance(batch_size, int) or not 1 <= batch_size <= _MAX_BATCH_SIZE:
        raise ValueError(
            f"batch_size must be a whole number from 1 to {_MAX_BATCH_SIZE}, got {batch_size!r}."
        )
    number = _as_number(seed)
    task = names.parse(name, number)
    if task.family in PORTS and not reference and frame_stack == 1 and mask is None:
        return PORTS[task.family](**task.arguments, batch_size=batch_size)
    copies = [build(task, number, index, frame_stack, mask) for index in range(batch_size)]
    return tf_py_environment.TFPyEnvironment(
        batched_py_environment.BatchedPyEnvironment(copies, multithreading=False)
    )


def load_py(
    name: str, *, seed: _seeds.Seed | None = 0, frame_stack: int = 1, mask: str | None = None
) -> py_environment.PyEnvironment:
    """Returns one unbatched `PyEnvironment` that runs bsuite's or Gymnasium's own code.

    The arguments are those of `load`. `get_state()` returns plain data from which `set_state()`
    continues exactly, if the task offers its state: those of bsuite, Gymnasium's classic control
    and toy text, and any with `get_state` and `set_state` methods. For another, `set_state()` ends
    the open episode as truncated. bsuite's environments also have `bsuite_info()`.
    """
    number = _as_number(seed)
    return build(names.parse(name, number), number, 0, frame_stack, mask)


def build(
    task: names.Task, seed: int, copy: int, frame_stack: int, mask: str | None
) -> py_environment.PyEnvironment:
    """One of the copies of a task, which are numbered below 2**32 and differ in their noise."""
    if task.family == names.GYM:
        made = gym_adapter.make(task.arguments)
        own = gym_adapter.from_gym(made, seed=copy * 2**32 + seed, mask=mask)
        return stack_frames(own, frame_stack)
    if mask is not None:
        raise ValueError(f"bsuite's {task.family} has no action masks. Leave out the mask.")
    arguments = dict(task.arguments)
    if copy and "seed" in arguments:
        arguments["seed"] = names.mix(arguments["seed"], copy)
    return stack_frames(
        BsuiteEnvironment(names.CONSTRUCTORS[task.family](**arguments)), frame_stack
    )


def _as_number(seed: _seeds.Seed | None) -> int:
    """NumPy's generators take 32 bits. An integer that fits is passed on as it is."""
    high, low = _seeds.as_pair(seed).numpy().view(np.uint32).tolist()
    return names.mix(low, high) if high else low
