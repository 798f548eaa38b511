"""bsuite's Mountain Car in TensorFlow operations."""

import tensorflow as tf

from tfp_dprl.environments.port import Port, State, as_row

_LEFT_WALL, _GOAL, _RIGHT_WALL = -1.2, 0.5, 0.6
_TOP_SPEED = 0.07
_THRUST = 0.001
_GRAVITY = 0.0025


class MountainCar(Port):
    """Takes the arguments of bsuite's `MountainCar`."""

    num_actions = 3
    num_draws = 1
    totals = ("raw_return",)

    def __init__(self, *, max_steps: int, seed: int, batch_size: int) -> None:
        self._max_steps = max_steps
        super().__init__((1, 3), seed=seed, batch_size=batch_size)

    def _start(self, draws: list[tf.Tensor]) -> State:
        return {"position": 0.2 * draws[0] - 0.6, "velocity": self._full(0), "steps": self._full(0)}

    def _advance(
        self, state: State, action: tf.Tensor, draws: list[tf.Tensor]
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        push = _THRUST * (action - 1) - _GRAVITY * tf.cos(3 * state["position"])
        velocity = tf.clip_by_value(state["velocity"] + push, -_TOP_SPEED, _TOP_SPEED)
        position = tf.clip_by_value(state["position"] + velocity, _LEFT_WALL, _RIGHT_WALL)
        steps = state["steps"] + 1
        moved = {
            "position": position,
            "velocity": tf.where(position == _LEFT_WALL, tf.nn.relu(velocity), velocity),
            "steps": steps,
            "raw_return": state["raw_return"] - 1,
        }
        return moved, self._full(-1), (position >= _GOAL) | (steps >= self._max_steps)

    def _observe(self, state: State) -> tf.Tensor:
        return as_row(state["position"], state["velocity"], state["steps"] / self._max_steps)
