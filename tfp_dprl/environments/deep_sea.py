"""bsuite's Deep Sea, deterministic and stochastic, in TensorFlow operations."""

import math

import numpy as np
import tensorflow as tf

from tfp_dprl.environments.port import Port, State, indicator


class DeepSea(Port):
    """Takes the arguments of bsuite's `DeepSea`. All copies in a batch share one action map."""

    num_actions = 2
    num_draws = 3
    totals = ("total_bad_episodes", "denoised_return")

    def __init__(
        self,
        *,
        size: int,
        deterministic: bool,
        unscaled_move_cost: float,
        randomize_actions: bool,
        mapping_seed: int,
        seed: int,
        batch_size: int,
    ) -> None:
        self._size = self.horizon = size
        self._deterministic = deterministic
        self._move_cost = unscaled_move_cost / size
        rightward = np.random.RandomState(mapping_seed).binomial(1, 0.5, size * size)
        self._rightward = tf.constant(
            rightward if randomize_actions else np.ones(size * size), tf.float64
        )
        super().__init__((size, size), seed=seed, batch_size=batch_size)

    def _start(self, draws: list[tf.Tensor]) -> State:
        return {"row": self._full(0), "column": self._full(0), "strayed": self._full(0)}

    def _advance(
        self, state: State, action: tf.Tensor, draws: list[tf.Tensor]
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        row, column, edge = state["row"], state["column"], self._size - 1
        cell = tf.minimum(self._cell(state), self._size**2 - 1)
        right = action == tf.gather(self._rightward, cell)
        goal = indicator(right & (column == edge))
        reward = goal - self._move_cost * indicator(right)
        move = 2 * indicator(right) - 1
        if not self._deterministic:
            wind, radius, angle = draws
            move *= indicator(~right | (wind > 1 / self._size))
            normal = tf.sqrt(-2 * tf.math.log1p(-radius)) * tf.cos(2 * math.pi * angle)
            reward += normal * indicator((row == edge) & ((column == 0) | (column == edge)))
        strayed = tf.maximum(state["strayed"], indicator(~right & (row == column)))
        over = row == edge
        moved = {
            "row": row + 1,
            "column": tf.clip_by_value(column + move, 0, edge),
            "strayed": strayed,
            "total_bad_episodes": state["total_bad_episodes"] + strayed * indicator(over),
            "denoised_return": state["denoised_return"] + goal,
        }
        return moved, reward, over

    def _observe(self, state: State) -> tf.Tensor:
        # Below the last row the cell is out of range, which gives bsuite's all-zero picture.
        picture = tf.one_hot(self._cell(state), self._size**2)
        return tf.reshape(picture, [-1, self._size, self._size])

    def _cell(self, state: State) -> tf.Tensor:
        return tf.cast(state["row"] * self._size + state["column"], tf.int32)
