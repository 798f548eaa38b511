"""The scales of an agent's inputs and returns, and when they change."""

import math

import tensorflow as tf

from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.returns import ReturnScale

# A reward that nothing has confirmed counts for at most this many return scales. That is more
# than the default prior's value, so a real one draws the agent back until it is believed.
_REWARD_LIMIT = 3.0


class Scales(tf.Module):
    """What the data say about the size of rewards and values, and when to rescale the inputs.

    Args:
      gamma: The discount factor.
      given: The user's return scale, if any.
      normalize: Whether to estimate the return scale, and limit unconfirmed rewards.
      steps: The most rewards in a transition.

    Attributes:
      returns: To be shown every reward.
    """

    def __init__(self, gamma: float, given: float | None, *, normalize: bool, steps: int) -> None:
        super().__init__()
        self._horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
        self._given, self._normalize, self._steps = given, normalize, steps
        self.returns = ReturnScale(gamma)
        self.rescale_at = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def gamma(self) -> float:
        return self.returns.gamma

    def return_scale(self) -> tf.Tensor:
        """The size of a good return: the unit in which priors are stated."""
        if self._given is None and self._normalize:
            return self.returns.value()
        return tf.constant(self._given or 1.0, tf.float32)

    def limited(self, batch: tr.Transition) -> tr.Transition:
        """The transitions, with rewards far beyond all that are believed cut down."""
        if not self._normalize:
            return batch
        believed = tf.maximum(
            self.returns.costs.value(), self._steps * self.returns.largest_reward()
        )
        limit = tf.maximum(_REWARD_LIMIT * self.return_scale(), believed)
        return batch._replace(reward=tf.clip_by_value(batch.reward, -limit, limit))

    def value_range(self) -> tf.Tensor:
        """The least and the most that a state can be worth."""
        returns = self.returns
        penalty, lasting, reward = (
            extreme.value() if self._normalize else extreme.values[0]
            for extreme in (returns.penalties, returns.lasting, returns.rewards)
        )
        repeated = tf.stack([-penalty, lasting])
        signs = tf.sign([-returns.penalties.values[0], returns.rewards.values[0]])
        once = _REWARD_LIMIT * self.return_scale() * signs + [0.0, reward - lasting]
        return tf.where(repeated == 0, once, repeated * self._horizon + once)

    def has_doubled(self, seen: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
        """True once as much data has come as there was when this was last true.

        So the cost of rescaling all the data comes to a constant for each step.

        Args:
          seen: All transitions so far, as int64.
          held: Those that have not been forgotten.
        """
        is_due = seen >= self.rescale_at
        self.rescale_at.assign(tf.where(is_due, seen + held, self.rescale_at))
        return is_due
