"""The search for what has not been seen: counts, priorities and the prior's mass ahead."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._graph import repeat, when
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.counts import PseudoCounts, Tally
from tfp_dprl.learning.fitted_values import Descent, FittedValues
from tfp_dprl.learning.optimism import Optimism
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View
from tfp_dprl.values.q_functions import Encoder, QFunction

_SUPPORT_BLOCKS = 8  # Of atoms, to map a base measure afresh: enough for thousands of states.


class Exploration(tf.Module):
    """Keeps the counts, and with a `concentration` above 0, the prior's optimism.

    Args:
      hidden_sizes: Of the network for the mass ahead. It sees what the counts see.
      prior_reward: The price, in return scales.
      base: Where the prior has mass; None is everywhere.

    Attributes:
      draw: The seed of the probes. It changes between episodes.
      rarest: The leverage of the rarest rows.
      typical: That of recent steps, once they were counted.
    """

    def __init__(
        self,
        encoder: Encoder,
        hidden_sizes: Any,
        descent: Descent,
        *,
        concentration: float,
        prior_reward: float,
        base: BaseMeasure | None = None,
        seed: tf.Tensor,
    ) -> None:
        super().__init__()
        own_seed, counts_seed, support_seed, network_seed, draw_seed = _seeds.split(seed, 5)
        self.encoder, self.seeds = encoder, _seeds.Stream(own_seed)
        self._prior_reward, self._base = prior_reward, lambda: base
        sizes = encoder.input_scale, encoder.actions.count, constants.PROBES
        self.counts = PseudoCounts(*sizes, counts_seed)
        self.tally, self.draw = Tally(self.counts), _seeds.variable(draw_seed)
        self.rarest, self.typical = (tf.Variable(x, trainable=False) for x in (1.0, 0.0))
        self.optimism: Optimism | None = None
        self.support: Tally | None = None
        if concentration:
            function = QFunction(encoder, hidden_sizes)
            initial = function.network.initial_parameters(1, seed=network_seed)
            self.ahead = FittedValues(function, initial, descent._replace(normalize=True))
            support = None if base is None else PseudoCounts(*sizes, support_seed)
            self.support = None if support is None else Tally(support)
            self.optimism = Optimism(self.counts, self.ahead.target, concentration, support)

    def count(self, data: View, is_rescaled: tf.Tensor) -> tf.Tensor:
        """Counts the new rows, or after a rescaling all, and sets their priorities.

        Returns the roots of the Gram matrices.
        """
        store, block = data.store, self.encoder.block_rows
        rows = tf.where(is_rescaled, store.size, data.new)

        def add(ids: tf.Tensor) -> None:
            self._add(self.tally, data.read(ids), data.worth(ids))

        when(is_rescaled, lambda: self.tally.fade(0.0))
        data.newest(rows, block, add)
        root = self._publish(data.ended, 1.0)
        data.newest(rows, block, lambda i: store.priority.scatter(i, self._own(data.read(i))))
        recent = store.by_age(tf.range(tf.minimum(store.size, constants.RECENT_ROWS)))
        self.typical.assign(tf.reduce_mean(store.priority.gather(recent)))
        self._map_support(lambda: data.sample(block, self.seeds()).observation, is_rescaled)
        return root

    def note_rarest(self, priorities: tf.Tensor) -> None:
        rank = tf.minimum(constants.RAREST_ROWS, tf.size(priorities)) - 1
        self.rarest.assign(tf.raw_ops.NthElement(input=priorities, n=rank, reverse=True))

    def count_sample(self, batch: tr.Transition, weights: tf.Tensor, keep: tf.Tensor) -> None:
        """Counts a replay sample, after multiplying earlier counts by `keep`."""
        self.tally.fade(keep)
        self._add(self.tally, batch, weights)

    def publish_samples(
        self, batch: tr.Transition, factor: tf.Tensor, is_rescaled: tf.Tensor
    ) -> tf.Tensor:
        """As `count` ends, for samples that stand for `factor` times their weight."""
        root = self._publish(tf.constant(True), factor)
        leverage = self._own(batch)
        self.typical.assign(tf.reduce_mean(leverage))
        self.rarest.assign_add(constants.FRONTIER_RATE * (tf.reduce_max(leverage) - self.rarest))
        self._map_support(lambda: batch.observation, is_rescaled)
        return root

    def set_prior(self, return_scale: tf.Tensor, depth: tf.Tensor, gap: tf.Tensor) -> None:
        """Follows the scale of the returns, and the counts of the rarest rows."""
        if (optimism := self.optimism) is None:
            return
        optimism.price.assign(self._prior_reward * return_scale)
        optimism.depth.assign(depth)
        noise = constants.ACTION_NOISE + constants.EARLY_NOISE * self.typical
        optimism.action_noise.assign(depth * noise)  # It is backups that need it.
        optimism.follow_rarest(self.rarest)
        self.ahead.set_gap(gap)

    def _own(self, batch: tr.Transition) -> tf.Tensor:
        """Each transition's leverage, which for one that has been counted is at most 1."""
        leverage = self.counts(self.encoder(batch.observation).vectors).leverage
        return own_leverage(leverage, self.encoder.actions.places(batch.action))

    def _add(self, tally: Tally, batch: tr.Transition, weights: tf.Tensor) -> None:
        vectors = self.encoder(batch.observation).vectors
        tally.add(vectors, self.encoder.actions.places(batch.action), weights)

    def _publish(self, redraws: tf.Tensor, factor: tf.Tensor | float) -> tf.Tensor:
        draw = self.draw.assign(tf.where(redraws, tf.cast(self.seeds(), tf.int64), self.draw))
        return self.tally.publish(_seeds.as_pair(draw), factor)

    def _map_support(self, seen: Callable[[], Any], is_rescaled: tf.Tensor) -> None:
        """Counts more atoms of the base measure: many more when the counts start again."""
        support, base = self.support, self._base()
        if support is None or base is None:
            return
        states, block = seen(), self.encoder.block_rows

        def extend(_: tf.Tensor) -> None:
            atoms, usable = base.sample(block, states, 1.0, self.seeds())
            self._add(support, atoms, tf.cast(usable, tf.float32))

        when(is_rescaled, lambda: support.fade(0.0))
        repeat(tf.where(is_rescaled, _SUPPORT_BLOCKS, 1), extend)
        support.publish(self.seeds())


def own_leverage(leverage: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Of the `[batch, parts]` choices taken, from that of every choice."""
    return tf.minimum(tf.reduce_mean(tf.gather(leverage, places, batch_dims=1), 1), 1.0)
