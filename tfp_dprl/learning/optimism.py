"""The prior's optimism: how much of its mass lies ahead of each action, and what that is worth.

Each state and action has a Dirichlet process whose prior atom ends the episode, and is worth the
pair's own estimate plus a *price*. So a draw's value is the data's, plus the price times the
prior's mass ahead. That mass lies between 0 and 1 whatever the rewards are, and is learnt apart.
"""

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl._graph import when
from tfp_dprl.learning.counts import PseudoCounts
from tfp_dprl.learning.fitted_values import FittedValues, by_time
from tfp_dprl.replay.sequences import Sequences
from tfp_dprl.values.q_functions import Encoded, QNetwork

_MOST_RATIO = 100.0  # Keeps the odds finite.


class Optimism(tf.Module):
    """What a policy needs to act on the prior.

    Args:
      ahead: Gives the prior's mass beyond each pair.
      support: If given, the prior has a share only where this has counted the base measure's atoms.

    Attributes:
      price: In the rewards' units.
      prior_count: How many transitions the prior is worth at each pair.
      frontier: The prior's share at the least known pair of the states seen.
      yields: The running shares of plain and of optimistic episodes that found something new.
      finished: How many episodes there have been.
      action_noise: The deviation of the noise on a continuous action, as a share of its range.
      depth: See `ReturnScale`.
    """

    def __init__(
        self,
        counts: PseudoCounts,
        ahead: QNetwork,
        concentration: float,
        support: PseudoCounts | None = None,
    ) -> None:
        super().__init__()
        self.counts, self.ahead, self.support = counts, ahead, support
        self.concentration = concentration
        self.price, self.prior_count, self.depth, self.frontier = (
            tf.Variable(float(x), trainable=False) for x in (0, concentration, 1, 1)
        )
        self.yields = tf.Variable([0.0, 1.0], trainable=False)
        self.finished, self.owed, self.action_noise = (
            tf.Variable(0.0, trainable=False) for _ in range(3)
        )

    def is_due(self) -> tf.Tensor:
        """Whether to fit the mass ahead on this batch: less often, the less it is acted on."""
        most = constants.MASS_FITS
        owed = self.owed + tf.clip_by_value(most * self.chance(), 1 / most, 1.0)
        self.owed.assign(owed % 1)
        return owed >= 1

    def chance(self) -> tf.Tensor:
        """That the next episode is optimistic.

        It follows the prior's share at the least known pair, and how much more optimistic episodes
        find than plain ones. No agent can tell a task whose reward is still to be found from a
        solved one with a costly corner, so it falls only slowly when they find nothing.
        """
        plain, optimistic = tf.unstack(self.yields)
        regardless = 1 / (1 + self.finished / (constants.PATIENCE * self.concentration))
        wanted = tf.maximum(optimistic - constants.PLAIN_YIELD * plain, regardless)
        # A bandit's deviations explore by themselves, but know nothing of a base measure.
        return (self.depth if self.support is None else 1.0) * self.frontier * wanted

    def follow_rarest(self, leverage: tf.Tensor) -> None:
        """Sets `prior_count`, so that the rarest rows, of this leverage, always have a share.

        While optimistic episodes still find untried pairs, one try is enough for the others.
        """
        count = tf.math.reciprocal_no_nan(leverage) - self.yields[1]
        wanted = self.depth * constants.RARE_COUNT * count
        self.prior_count.assign(tf.maximum(self.concentration, wanted))

    def advantages(self, values: tf.Tensor, batch: Encoded) -> tf.Tensor:
        """Of `[members, batch, actions]` values, in prices."""
        shortfalls = self.ahead.function.actions.shortfalls(values, batch.allowed)
        return -tf.math.divide_no_nan(shortfalls, self.price)

    def follow_frontier(self, batch: Encoded, leverage: tf.Tensor) -> None:
        """Takes note of the least known pair of a batch in which rare states are favoured."""
        # A wild observation would stay unknown for ever, since nothing leads back to it.
        counts = self._is_open(batch) & ~self.counts.input_scale.is_wild(batch.vectors)[:, None]
        rarest = tf.reduce_max(tf.where(counts, leverage, 0.0))
        odds = constants.FRONTIER_GAIN * self.concentration * rarest
        odds = tf.minimum(odds, _MOST_RATIO) ** constants.FRONTIER_POWER
        self.frontier.assign_add(constants.FRONTIER_RATE * (odds / (1 + odds) - self.frontier))

    def mass(self, batch: Encoded, leverage: tf.Tensor) -> tf.Tensor:
        """The prior's mass at each pair and beyond, `[1, batch, actions]`.

        With odds that rose only as 1 / count, a small share at each of many well-known steps would
        add up to a reason never to end an episode.
        """
        odds = tf.minimum(self.prior_count * leverage, _MOST_RATIO) ** constants.SHARE_POWER
        odds = tf.where(self._is_open(batch), odds, 0.0)
        return (odds + self.ahead.widened(batch)) / (1 + odds)

    def _is_open(self, batch: Encoded) -> tf.Tensor:
        """Where the prior has mass."""
        if self.support is None:
            return batch.allowed
        return batch.allowed & (self.support(batch.vectors).leverage < 1)


def fit_mass_ahead(
    fitted: FittedValues,
    optimism: Optimism,
    batch: Sequences,
    encoded: Encoded,
    values: tf.Tensor,
    leverage: tf.Tensor,
    gamma: float,
    steps: int,
) -> None:
    """Fits the mass ahead of the policy that weighs that mass against its loss of `values`."""
    # No action is ever tried in a terminal state.
    leads_on = tf.pad(batch.weight * batch.discount, [[1, 0], [0, 0]])
    is_live = tf.pad(batch.weight, [[0, 1], [0, 0]]) + leads_on > 0
    optimism.follow_frontier(encoded, tf.where(tf.reshape(is_live, [-1, 1]), leverage, 0.0))

    def fit() -> None:
        advantages = optimism.advantages(values, encoded)
        handicap = fitted.function.actions.at(by_time(advantages, batch)[:, :-1], batch.action)
        scores = optimism.mass(encoded, leverage) + advantages
        unpaid = batch._replace(reward=0 * batch.reward)
        target = fitted.targets(scores, encoded.allowed, unpaid, gamma, handicap)
        # Beside an untried action the gap is several prices wide, which would swamp faint masses.
        target = tf.maximum(target, -constants.WIDEST_MASS_GAP)
        # Rows are sampled for being rare, and here those are the ones that matter.
        fitted.fit(encoded, batch.action, target, tf.sign(batch.weight), steps)

    when(optimism.is_due(), fit)
