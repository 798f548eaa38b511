"""Bootstrapped DQN, with or without randomized prior functions: both papers' baseline."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl.agents._descent import draw_by_weight
from tfp_dprl.agents._posterior import STEPS_ON_A_LOG, FittedPosterior
from tfp_dprl.agents._settings import PLAIN_LEARNER, Settings
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat
from tfp_dprl.rl.data import View
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.values import ValueModel

_STEPS_PER_CALL = 4  # An update's steps are rounded up to a multiple of it.
_PRIOR_SIZE = 0.4  # So the default prior is 2 return scales wide, as high as the others'.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootDqnSettings(Settings):
    """The settings of `BootDqnAgent`. It has the scales and targets of the other agents.

    Attributes:
      prior_scale: Multiplies each member's fixed random network; 0 leaves it out. With
        `normalize`, that network's outputs are first scaled to 0.4 return scales.
      mask_probability: The chance that a member trains on a given distinct transition.
    """

    prior_scale: float = 5.0
    mask_probability: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("prior_scale", self.prior_scale, low=0)
        check_number("mask_probability", self.mask_probability, positive=True, high=1)
        check_number("steps_per_transition", self.steps_per_transition or 0, high=1000)

    @classmethod
    def paper(cls) -> "BootDqnSettings":
        """bsuite's, with 10 members: both papers take this baseline from there."""
        return cls(**PLAIN_LEARNER, target_rate=1.0)


class _WithPriorNetwork(ValueModel):
    """Adds to each member's network a second one, which keeps its random parameters."""

    def __init__(self, *args: Any, prior_scale: float) -> None:
        super().__init__(*args, plain=True)
        self._prior_scale = prior_scale
        self.is_affine &= not prior_scale  # The trained layer cannot make up for a scaled prior.
        self.prior_gain = tf.Variable(1.0, trainable=False)

    @property
    def num_drawn(self) -> int:
        return self.network.num_parameters if self._prior_scale else 0

    def outputs(self, trained: Any, drawn: Any, batch: Any, *, shared: bool = True) -> tf.Tensor:
        outputs = super().outputs(trained, None, batch, shared=shared)
        if not self._prior_scale:
            return outputs
        priors = super().outputs(drawn, None, batch, shared=shared)
        return outputs + self._prior_scale * self.prior_gain * priors

    def fit_prior_gain(self, members: tf.Tensor, observation: Any) -> None:
        """Gives the prior networks one size, whatever the number and the units of the inputs."""
        priors = self.network(self.parts(members).drawn, self.embed(observation).inputs)
        size = tf.sqrt(tf.reduce_mean(tf.square(priors)))
        self.prior_gain.assign(tf.where(size > 0, _PRIOR_SIZE / size, self.prior_gain))


class Bootstrap(FittedPosterior):
    """Members that each descend on their own targets, over their own share of the data."""

    def __init__(
        self,
        model: ValueModel,
        scales: Scales,
        spec: Any,
        settings: BootDqnSettings,
        optimizer: Any,
        seed: tf.Tensor,
    ) -> None:
        own_seed, trained_seed, prior_seed, mask_seed = _seeds.split(seed, 4)
        super().__init__(model, scales, spec, settings, own_seed)
        trained, priors = (
            model.network.initial_parameters(settings.num_members, seed=part)
            for part in (trained_seed, prior_seed)
        )
        if settings.normalize:  # A centred input may be 0, and no unit without a bias sees that.
            spreads = model.network.scales(weight=0, bias=0.3 / model.num_inputs**0.5)
            biases = spreads * tf.random.stateless_normal([2, *trained.shape], self.seeds())
            trained, priors = trained + biases[0], priors + biases[1]
        self.mask_seed = _seeds.variable(mask_seed)
        self.descent = self._make_descent(trained, optimizer)
        members = self.descent.members(priors[:, : model.num_drawn])
        self.members = tf.Variable(members, trainable=False)

    def update(self, data: View, episodes: tf.Tensor) -> None:
        size = self._settings.batch_size
        steps = self._settings.steps_per_transition * tf.cast(tf.size(data.pending), tf.float32)
        steps = STEPS_ON_A_LOG if data.is_log else steps
        self._rescale_on_doubling(data)
        rows, priors = data.rows(self.seeds()), self._begin()

        def call(_: tf.Tensor) -> None:
            chosen = draw_by_weight(rows.count, [_STEPS_PER_CALL, size], self.seeds())
            batch = data.read(tf.gather(rows.ids, tf.reshape(chosen, [-1])))
            masks = tf.reshape(self._masks(batch), [-1, _STEPS_PER_CALL, size])
            weights = tf.transpose(masks, [1, 0, 2]) / size
            self.descent.step(self.scales.limited(batch), weights, priors, data.is_log)

        repeat(tf.cast(tf.math.ceil(steps / _STEPS_PER_CALL), tf.int32), call)
        self._end(priors)

    def update_from_sample(self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor) -> None:
        self._observe_sample(batch, weights, size)
        priors, weights = self._begin(), self._masks(batch) * weights / tf.reduce_sum(weights)
        self.descent.step(self.scales.limited(batch), weights[None], priors)
        self._end(priors)

    def _rescale(self, sample: tr.Transition) -> None:
        super()._rescale(sample)
        if self._settings.normalize and self._settings.prior_scale:
            self.model.fit_prior_gain(self.members, sample.observation)

    def _begin(self) -> tf.Tensor:
        """Follows the scales, and returns the prior networks."""
        self._follow_scales([0.0, self.scales.return_scale()])
        return self.model.parts(self.members).drawn

    def _end(self, priors: tf.Tensor) -> None:
        self.members.assign(self.descent.members(priors))
        self.fits.assign_add(1)

    def _masks(self, batch: tr.Transition) -> tf.Tensor:
        """`[members, batch]`. A hash of the transition decides, so no mask has to be stored."""
        settings = self._settings
        if settings.mask_probability == 1:
            return tf.ones([1, tr.batch_size(batch)])
        salts = tf.random.stateless_uniform(
            [settings.num_members, 1], _seeds.as_pair(self.mask_seed), None, None, tf.int64
        )
        keys = tr.fingerprint(
            batch._replace(
                observation=tr.state_keys(batch.observation),
                next_observation=tr.state_keys(batch.next_observation),
            )
        )
        lots = tr.fingerprint(tf.reshape(tf.bitwise.bitwise_xor(keys, salts), [-1, 1])) % 2**16
        lots = tf.reshape(tf.cast(lots, tf.float32), [settings.num_members, -1])
        return tf.cast(lots < settings.mask_probability * 2**16, tf.float32)


class BootDqnAgent(EnsembleAgent):
    """An ensemble of DQNs, each with its own target and its own fixed random prior function.

    After Osband et al. (2016) and Osband, Aslanides and Cassirer (2018). The gradient steps
    for an episode are made when it ends. For the arguments, see `EnsembleAgent`.
    """

    _settings_type = BootDqnSettings

    def _default_width(self, num_inputs: int) -> int:
        return 50  # As in bsuite.

    def _make_model(self, *parts: Any, seed: tf.Tensor) -> ValueModel:
        return _WithPriorNetwork(*parts, prior_scale=self._settings.prior_scale)

    def _make_posterior(self, model: Any, spec: Any, optimizer: Any, seed: tf.Tensor) -> Bootstrap:
        return Bootstrap(model, self.scales, spec, self._settings, optimizer, seed)
