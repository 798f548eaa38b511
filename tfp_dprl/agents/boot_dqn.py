"""Bootstrapped DQN, with or without randomized prior functions: both papers' baseline."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl._graph import when
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents._settings import PLAIN_LEARNER, Settings
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.learning.learner import Sample
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import Encoded, Encoder, QFunction, QNetwork

_WIDTH = 50  # As in bsuite.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootDqnSettings(Settings):
    """The settings of `BootDqnAgent`. It has the scales and targets of the other agents.

    Attributes:
      action_gap: 0 here. With a gap, what was never tried looks worse than the priors make up for.
      lookahead: 1 here, and `weight_decay` 0, as in bsuite. With the other agents' values the
        priors seldom lead to Deep Sea's reward.
      prior_scale: Multiplies each member's fixed random network; 0 leaves it out. With
        `normalize`, that network's outputs are first scaled to one return scale.
      mask_probability: The chance that a member trains on a given transition.
    """

    action_gap: float | None = 0.0
    lookahead: int = 1
    weight_decay: float = 0.0
    prior_scale: float = 5.0
    mask_probability: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("prior_scale", self.prior_scale, low=0)
        check_number("mask_probability", self.mask_probability, positive=True, high=1)

    @classmethod
    def paper(cls) -> "BootDqnSettings":
        """bsuite's, with 10 members: both papers take this baseline from there."""
        return cls(**PLAIN_LEARNER, target_rate=1.0, refit_period=2**31 - 1)


class BootDqnAgent(EnsembleAgent):
    """An ensemble of DQNs, each with its own target and its own fixed random prior function.

    After Osband et al. (2016) and Osband, Aslanides and Cassirer (2018). For the arguments, see
    `EnsembleAgent`.
    """

    _settings_type = BootDqnSettings

    def _default_width(self, num_inputs: int) -> int:
        return _WIDTH

    def _make_posterior(self, parts: Parts, seed: tf.Tensor) -> Posterior:
        return Bootstrap(parts, seed)


class Bootstrap(Posterior):
    """Members that each descend on their own targets, over their own share of the data."""

    def __init__(self, parts: Parts, seed: tf.Tensor) -> None:
        settings, (learner_seed, prior_seed, mask_seed) = parts.settings, _seeds.split(seed, 3)
        count = settings.num_members
        self.prior = _random_networks(parts.encoder, settings, prior_seed)
        prior = self.prior.widened if settings.prior_scale else None
        super().__init__(parts.learner(learner_seed, members=count, prior=prior), settings)
        values = self.learner.values
        self.members = _WithPriors(parts.encoder, count, values.target, values.average, self.prior)
        self.mask_seed, self.prior_size = _seeds.variable(mask_seed), tf.Variable(0.0, False)

    def update(self, data: View) -> None:
        learner = self.learner
        is_rescaled = learner.rescale(data)
        block = learner.encoder.block_rows
        when(is_rescaled, lambda: self._measure_prior(data.sample(block, learner.seeds())))
        self._scale_prior()
        learner.fit(data, self._masks)

    def update_from_sample(self, sample: Sample) -> None:
        batch, _ = sample.first_steps()
        self._scale_prior()
        rescale_at = self.learner.rescale_at.read_value()
        self.learner.fit_sample(sample, masks=self._masks(tr.fingerprint(batch)[None]))
        when(self.learner.rescale_at != rescale_at, lambda: self._measure_prior(batch))

    def _measure_prior(self, sample: tr.Transition) -> None:
        outputs = self.prior.outputs(self.learner.encoder(sample.observation))
        self.prior_size.assign(tf.sqrt(tf.reduce_mean(tf.square(outputs))))

    def _scale_prior(self) -> None:
        """Gives the priors one size in return scales, whatever the inputs' number and units."""
        if self._settings.normalize:
            wanted = self._settings.prior_scale * self.learner.return_scale()
            self.prior.units.assign([0.0, tf.math.divide_no_nan(wanted, self.prior_size), 0.0])

    def _masks(self, keys: tf.Tensor) -> tf.Tensor | None:
        """`[members, ...]`. A hash of each transition's key decides, so no mask is stored."""
        count, chance = self._settings.num_members, self._settings.mask_probability
        if chance == 1:
            return None
        seed = _seeds.as_pair(self.mask_seed)
        salts = tf.random.stateless_uniform([count, 1, 1], seed, None, None, tf.int64)
        salted = tf.bitwise.bitwise_xor(tf.cast(keys, tf.int64), salts)
        lots = tf.reshape(tr.fingerprint(tf.reshape(salted, [-1, 1])) % 2**16, tf.shape(salted))
        return tf.cast(lots < round(chance * 2**16), tf.float32)


class _WithPriors(Members):
    """Adds to each member's network a second one, which keeps its random parameters."""

    def __init__(
        self, encoder: Encoder, count: int, network: QNetwork, greedy: QNetwork, prior: QNetwork
    ) -> None:
        super().__init__(encoder, count, network, greedy)
        self.prior = prior

    def draws(self, batch: Encoded) -> tf.Tensor:
        return self.greedy(batch, self.prior.widened(batch))

    def exploring(self, batch: Encoded) -> tf.Tensor:
        return self.network(batch, self.prior.widened(batch))


def _random_networks(encoder: Encoder, settings: Any, seed: tf.Tensor) -> QNetwork:
    """They see the scaled inputs and no torso, so training does not change them."""
    function = QFunction(encoder, [_WIDTH, _WIDTH], architecture="plain")
    head = function.network.initial_parameters(settings.num_members, seed=seed)
    if settings.normalize:  # A centred input may be 0, and no unit without a bias sees that.
        spreads = function.network.scales(weight=0, bias=0.3 / function.num_inputs**0.5)
        head += spreads * tf.random.stateless_normal(head.shape, _seeds.fold_in(seed, 1))
    units = tf.Variable([0.0, settings.prior_scale, 0.0], dtype=tf.float32, trainable=False)
    return QNetwork(function, tf.Variable(head, trainable=False), [], units)
