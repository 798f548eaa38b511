"""SMC-DQN's posterior: what the particles are conditioned on, and when that changes."""

from collections.abc import Callable

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._graph import repeat, when
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents._td_density import REACH, Conditions, TdDensity
from tfp_dprl.agents._tempering import Tempering
from tfp_dprl.learning.deviations import MeanAndDeviations
from tfp_dprl.learning.learner import Sample
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.data import Data
from tfp_dprl.replay.sampling import View, stratified
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import Encoded, QNetwork

_ROWS_PER_NEW_ROW = 4  # Of a sample: new rows are drawn apart, since they decide the weights.


class Particles(Posterior):
    """Weighted particles of the posterior over the network, given the data and the targets.

    The learner's network is the guide. In the settings, no choice may be left to a default that
    depends on another.

    Attributes:
      particles: The members' networks.
      targets: Those that give the TD targets.
      noise_std: The likelihood's sigma, in the network's units.
    """

    def __init__(
        self,
        parts: Parts,
        seed: tf.Tensor,
        prior: tfp.distributions.Distribution,
        make_kernel_fn: Callable[..., tfp.mcmc.TransitionKernel] | None,
        resample_fn: Callable[..., tf.Tensor] | None,
    ) -> None:
        settings, function, count = parts.settings, parts.function, parts.settings.num_members
        learner_seed, exploration_seed, prior_seed = _seeds.split(seed, 3)
        explores = settings.concentration > 0 or settings.guided
        exploration = parts.exploration(settings.prior_mean, exploration_seed) if explores else None
        super().__init__(parts.learner(learner_seed, exploration=exploration), settings)
        self._density = TdDensity(function, settings, prior)
        self._tempering = Tempering(self._density, settings, make_kernel_fn, resample_fn)
        self.diagnostics = {**self.diagnostics, **self._tempering.diagnostics}

        guide = self.learner.values
        points = prior.sample([count, function.network.num_parameters], seed=prior_seed)
        if settings.guided and settings.normalize:
            # That network starts flat, and a cloud as wide as the prior would be slow to close in.
            points = self._guide() + constants.FIRST_SPREAD * points
        head = self._density.parameters(points)
        self.particles, self.targets = (
            QNetwork(function, tf.Variable(x, trainable=False), guide.target.torso, guide.units)
            for x in (head, head[:1] if settings.likelihood == "shared" else head)
        )
        self.members = Members(parts.encoder, count, self.particles)
        if settings.guided and exploration:
            shown = self.particles, guide.average, exploration.counts
            self.members = _AboutTheGuide(parts.encoder, count, *shown)
        if not settings.act_by_weight:
            self.members.acting_log_weights = tf.Variable(tf.zeros([count]), trainable=False)
        noise_std = settings.noise_std or constants.LEAST_NOISE
        self.noise_std = tf.Variable(noise_std, trainable=False, dtype=tf.float32)

    def is_due(self, data: Data) -> tf.Tensor:
        settings = self._settings
        return super().is_due(data) if settings.guided else data.new >= settings.refit_period

    def update(self, data: View) -> None:
        """One step brings in the new data (Eq. 11), and each later one new targets (Eq. 12).

        The guide changes the targets many times as it goes, and then one step does both.
        """
        settings, learner = self._settings, self.learner
        batch, before, after = _evidence(data, settings.exact_rows, learner.seeds())

        def take_in() -> None:
            is_rescaled = learner.rescale(data)
            if learner.exploration:
                learner.exploration.count(data, is_rescaled)
                learner.fit(data)
            self._follow_scales()

        def step(i: tf.Tensor) -> None:
            points, old = self._points(), self._conditions(batch, tf.where(i == 0, before, after))
            tf.cond(i == 0, take_in, self._renew_targets)
            shift = self._centre() if settings.guided else None
            new = self._follow_noise(self._conditions(batch, after))
            self._move(points, old, new._replace(shift=shift))

        repeat(1 if settings.guided else 1 + self._target_changes(data), step)

    def update_from_sample(self, sample: Sample) -> None:
        """The guide makes a step on the sample, and after every few the kernel makes one."""
        settings, learner, updates = self._settings, self.learner, self.members.updates
        learner.fit_sample(sample)
        self._follow_scales()
        if settings.guided:
            self._centre()
        when(updates % settings.target_period == 0, self._renew_targets)

        def move() -> None:
            batch, weights = sample.first_steps()
            counts = weights * sample.size / tf.reduce_sum(weights)
            given = self._follow_noise(self._conditions(batch, counts))
            self._set_points(self._tempering.move(self._points(), given, 1, learner.seeds()))

        when((updates % constants.SEQUENCE == 0) | (not settings.guided), move)

    def _follow_scales(self) -> None:
        if isinstance(self.members, MeanAndDeviations) and self._settings.concentration:
            self.members.spreads.assign([0.0, self.learner.unseen_spread()])
        if self.learner.exploration is None:  # Nothing else would give the network its units.
            scale = self.learner.return_scale()
            scale = tf.where(scale > 0, scale, 1.0)
            self.particles.units.assign([self._settings.prior_mean * scale, scale, 0.0])

    def _guide(self) -> tf.Tensor:
        head = self.learner.values.target.head
        return self._density.points(tf.concat([tr.flat_rows(v) for v in head], 1))

    def _centre(self) -> tf.Tensor:
        """Shifts the particles so that their mean is the guide. Returns the shift."""
        points = self._points()
        shift = self._guide() - self.members.average(points)
        self._set_points(points + shift)
        self._renew_targets()
        return shift

    def _target_changes(self, data: View) -> tf.Tensor:
        period, earlier = self._settings.target_period, data.seen - tf.cast(data.new, tf.int64)
        changes = tf.cast(data.seen // period - earlier // period, tf.int32)
        return tf.minimum(changes, self._settings.max_target_updates)

    def _conditions(self, batch: tr.Transition, counts: tf.Tensor) -> Conditions:
        """What the posterior is conditioned on at this moment."""
        learner, function = self.learner, self.particles.function
        here, ahead = learner.encoder(batch.observation), learner.encoder(batch.next_observation)
        reward = learner.limited(batch.reward, 1.0)
        later = function.actions.highest(self.targets(ahead), ahead.allowed)
        offset, unit, gap = tf.unstack(self.particles.units)
        returns = reward + learner.returns.gamma * batch.discount * later
        if most := self._settings.max_evidence:
            counts *= most / tf.maximum(tf.reduce_sum(counts), most)
        inputs = function.features(here, self.particles.torso)
        returns, noise_std = tf.math.divide_no_nan(returns - offset, unit), self.noise_std.value()
        return Conditions(inputs, here.allowed, batch.action, counts, returns, noise_std, gap)

    def _follow_noise(self, given: Conditions) -> Conditions:
        if stated := self._settings.noise_std:
            scale, unit = self.learner.return_scale(), self.particles.units[1]
            noise_std = stated * tf.where((scale > 0) & (unit > 0), scale / unit, 1.0)
        else:
            best = tf.argmax(self.members.log_weights, output_type=tf.int32)
            aims = given.targets[tf.minimum(best, given.targets.shape[0] - 1)]
            errors = self._density.values(self._points()[best][None], given)[0] - aims
            squares = tf.minimum(errors**2, (REACH * given.noise_std) ** 2)
            variance = tf.reduce_sum(given.counts * squares) / tf.reduce_sum(given.counts)
            change = tf.sqrt(constants.LEAST_NOISE**2 + variance) - given.noise_std
            noise_std = given.noise_std + constants.NOISE_RATE * change
        return given._replace(noise_std=self.noise_std.assign(noise_std).value())

    def _move(self, points: tf.Tensor, old: Conditions, new: Conditions) -> None:
        weights, seed = self.members.log_weights, self.learner.seeds()
        points, log_weights = self._tempering.step(points, weights, old, new, seed)
        self._set_points(points)
        if self._settings.likelihood != "own":  # Weights from different posteriors compare nothing.
            weights.assign(log_weights)

    def _renew_targets(self) -> None:
        head = self.particles.head.value()
        if self._settings.likelihood == "shared":
            head = tf.gather(head, tf.argmax(self.members.log_weights))[None]
        self.targets.head.assign(head)

    def _points(self) -> tf.Tensor:
        return self._density.points(self.particles.head)

    def _set_points(self, points: tf.Tensor) -> None:
        self.particles.head.assign(self._density.parameters(points))


class _AboutTheGuide(MeanAndDeviations):
    """The particles' spread, and the prior's where counts are 0, about the guide's mean network."""

    def draws(self, batch: Encoded) -> tf.Tensor:
        values = self.exploring(batch)
        return self.greedy(batch) + (values - self.average(values))


def _evidence(
    data: View, limit: int, seed: tf.Tensor
) -> tuple[tr.Transition, tf.Tensor, tf.Tensor]:
    """Transitions, and how often each counts before and after the new data.

    They are the whole store, or if it has more than `limit` rows, a sample whose sums are unbiased.
    """
    size, (old_seed, new_seed) = data.store.size, _seeds.split(seed)
    count = tf.minimum(data.new, size)
    most_new = tf.maximum(max(limit // _ROWS_PER_NEW_ROW, 1), limit - (size - count))
    new_ages, new = stratified(count, most_new, new_seed)
    old_ages, old = stratified(size - count, tf.maximum(limit - tf.size(new), 1), old_seed)
    batch = data.read(data.store.by_age(tf.concat([count + old_ages, new_ages], 0)))
    return batch, tf.concat([old, 0 * new], 0), tf.concat([old, new], 0)
