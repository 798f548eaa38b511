"""Draws of the action values as one mean and many deviations.

Random weights on the data change a least-squares fit by, to first order, the inverse Gram matrix
times the sum of (weight - 1) x residual x features. So one network serves every draw.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.intervals.model import balanced
from tfp_dprl.learning.counts import PseudoCounts, project
from tfp_dprl.values.draws import ValueDraws
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import Encoded, Encoder, QNetwork


class MeanAndDeviations(Members):
    """Adds a deviation for each member to a network of one member.

    Args:
      count: Of the members, which explore.
      num_draws: In `q_values`.

    Attributes:
      shifts: `[features, actions, members]`, the deviations as weights on the counts' features.
      gain: Multiplies them in exploring; see `damping`.
    """

    def __init__(
        self,
        encoder: Encoder,
        count: int,
        num_draws: int,
        network: QNetwork,
        greedy: QNetwork,
        counts: PseudoCounts,
    ) -> None:
        super().__init__(encoder, count, network, greedy)
        self.counts, self._num_draws = counts, num_draws
        self.calibrated = ValueDraws(encoder, num_draws)
        self.shifts = tf.Variable(tf.zeros([*counts.probes.shape[:2], count]), trainable=False)
        self.gain = tf.Variable(1.0, trainable=False)

    def mean(self, batch: Encoded) -> tf.Tensor:
        return tf.squeeze(self.greedy(batch), 0)

    def draws(self, batch: Encoded) -> tf.Tensor:
        """Centred, so that their mean is what the greedy policy follows."""
        deviations = self._deviations(batch) * (self.count / max(self.count - 1, 1)) ** 0.5
        return self.greedy(batch) + (deviations - self.average(deviations))

    def q_values(self, batch: Encoded) -> tf.Tensor:
        """Without the data, as in an agent with `replay_size`, they are mixtures of the members."""
        assert self.calibrated is not None
        mean, mixing = (
            self.mean(batch),
            balanced(np.random.default_rng(0), self.count, self._num_draws),
        )
        rough = tf.tensordot(
            np.asarray(mixing.T / self.count**0.5, np.float32), self._deviations(batch), 1
        )
        is_current = self.calibrated.made_at[0] == self.updates
        return tf.where(is_current, self.calibrated(batch, mean), mean + rough)

    def q_weights(self) -> tf.Tensor:
        return tf.fill([self._num_draws], 1 / self._num_draws)

    def exploring(self, batch: Encoded) -> tf.Tensor:
        return self.network(batch) + self.gain * self._deviations(batch)

    def _deviations(self, batch: Encoded) -> tf.Tensor:
        return tf.transpose(project(self.counts.features(batch.vectors), self.shifts), [2, 0, 1])


class DirichletDeviations(MeanAndDeviations):
    """The data's weights give the `shifts`, and the prior lends a spread where counts are low.

    Attributes:
      spreads: The pooled TD error, and for where counts are 0, the spread of the values.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.spreads = tf.Variable([0.0, 0.0], trainable=False)

    def _deviations(self, batch: Encoded) -> tf.Tensor:
        features, errors, leverage = self.counts(batch.vectors)
        pooled, unseen = tf.unstack(self.spreads)
        lent = pooled * tf.sqrt(tf.minimum(leverage, 1.0))
        lent += unseen * constants.RIDGE * tf.sqrt(leverage)
        deviations = project(features, self.shifts) + lent[..., None] * errors[..., : self.count]
        return tf.transpose(deviations, [2, 0, 1])


def damping(typical: tf.Tensor) -> tf.Tensor:
    """A gain on deviations, from the leverage of recent steps.

    While most are unlike any before, the network generalises better than the counts' linear model.
    """
    return 1 - constants.DAMPING * typical


def pulls(features: tf.Tensor, choices: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """`[actions, features, members]`: the sum over rows of each action's features x `noise`.

    Args:
      features: `[rows, features]`.
      choices: `[rows, actions]`, 1 for those taken.
      noise: `[rows, members]`.
    """
    by_action = tf.reshape(choices[:, :, None] * noise[:, None], [tf.shape(noise)[0], -1])
    sums = tf.matmul(features, by_action, transpose_a=True)
    shape = [features.shape[1], choices.shape[1], noise.shape[1]]
    return tf.transpose(tf.reshape(sums, shape), [1, 0, 2])


def solved(root: tf.Tensor, pulls: tf.Tensor) -> tf.Tensor:
    """The `shifts` that these pulls give, from the Gram matrices' roots."""
    shifts = tf.linalg.cholesky_solve(root, tf.cast(pulls, tf.float64))
    return tf.transpose(tf.cast(shifts, tf.float32), [1, 0, 2])
