"""SMC-DQN's default: particles of a posterior over what a fitted network, the guide, gets wrong."""

import math
from typing import NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds, smc
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents._tempering import Choices, Tempering, standstill
from tfp_dprl.learning import deviations
from tfp_dprl.learning.counts import products_by_choice
from tfp_dprl.learning.learner import Sample
from tfp_dprl.learning.linear_posterior import LinearPosterior, noise_by_action
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import Sampler, View

_ROUNDING = 1e-5  # By which features differ between batches. It must not make a sum indefinite.


class _Rows(NamedTuple):
    """Transitions as the linear model sees them.

    Attributes:
      features: `[rows, features]`.
      places: `[rows, parts]`, the choices taken.
      choices: `[rows, actions]`, 1 for those.
      errors: The guide's TD errors.
    """

    features: tf.Tensor
    places: tf.Tensor
    choices: tf.Tensor
    errors: tf.Tensor

    def pull(self, weights: tf.Tensor) -> tf.Tensor:
        """`[actions, features]`, the weighted sum of errors times features."""
        weighted = self.choices * (weights * self.errors)[:, None]
        return tf.matmul(weighted, self.features, transpose_a=True)


class GuidedParticles(Posterior):
    """Each particle is a linear model, on the counts' features, of the guide's TD errors.

    A member's value is the guide's plus its particle's.

    Attributes:
      points: `[particles, actions * features]`, in coordinates that whiten the posterior.
      weights: The same in the prior's deviations, where the ablations start from.
    """

    members: deviations.MeanAndDeviations

    def __init__(self, parts: Parts, choices: Choices, seed: tf.Tensor) -> None:
        settings = parts.settings
        count = min(settings.num_particles, settings.num_members)
        learner_seed, exploration_seed, points_seed = _seeds.split(seed, 3)
        self.exploration = parts.exploration(settings.prior_mean, exploration_seed)
        super().__init__(parts.learner(learner_seed, exploration=self.exploration), settings)
        guide, counts = self.learner.values, self.exploration.counts
        self.members = deviations.MeanAndDeviations(
            parts.encoder, count, settings.num_members, guide.target, guide.average, counts
        )
        if not settings.act_by_weight:
            self.members.acting_log_weights = tf.Variable(tf.zeros([count]), trainable=False)
        self._choices, self._tempering = lambda: choices, Tempering(settings, choices)
        self.diagnostics = {**self.diagnostics, **self._tempering.diagnostics}
        size = math.prod(counts.probes.shape[:2])
        self.points = tf.Variable(tf.random.stateless_normal([count, size], points_seed), False)
        self.weights = tf.Variable(self.points, False)

    def update(self, data: View) -> None:
        """Fits the guide, and carries the particles to the posterior given it and all the data."""
        learner = self.learner
        is_rescaled = learner.rescale(data)
        self.exploration.count(data, is_rescaled)
        sampler = learner.fit(data)
        before, after = self._posteriors(data, sampler)
        # New targets and scales move the posterior by many times its width, so an affine map, which
        # keeps `points`, carries the particles there. Tempering then brings in the new data.
        if self._settings.tempering == "both":
            start = before.restore(self.points)
        else:
            start = before.by_action(self.weights, tf.float64)
        state = smc.State.from_particles(after.whiten(start), log_weights=self.members.log_weights)
        path, end = self._paths(before, after)
        state = self._tempering.step(state, path, end, self._kernel, learner.seeds())
        self.members.log_weights.assign(state.log_weights)
        self._show(state.particles, after)

    def update_from_sample(self, sample: Sample) -> None:
        """The guide makes a step on the sample, and after every few the kernel makes one."""
        learner = self.learner

        def move(_: tf.Tensor) -> None:
            batch, weights = sample.first_steps()
            rows, counts = self._rows(batch, 1.0), weights * sample.size / tf.reduce_sum(weights)
            noise = self._noise(rows, counts, self.exploration.typical)
            gram = self.exploration.tally.factor * self.exploration.tally.gram
            posterior = LinearPosterior(gram, rows.pull(weights), noise, learner.unseen_spread())
            _, end = self._paths(posterior, posterior)
            points = self._tempering.move(
                self.points.value(), end, self._kernel, 1, learner.seeds()
            )
            self._show(points, posterior)

        learner.fit_sample(sample, move)

    def _posteriors(self, data: View, sampler: Sampler) -> tuple[LinearPosterior, LinearPosterior]:
        """Without the new rows, and with them."""
        store, learner = data.store, self.learner
        most = min(self._settings.exact_rows, learner.encoder.block_rows)
        num_new = tf.minimum(tf.minimum(data.new, store.size), most)
        drawn, counts = sampler.cover(most, learner.seeds())
        ids = tf.concat([store.by_age(tf.range(num_new)), drawn], 0)
        leverage = store.priority.gather(ids)
        rows, is_new = self._rows(data.read(ids), leverage), tf.range(tf.size(ids)) < num_new
        counts = tf.concat(
            [tf.ones([num_new]), tf.where(store.age(drawn) < num_new, 0.0, counts)], 0
        )
        scales = self._noise(rows, counts, leverage), learner.unseen_spread()
        # The guide has fitted the rows that a sample leaves out, so they count as free of error.
        weights, gram = tf.minimum(counts, 1.0), self.exploration.tally.gram.value()
        features = tf.cast(rows.features[:num_new], tf.float64)
        present, added = products_by_choice(features, features, rows.places[:num_new])
        earlier = tf.tensor_scatter_nd_sub(gram, present[:, None], (1 - _ROUNDING) * added)
        return (
            LinearPosterior(earlier, rows.pull(tf.where(is_new, 0.0, weights)), *scales),
            LinearPosterior(gram, rows.pull(weights), *scales),
        )

    def _rows(self, batch: tr.Transition, leverage: tf.Tensor | float) -> _Rows:
        learner, actions = self.learner, self.learner.encoder.actions
        batch = batch._replace(reward=learner.limited(batch.reward, leverage))
        return _Rows(
            self.exploration.counts.features(learner.encoder(batch.observation).vectors),
            actions.places(batch.action),
            actions.nearest(batch.action),
            learner.errors(learner.values.target, batch)[0][0],
        )

    def _noise(self, rows: _Rows, counts: tf.Tensor, leverage: tf.Tensor) -> tf.Tensor:
        """The likelihood's sigma for each action."""
        if stated := self._settings.noise_std:
            return tf.fill(rows.choices.shape[1:], stated * self.learner.return_scale())
        guess = self.learner.returns.moments[1]
        return noise_by_action(rows.errors, rows.choices, counts, leverage, guess)

    def _paths(self, before: LinearPosterior, after: LinearPosterior) -> tuple[smc.Path, smc.Path]:
        """Eq. 11, and the path that stays at its end. Both are in `after`'s coordinates."""
        choices, coldness = self._choices(), 1 / (self._settings.temperature or 1e-6)
        earlier = before.log_prob_in(after)

        def later(points: tf.Tensor) -> tf.Tensor:
            return -0.5 * tf.reduce_sum(tf.square(points), 1)

        def log_prob(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            if choices.prior is None:
                return coldness * later(points)
            weights = after.flat(after.restore(points))
            return coldness * (later(points) + choices.log_prior(weights) - later(weights))

        def log_ratio(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return coldness * (later(points) - earlier(points))

        def tempered(points: tf.Tensor, level: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return log_prob(points, seed) - (1 - level) * log_ratio(points, seed)

        return smc.Path(None, log_ratio, tempered_fn=tempered), standstill(log_prob)

    def _kernel(self, target: object, stage: smc.Stage) -> tfp.mcmc.TransitionKernel:
        """A quarter turn, after which a standard normal has forgotten where it began."""
        steps = math.ceil(constants.LEAPFROG_STEPS * self.points.shape[1] ** 0.25)
        size = 2 * math.sin(math.pi / 4 / steps) * (self._settings.temperature or 1e-6) ** 0.5
        return tfp.mcmc.HamiltonianMonteCarlo(target, size, steps)

    def _show(self, points: tf.Tensor, posterior: LinearPosterior) -> None:
        """Hands the particles to the policies."""
        self.points.assign(points)
        weights = posterior.restore(points)
        self.weights.assign(posterior.flat(weights))
        self.members.shifts.assign(posterior.shifts(weights))
        self.members.gain.assign(deviations.damping(self.exploration.typical))
