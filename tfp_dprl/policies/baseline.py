"""Keeps exploration within a stated loss of a policy that is trusted."""

from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.values.members import Members


class Baseline(tf.Module):
    """A copy of the greedy policy at one time. Until that is set, the greedy policy itself.

    Args:
      max_loss: In the units of the members' values.
    """

    def __init__(self, members: Members, max_loss: float) -> None:
        super().__init__()
        self.members, self.kept, self._max_loss = members, members.frozen(), abs(max_loss)
        self.is_set = tf.Variable(False, trainable=False)

    def set_to_greedy(self) -> None:
        for own, current in zip(self.kept.variables, self.members.variables, strict=True):
            if own is not current:
                own.assign(current)
        self.is_set.assign(True)

    def guarded(self, scores: tf.Tensor, observation: Any) -> tf.Tensor:
        """Replaces each row of `[draws, batch, actions]` whose best action might lose too much."""
        members, actions = self.members, self.members.encoder.actions
        batch = members.encoder(observation)
        kept = self.kept.mean(self.kept.encoder(observation))
        trusted, draws = tf.where(self.is_set, kept, members.mean(batch)), members.draws(batch)
        usual = actions.at(draws, actions.best(trusted, observation))

        def guard(own: tf.Tensor) -> tf.Tensor:
            gains = actions.at(draws, actions.best(own, observation)) - usual
            lower = members.average(gains) - constants.CAUTION * tf.math.reduce_std(gains, 0)
            return tf.where(lower[:, None] >= -self._max_loss, own, trusted)

        return tf.stack([guard(own) for own in tf.unstack(scores)])
