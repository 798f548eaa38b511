"""Keeps the counts behind DP-DQN's local prior, and sets how much that prior weighs."""

import tensorflow as tf

from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior

_MEMORY = 1000.0  # Steps over which recent experience is averaged: the length of a long episode.

# The concentration is divided by 1 + this times the share of recent steps that were new. In a
# wide space everything stays a little new, and only the newest is worth a detour.
_PER_NOVELTY = 100.0

# And by 1 + this times the share that were rewarded: the prior is there to find reward.
_PER_REWARD = 25.0

_ATOM_COUNT = 10.0  # So that one atom brings its leverage clearly below 1.


class PriorShare(tf.Module):
    """Feeds `ValuesWithLocalPrior`.

    Attributes:
      recent: Faded sums over recent steps: of their novelty, of those rewarded, and of all.
    """

    def __init__(self, model: ValuesWithLocalPrior, concentration: float) -> None:
        super().__init__()
        self.model, self._concentration = model, float(concentration)
        self.recent = tf.Variable([0.0, 0.0, 0.0], trainable=False)

    def meet(self, batch: tr.Transition, counts: tf.Tensor, directions: tf.Tensor) -> None:
        """Notes how new some transitions are under a member's `directions`, and counts them."""
        vectors = self.model.vectors(batch.observation)
        leverage = targets.at(self.model.leverages(directions, vectors)[0], batch.action)
        novelty = tf.minimum(counts * leverage, 1.0)  # What repeats is new only once.
        sums = tf.reduce_sum([novelty, tf.where(batch.reward > 0, counts, 0.0), counts], 1)
        recent = self.recent.assign(tf.exp(-sums[2] / _MEMORY) * self.recent + sums)
        new, rewarded = tf.unstack(recent[:2] / recent[2])
        damping = (1 + _PER_NOVELTY * new) * (1 + _PER_REWARD * rewarded)
        self.model.concentration.assign(self._concentration / damping)
        self.model.leverage.add(vectors, batch.action, counts)

    def count(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        self.model.leverage.add(self.model.vectors(batch.observation), batch.action, counts)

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
        support.add(vectors, atoms.action, _ATOM_COUNT * tf.cast(usable, tf.float32))
        self.model.support_directions.assign(support.directions(seed))
