"""Keeps the counts behind DP-DQN's local prior, and sets how much that prior weighs."""

import tensorflow as tf

from tfp_dprl.rl import inputs
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior

_MEMORY = 1000.0  # Steps over which recent experience is averaged: the length of a long episode.

# The concentration is divided by 1 + this times the share of recent steps that were new. In a
# wide space everything stays a little new, and only the newest is worth a detour.
_PER_NOVELTY = 100.0

# And it gives way to a signal, since the prior is there to find one: to the share of steps that
# were rewarded, and to the square of the share that cost something, which is small unless a cost
# cannot be avoided.
_PER_REWARD = 800.0
_PER_COST = 30.0
# A reward that is too rare to be recent sets a least divisor, or the agent would search on past it.
# But no further factor, and not for ever: a few early, small rewards must not end the search.
_PER_FIND, _MOST_FINDS, _FIND_MEMORY = 4.0, 5.0, 10_000.0
_BOREDOM = 0.9  # Taken off the divisor: with no signal and nothing new, the prior grows tenfold.

_STEPS_PER_REWARD = 200.0  # At this rate, the search for reward counts as half over.
_PLENTY = 0.6  # Of steps. With fewer rewarded, a far better way may yet be discovered.

_ATOM_COUNT = 10.0  # So that one atom brings its leverage clearly below 1.


class PriorShare(tf.Module):
    """Feeds `ValuesWithLocalPrior`.

    Attributes:
      recent: Faded sums over recent steps: of their novelty, of those rewarded, of those that
        cost something, and of all.
      finds: How many steps were rewarded, faded more slowly.
    """

    def __init__(self, model: ValuesWithLocalPrior, concentration: float) -> None:
        super().__init__()
        self.model, self._concentration = model, float(concentration)
        self.recent = tf.Variable(tf.zeros([4]), trainable=False)
        self.finds = tf.Variable(0.0, trainable=False)

    def meet(self, batch: tr.Transition, counts: tf.Tensor, directions: tf.Tensor) -> None:
        """Notes how new some transitions are under a member's `directions`, and counts them."""
        novelty = self.novelty(batch, counts, directions)
        signed = [tf.where(sign * batch.reward > 0, counts, 0.0) for sign in (1, -1)]
        sums = tf.reduce_sum([novelty, *signed, counts], 1)
        recent = self.recent.assign(tf.exp(-sums[-1] / _MEMORY) * self.recent + sums)
        new, rewarded, costly = tf.unstack(recent[:-1] / recent[-1])
        finds = tf.minimum(tf.exp(-sums[-1] / _FIND_MEMORY) * self.finds + sums[1], _MOST_FINDS)
        finds = self.finds.assign(finds)
        damping = (1 + _PER_NOVELTY * new) * (1 + _PER_REWARD * rewarded + _PER_COST * costly**2)
        damping = tf.maximum(damping, 1 + _PER_FIND * finds)
        self.model.concentration.assign(self._concentration / (damping - _BOREDOM))
        self.count(batch, counts)

    def searching(self) -> tf.Tensor:
        """1 while no recent step was rewarded, and near 0 once many are."""
        return 1 / (1 + _STEPS_PER_REWARD * tf.math.divide_no_nan(self.recent[1], self.recent[-1]))

    def plenty(self) -> tf.Tensor:
        """Near 0 until a good part of the recent steps were rewarded, and then 1."""
        return tf.minimum(tf.math.divide_no_nan(self.recent[1], _PLENTY * self.recent[-1]), 1) ** 3

    def rarity(self, batch: tr.Transition, counts: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
        """Weights on rows: by their leverage while searching, and after that by their counts."""
        novelty, searching = self.novelty(batch, counts, directions), self.searching()
        by_leverage = tf.math.divide_no_nan(novelty, tf.reduce_sum(novelty))
        return searching * by_leverage + (1 - searching) * counts / tf.reduce_sum(counts)

    def novelty(self, batch: tr.Transition, counts: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
        """Each row's share of all that is known about its state and action."""
        leverages = self.model.leverages(directions, self.model.vectors(batch.observation))
        taken = tf.gather(leverages[0], self.model.actions.places(batch.action), batch_dims=1)
        return tf.minimum(counts * tf.reduce_mean(taken, 1), 1.0)

    def count(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        places = self.model.actions.places(batch.action)
        self.model.leverage.add(self.model.vectors(batch.observation), places, counts)

    def restart(self, sample: inputs.Vectors) -> None:
        """Forgets all counts, since the inputs have been rescaled."""
        for leverage in (self.model.leverage, self.model.support):
            if leverage is not None:
                leverage.restart(sample, self.model.input_scale.radius)

    def extend_support(self, atoms: tr.Transition, usable: tf.Tensor, seed: tf.Tensor) -> None:
        """Lets the prior have a share wherever these atoms are."""
        support = self.model.support
        assert support is not None
        vectors = self.model.vectors(atoms.observation)
        places = self.model.actions.places(atoms.action)
        support.add(vectors, places, _ATOM_COUNT * tf.cast(usable, tf.float32))
        self.model.support_directions.assign(support.directions(seed))
