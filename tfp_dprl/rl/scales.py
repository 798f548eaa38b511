"""The scales of an agent's inputs and returns, and when they change."""

import math

import tensorflow as tf

from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.returns import ReturnScale

# A reward that nothing has confirmed counts for at most this many return scales. That is more
# than the default prior's value, so a real one draws the agent back until it is believed.
_REWARD_LIMIT = 3.0
# Divided by 1 + this times the share of steps that were rewarded: a return is then many rewards.
_PER_REWARD = 20.0

_GRADED = 0.25  # Costs that never repeat pass this within a hundred steps.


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
        limit = _REWARD_LIMIT * self.return_scale() / (1 + _PER_REWARD * self.returns.paid_share())
        limit = tf.maximum(limit, believed)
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
        possible = tf.where(repeated == 0, once, repeated * self._horizon + once)
        seen = once - [_REWARD_LIMIT * tf.maximum(returns.costs.value(), penalty), 0.0]
        return tf.where(self._follows_returns(), seen, possible)

    def _follows_returns(self) -> tf.Tensor | bool:
        """Whether values are held near the episodes' returns, which rise as the agent learns.

        Where rewards vary at every step, the largest says little of what can be kept up.
        """
        if self._given is not None or not self._normalize:
            return False
        return (self.returns.running.length > 0) & (self.returns.graded() > _GRADED)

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
