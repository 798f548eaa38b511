"""Gradient descent on squared TD errors, for the agents that fit by optimisation."""

from typing import Any

import tensorflow as tf

from tfp_dprl.agents._loops import repeat, when
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import require
from tfp_dprl.rl.q_function import QFunction

STEPS_PER_CALL = 4

# A fit looks at a random part of a larger store, which keeps its cost flat.
ROWS_PER_FIT = 16_384


def draw_by_weight(weights: tf.Tensor, shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    """Indices with probability proportional to `weights`, stratified along the last axis."""
    edges = tf.cumsum(tf.cast(weights, tf.float64))
    size = shape[-1]
    points = tf.range(size, dtype=tf.float64) + tf.random.stateless_uniform(
        shape, seed, dtype=tf.float64
    )
    found = tf.searchsorted(edges, tf.reshape(points, [-1]) * edges[-1] / size, side="right")
    return tf.reshape(tf.minimum(found, tf.size(weights) - 1), shape)


class TdDescent(tf.Module):
    """Parameters, their slowly refreshed target copy, and an optimizer.

    Args:
      q: The Q-function.
      initial: `[members, trained parameters]`.
      optimizer: The user's, or None for Adam.
      learning_rate: Of that Adam.
      gamma: The discount factor.
      target_period: Steps between refreshes of the targets.
      fixed: Parameters that follow the trained ones in the Q-function's, and never change.
    """

    def __init__(
        self,
        q: QFunction,
        initial: tf.Tensor,
        optimizer: Any,
        *,
        learning_rate: float,
        gamma: float,
        target_period: int,
        fixed: tf.Tensor | None = None,
    ) -> None:
        super().__init__()
        self._q, self._gamma = q, gamma

        # One variable per tensor: cutting and joining a flat one took a third of each step.
        def cut(flat: tf.Tensor, trainable: bool) -> list[tf.Variable]:
            return [tf.Variable(part, trainable=trainable) for part in q.network.unflatten(flat)]

        self._fixed = [] if fixed is None else cut(fixed, False)
        self._target_period = target_period
        self._parameters, self._target = cut(initial, True), cut(initial, False)
        self._target_age = tf.Variable(0, trainable=False)
        if optimizer is not None and not hasattr(optimizer, "apply_gradients"):
            raise ValueError(f"optimizer must be a Keras or tf.compat.v1 one, got {optimizer!r}.")
        self._optimizer = optimizer or tf.compat.v1.train.AdamOptimizer(learning_rate)
        # Makes the optimizer's variables now: a graph loop cannot, and a checkpoint needs them.
        self._optimizer.apply_gradients([(tf.zeros_like(v), v) for v in self._parameters])
        # XLA's batched matrix products are slower than TensorFlow's own.
        uses_xla = q.suits_xla and optimizer is None and initial.shape[0] == 1
        self._compiled = tf.function(self._steps, autograph=False, jit_compile=uses_xla)

    def parameters(self) -> tf.Tensor:
        """The Q-function's parameters, refused if they have diverged."""
        flat = tf.concat([tr.flat_rows(v) for v in (*self._parameters, *self._fixed)], 1)
        with require(
            tf.math.is_finite(tf.reduce_sum(flat)),
            "The Q-network diverged. Lower the learning rate, or keep normalize=True.",
        ):
            return tf.identity(flat)

    def step(self, batch: tr.Transition, weights: tf.Tensor) -> None:
        """Makes one step per minibatch.

        Args:
          batch: `steps * size` transitions, one minibatch after another.
          weights: `[steps, members or 1, size]`, by which squared errors are summed.
        """

        def refresh() -> None:
            for target, source in zip(self._target, self._parameters, strict=True):
                target.assign(source)
            self._target_age.assign(0)

        when(self._target_age >= self._target_period, refresh)
        self._target_age.assign_add(weights.shape[0])
        self._compiled(batch, weights)

    def _complete(self, trained: list[tf.Variable]) -> Any:
        return (trained, self._fixed) if self._fixed else trained

    def _steps(self, batch: tr.Transition, weights: tf.Tensor) -> None:
        steps, size = weights.shape[0], tf.shape(weights)[2]
        targets = self._q.targets(self._complete(self._target), batch, self._gamma)
        targets = tf.transpose(tf.reshape(targets, [-1, steps, size]), [1, 0, 2])
        batches = tf.nest.map_structure(lambda x: tf.reshape(x, [steps, size, *x.shape[1:]]), batch)

        def descend(i: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                values = self._q.taken(self._complete(self._parameters), tr.take(batches, i))
                loss = tf.reduce_sum(weights[i] * (values - targets[i]) ** 2)
            gradients = tape.gradient(
                loss, list(self._parameters), unconnected_gradients=tf.UnconnectedGradients.ZERO
            )
            dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
            self._optimizer.apply_gradients(list(zip(dense, self._parameters, strict=True)))

        if steps == 1:
            descend(0)
        else:
            repeat(steps, descend)
