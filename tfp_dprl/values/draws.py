"""Draws from the posterior over the greedy policy's values, as a graph can compute them."""

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.intervals import basis, rows
from tfp_dprl.intervals.model import Model
from tfp_dprl.networks.mlp import linear
from tfp_dprl.values.inputs import InputScale, Vectors
from tfp_dprl.values.q_functions import Encoded, Encoder

_MOST_CHOICES_AT_ONCE = 256  # With more, gated weights would take more memory than a batch does.


def embedded(scale: InputScale, vectors: Vectors) -> tf.Tensor:
    """The states between which the kernel measures distances."""
    slopes = tf.constant(rows.projection(scale.size)[None])
    return tf.squeeze(linear(scale.in_ranges(vectors), slopes), 0)


class ValueDraws(tf.Module):
    """Holds a `Model`'s basis and weights on it, in variables of a fixed size.

    Attributes:
      weights: `[functions, 1 + draws]`: the mean, and then the errors.
      made_at: The number of updates, and of transitions, from which they were worked out.
    """

    def __init__(self, encoder: Encoder, count: int) -> None:
        super().__init__()
        self.encoder, choices = encoder, encoder.actions.count
        entries = min(encoder.input_scale.size, rows.MOST_ENTRIES)
        kernels, waves = basis.sizes(choices)
        functions = kernels + 1 + waves
        shapes = [kernels, entries], [entries, waves], [waves], [functions, choices]
        self.centres, self.frequencies, self.phases, self.gates, self.weights = (
            tf.Variable(tf.zeros(shape), trainable=False)
            for shape in (*shapes, [functions, 1 + count])
        )
        self.length, self.trust = (tf.Variable(1.0, trainable=False) for _ in range(2))
        self.made_at = tf.Variable([-1, -1], dtype=tf.int64, trainable=False)

    def assign(self, model: Model, weights: np.ndarray, made_at: list[int]) -> None:
        functions = model.basis
        spare = [(self.centres.shape[0] - len(functions.centres), 0), (0, 0)]
        for variable, value in [
            (self.centres, np.pad(functions.centres, spare)),
            (self.gates, np.pad(functions.gates, spare)),
            (self.weights, np.pad(weights, spare)),
            (self.frequencies, functions.frequencies),
            (self.phases, functions.phases),
            (self.length, functions.length),
            (self.trust, model.trust),
        ]:
            variable.assign(np.asarray(value, np.float32))
        self.made_at.assign(made_at)

    def centre_on_guess(self) -> None:
        self.trust.assign(1.0)
        self.weights[:, 0].assign(tf.zeros(self.weights.shape[0]))

    def __call__(self, batch: Encoded, guess: tf.Tensor) -> tf.Tensor:
        """`[draws, batch, actions]`, given the greedy network's `[batch, actions]` values."""
        points = embedded(self.encoder.input_scale, batch.vectors) / self.length
        squares = tf.reduce_sum(points**2, 1, keepdims=True) + tf.reduce_sum(self.centres**2, 1)
        kernels = basis.kernel(squares - 2 * tf.matmul(points, self.centres, transpose_b=True), tf)
        waves = tf.cos(points @ self.frequencies + self.phases)
        functions = tf.concat([kernels, tf.ones_like(kernels[:, :1]), waves], 1)
        (size, choices), columns = self.gates.shape, self.weights.shape[1]
        if choices <= _MOST_CHOICES_AT_ONCE:
            sums = functions @ tf.reshape(self.gates[..., None] * self.weights[:, None], [size, -1])
        else:
            sums = tf.reshape(functions[:, None] * tf.transpose(self.gates), [-1, size])
            sums @= self.weights
        sums = tf.transpose(tf.reshape(sums, [-1, choices, columns]), [2, 0, 1])
        mean = self.encoder.actions.ranked_first(
            self.trust * guess + sums[0], guess, batch.allowed, constants.KEPT_LEAD
        )
        return mean + sums[1:]
