"""SMC-DQN as its paper prints it: each particle is a whole network."""

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds, mcmc, smc
from tfp_dprl._graph import repeat, when
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents._td_density import REACH, Conditions, TdDensity
from tfp_dprl.agents._tempering import Choices, Tempering
from tfp_dprl.learning.learner import Sample
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.data import Data
from tfp_dprl.replay.sampling import View, stratified
from tfp_dprl.smc.moves import KernelFn
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import QNetwork

_ROWS_PER_NEW_ROW = 4  # Of a sample: new rows are drawn apart, since they decide the weights.


class NetworkParticles(Posterior):
    """Algorithm 3: weighted particles of the posterior over the network, given data and targets.

    In the settings, no choice may be left to a default that depends on another.

    Attributes:
      particles: The members' networks.
      targets: Those that give the TD targets.
      noise_std: The likelihood's sigma, in the network's units.
    """

    def __init__(self, parts: Parts, choices: Choices, seed: tf.Tensor) -> None:
        settings, function, count = parts.settings, parts.function, parts.settings.num_members
        learner_seed, exploration_seed, prior_seed = _seeds.split(seed, 3)
        explores = settings.concentration > 0
        exploration = parts.exploration(settings.prior_mean, exploration_seed) if explores else None
        super().__init__(parts.learner(learner_seed, exploration=exploration), settings)
        self._density = TdDensity(function, settings, choices.log_prior)
        self._tempering = Tempering(settings, choices)
        self.diagnostics = {**self.diagnostics, **self._tempering.diagnostics}

        prior, values = choices.prior or tfp.distributions.Normal(0.0, 1.0), self.learner.values
        points = prior.sample([count, function.network.num_parameters], seed=prior_seed)
        head = self._density.parameters(points)
        self.particles, self.targets = (
            QNetwork(function, tf.Variable(x, trainable=False), values.target.torso, values.units)
            for x in (head, head[:1] if settings.likelihood == "shared" else head)
        )
        self.members = Members(parts.encoder, count, self.particles)
        if not settings.act_by_weight:
            self.members.acting_log_weights = tf.Variable(tf.zeros([count]), trainable=False)
        noise_std = settings.noise_std or constants.LEAST_NOISE
        self.noise_std = tf.Variable(noise_std, trainable=False, dtype=tf.float32)

    def is_due(self, data: Data) -> tf.Tensor:
        return data.new >= self._settings.refit_period

    def update(self, data: View) -> None:
        """One step brings in the new data (Eq. 11), and each later one new targets (Eq. 12)."""
        settings, learner, log_weights = self._settings, self.learner, self.members.log_weights
        most = min(settings.exact_rows, data.most_rows(learner.encoder.block_rows))
        batch, before, after = _evidence(data, most, learner.seeds())

        def step(i: tf.Tensor) -> None:
            old = self._conditions(batch, tf.where(i == 0, before, after))
            tf.cond(i == 0, lambda: self._take_in(data), self._renew_targets)
            new = self._follow_noise(self._conditions(batch, after))
            kernel_fn = self._kernel_fn(
                new._replace(noise_std=tf.minimum(old.noise_std, new.noise_std))
            )
            if settings.tempering == "data":
                old = new._replace(counts=old.counts)
            state = smc.State.from_particles(self._points(), log_weights=log_weights)
            paths = self._density.path(old, new), self._density.standstill(new)
            state = self._tempering.step(state, *paths, kernel_fn, learner.seeds())
            self._set_points(state.particles)
            if settings.likelihood != "own":  # Weights from different posteriors compare nothing.
                log_weights.assign(state.log_weights)

        repeat(1 + self._target_changes(data), step)

    def update_from_sample(self, sample: Sample) -> None:
        """The kernel makes one step on the sample."""
        learner, (batch, weights) = self.learner, sample.first_steps()
        learner.fit_sample(sample)
        self._follow_scales()
        when(self.members.updates % self._settings.target_period == 0, self._renew_targets)
        counts = weights * sample.size / tf.reduce_sum(weights)
        given = self._follow_noise(self._conditions(batch, counts))
        end, kernel_fn = self._density.standstill(given), self._kernel_fn(given)
        self._set_points(self._tempering.move(self._points(), end, kernel_fn, 1, learner.seeds()))

    def _take_in(self, data: View) -> None:
        """Follows the scales, and if the prior has optimism, the counts and the mass ahead."""
        learner = self.learner
        is_rescaled = learner.rescale(data)
        if learner.exploration:
            learner.exploration.count(data, is_rescaled)
            learner.fit(data)
        self._follow_scales()

    def _follow_scales(self) -> None:
        if self.learner.exploration is None:  # Nothing else would give the network its units.
            scale = self.learner.return_scale()
            scale = tf.where(scale > 0, scale, 1.0)
            self.particles.units.assign([self._settings.prior_mean * scale, scale, 0.0])

    def _kernel_fn(self, given: Conditions) -> KernelFn:
        settings = self._settings
        if settings.precondition:
            mass = self._density.mass(self._points(), given, self.learner.seeds())
        else:  # As in Wenzel et al., whose step is sqrt(learning rate / data).
            mass = 1 + tf.reduce_sum(given.counts) / given.noise_std**2
        return lambda target_log_prob_fn, stage: mcmc.SymplecticEulerLangevin(
            target_log_prob_fn, settings.step_size, temperature=settings.temperature, mass=mass
        )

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
        gap = gap if learner.exploration else None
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

    def _renew_targets(self) -> None:
        head = self.particles.head.value()
        if self._settings.likelihood == "shared":
            head = tf.gather(head, tf.argmax(self.members.log_weights))[None]
        self.targets.head.assign(head)

    def _points(self) -> tf.Tensor:
        return self._density.points(self.particles.head)

    def _set_points(self, points: tf.Tensor) -> None:
        self.particles.head.assign(self._density.parameters(points))


def _evidence(
    data: View, limit: int, seed: tf.Tensor
) -> tuple[tr.Transition, tf.Tensor, tf.Tensor]:
    """Distinct transitions, and how often each counts before and after the new data.

    They are the whole store, or if it has more than `limit` rows, a sample whose sums are unbiased.
    """
    size, (old_seed, new_seed) = data.store.size, _seeds.split(seed)
    count = tf.minimum(data.new, size)
    most_new = tf.maximum(max(limit // _ROWS_PER_NEW_ROW, 1), limit - (size - count))
    new_ages, new = stratified(count, most_new, new_seed)
    old_ages, old = stratified(size - count, tf.maximum(limit - tf.size(new), 1), old_seed)
    batch = data.read(data.store.by_age(tf.concat([count + old_ages, new_ages], 0)))
    one_each, kind = tr.distinct(batch)
    before, after = (
        tf.math.unsorted_segment_sum(tf.concat([old, x], 0), kind, tf.size(one_each))
        for x in (0 * new, new)
    )
    return tr.take(batch, one_each), before, after
