"""bsuite's longest tasks in a graph, since calling the policy from Python costs more than learning.

The tests play them beside bsuite's own code.
"""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl.environments import loading, names
from tfp_dprl.environments.cartpole_swingup import CartpoleSwingup
from tfp_dprl.environments.mountain_car import MountainCar
from tfp_dprl.environments.port import Port, State, as_row, indicator


class Cartpole(CartpoleSwingup):
    """With the defaults of bsuite's `Cartpole`, which every id has."""

    totals = ("raw_return", "best_episode")

    def __init__(self, *, seed: int, batch_size: int) -> None:
        self._track, self._tick, self._max_time, self._jitter = 3.0, 0.01, 10.0, 0.05
        Port.__init__(self, (1, 6), seed=seed, batch_size=batch_size)

    def _start(self, draws: list[tf.Tensor]) -> State:
        start = super()._start(draws)
        return start | {"angle": start["angle"] - math.pi}

    def _advance(self, state: State, action: tf.Tensor, draws: list[tf.Tensor]) -> Any:
        moved = self._pushed(state, action)
        is_up = (tf.cos(moved["angle"]) > 0.8) & (tf.abs(moved["position"]) < self._track)
        reward, over = indicator(is_up), (moved["time"] > self._max_time) | ~is_up
        return moved | self._counted(state, reward, over), reward, over

    def _observe(self, state: State) -> tf.Tensor:
        return as_row(*self._readings(state))


def _restated(kind: Any, noise_scale: float = 0.0, reward_scale: float = 1.0) -> Any:
    """A port under bsuite's `RewardNoise` or `RewardScale`, which leave its totals as they are."""

    class Restated(kind):
        num_draws = kind.num_draws + 2

        def _start(self, draws: list[tf.Tensor]) -> State:
            return super()._start(draws[:-2])

        def _advance(self, state: State, action: tf.Tensor, draws: list[tf.Tensor]) -> Any:
            moved, reward, over = super()._advance(state, action, draws[:-2])
            normal = tf.sqrt(-2 * tf.math.log1p(-draws[-2])) * tf.cos(2 * math.pi * draws[-1])
            return moved, reward_scale * reward + noise_scale * normal, over

    return Restated


def of(task: names.Task, batch_size: int = 1) -> Port | None:
    """The port of one of bsuite's ids, if there is one."""
    if task.family in loading.PORTS:
        return loading.PORTS[task.family](**task.arguments, batch_size=batch_size)
    changes = {key: value for key, value in task.arguments.items() if key.endswith("_scale")}
    common = {"seed": task.arguments.get("seed"), "batch_size": batch_size}
    if task.family.startswith("cartpole"):
        return _restated(Cartpole, **changes)(**common)
    if task.family.startswith("mountain_car"):
        return _restated(MountainCar, **changes)(max_steps=1000, **common)
    return None
