"""bsuite's Cartpole Swingup in TensorFlow operations."""

import math

import tensorflow as tf

from tfp_dprl.environments.port import Port, State, as_row, indicator

_POLE_MASS, _TOTAL_MASS = 0.1, 1.1
_HALF_LENGTH = 0.5
_FORCE = 10.0
_GRAVITY = 9.8


class CartpoleSwingup(Port):
    """Takes the arguments of bsuite's `CartpoleSwingup`."""

    num_actions = 3
    num_draws = 4
    totals = ("raw_return", "total_upright", "best_episode")

    def __init__(
        self,
        *,
        height_threshold: float,
        theta_dot_threshold: float,
        x_reward_threshold: float,
        move_cost: float,
        x_threshold: float,
        timescale: float,
        max_time: float,
        init_range: float,
        seed: int,
        batch_size: int,
    ) -> None:
        self._min_height = height_threshold
        self._max_spin = theta_dot_threshold
        self._reward_zone = x_reward_threshold
        self._move_cost = move_cost
        self._track = x_threshold
        self._tick = timescale
        self._max_time = max_time
        self._jitter = init_range
        super().__init__((1, 8), seed=seed, batch_size=batch_size)

    def _start(self, draws: list[tf.Tensor]) -> State:
        position, velocity, angle, spin = (self._jitter * (2 * draw - 1) for draw in draws)
        return {
            "position": position,
            "velocity": velocity,
            "angle": math.pi + angle,
            "spin": spin,
            "time": self._full(0),
            "episode_return": self._full(0),
        }

    def _advance(
        self, state: State, action: tf.Tensor, draws: list[tf.Tensor]
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        moved = self._pushed(state, action)
        centred, slow = self._centred_and_slow(moved)
        upright = indicator(centred & slow & (tf.cos(moved["angle"]) > self._min_height))
        reward = upright - self._move_cost * tf.abs(action - 1)
        over = (moved["time"] > self._max_time) | (tf.abs(moved["position"]) > self._track)
        moved["total_upright"] = state["total_upright"] + upright
        return moved | self._counted(state, reward, over), reward, over

    def _pushed(self, state: State, action: tf.Tensor) -> State:
        sin, cos = tf.sin(state["angle"]), tf.cos(state["angle"])
        moment = _POLE_MASS * _HALF_LENGTH
        drive = (_FORCE * (action - 1) + moment * tf.square(state["spin"]) * sin) / _TOTAL_MASS
        inertia = _HALF_LENGTH * (4 / 3 - _POLE_MASS * tf.square(cos) / _TOTAL_MASS)
        angular_acceleration = (_GRAVITY * sin - cos * drive) / inertia
        acceleration = drive - moment * angular_acceleration * cos / _TOTAL_MASS
        return {
            "position": state["position"] + self._tick * state["velocity"],
            "velocity": state["velocity"] + self._tick * acceleration,
            "angle": (state["angle"] + self._tick * state["spin"]) % (2 * math.pi),
            "spin": state["spin"] + self._tick * angular_acceleration,
            "time": state["time"] + self._tick,
        }

    def _counted(self, state: State, reward: tf.Tensor, over: tf.Tensor) -> State:
        episode_return, best = state["episode_return"] + reward, state["best_episode"]
        return {
            "episode_return": episode_return,
            "raw_return": state["raw_return"] + reward,
            "best_episode": tf.where(over, tf.maximum(best, episode_return), best),
        }

    def _observe(self, state: State) -> tf.Tensor:
        flags = (2 * indicator(flag) - 1 for flag in self._centred_and_slow(state))
        return as_row(*self._readings(state), *flags)

    def _readings(self, state: State) -> list[tf.Tensor]:
        return [
            state["position"] / self._track,
            state["velocity"] / self._track,
            tf.sin(state["angle"]),
            tf.cos(state["angle"]),
            state["spin"],
            state["time"] / self._max_time,
        ]

    def _centred_and_slow(self, state: State) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.abs(state["position"]) < self._reward_zone, tf.abs(state["spin"]) < self._max_spin
