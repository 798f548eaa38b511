"""DP-DQN as its authors later revised it (TMLR, OpenReview VrWIwB8g3Z)."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl.agents._posterior import Parts
from tfp_dprl.agents.dp_literal import LiteralDraws
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.learner import Sample
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View


class RevisedDraws(LiteralDraws):
    """Only surprising data count against the prior, and its atoms do not end the episode.

    Attributes:
      evidence: The sum over transitions of min(1, |TD error| / `surprise_scale`), when each came.
    """

    def __init__(self, parts: Parts, base: BaseMeasure, seed: tf.Tensor) -> None:
        super().__init__(parts, base, seed)
        self.evidence = tf.Variable(0.0, trainable=False)

    def update(self, data: View) -> None:
        def count(ids: tf.Tensor) -> None:
            self.evidence.assign_add(tf.reduce_sum(self._surprise(data.read(ids))))

        data.newest(data.new, self.learner.encoder.block_rows, count)
        super().update(data)

    def update_from_sample(self, sample: Sample) -> None:
        """A sample does not show what is new, so it stands for the buffer as it is fitted now."""
        batch, weights = sample.first_steps()
        mean = tf.reduce_sum(weights * self._surprise(batch)) / tf.reduce_sum(weights)
        self.evidence.assign(mean * sample.size)
        super().update_from_sample(sample)

    def _surprise(self, batch: tr.Transition) -> tf.Tensor:
        errors = tf.abs(self.learner.errors(self.learner.values.online, batch)[0][0])
        scale = self._settings.surprise_scale * self.learner.return_scale()
        return tf.math.divide_no_nan(errors, tf.maximum(errors, scale))

    def _weights(self, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The prior's mass is Beta(concentration + 1, evidence)."""
        settings, (of_rows, of_atoms) = self._settings, super()._weights(counts)
        law = tfp.distributions.Beta(settings.concentration + 1.0, self.evidence + 1e-6)
        mass = law.sample(seed=self.learner.seeds()) if settings.random_weights else law.mean()
        return (
            (1 - mass) * tf.math.divide_no_nan(of_rows, tf.reduce_sum(of_rows)),
            mass * tf.math.divide_no_nan(of_atoms, tf.reduce_sum(of_atoms)),
        )

    def _atoms(self, seen: Any) -> tuple[tr.Transition, tf.Tensor]:
        """Each has a uniform reward, and leads to the state of another."""
        settings, (atoms, usable) = self._settings, super()._atoms(seen)
        if self._base().has_rewards:
            return atoms, usable
        spread = tf.random.stateless_uniform(tf.shape(usable), self.learner.seeds(), -1, 1)
        reward = settings.prior_reward + 3**0.5 * settings.prior_reward_std * spread
        return atoms._replace(
            reward=reward * self.learner.return_scale(),
            discount=tf.ones_like(reward),
            next_observation=tf.nest.map_structure(lambda x: tf.roll(x, 1, 0), atoms.observation),
        ), usable
