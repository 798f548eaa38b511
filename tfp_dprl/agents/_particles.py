"""SMC-DQN's posterior: what the particles are conditioned on, and when that changes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.agents import _evidence
from tfp_dprl.agents._local_posterior import LocalPosterior
from tfp_dprl.agents._measure import Measure
from tfp_dprl.agents._td_density import REACH, Conditions, TdDensity
from tfp_dprl.agents._tempering import Tempering
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.rl import targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat, when
from tfp_dprl.rl.data import Data, View
from tfp_dprl.rl.local_prior import ValuesWithRandomPrior
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.values import ValueModel

_LEAST_NOISE = 0.2  # In the network's units: with less, its own wobble would need many stages.
_NOISE_RATE = 0.2  # Each estimate of the noise is from a few hundred rows.
_STEPS_AFTER_RESCALING = 5.0  # Times the usual: the network was fitted to other inputs.


class Particles(LocalPosterior):
    """Weighted particles of the posterior over the network, given the data and the targets.

    `descent` is the guide. Resampling keeps the particles close, so they share one; without it,
    each has its own. In `settings`, no choice may be left to a default that depends on another.

    Attributes:
      carried: The particles' log weights.
      targets: The members that give the TD targets.
      noise_std: The likelihood's sigma, in the network's units.
    """

    def __init__(
        self,
        model: ValueModel,
        scales: Scales,
        spec: Any,
        settings: SmcDqnSettings,
        optimizer: Any,
        seed: tf.Tensor,
        prior: tfp.distributions.Distribution,
        make_kernel_fn: Callable[..., tfp.mcmc.TransitionKernel] | None,
        resample_fn: Callable[..., tf.Tensor] | None,
    ) -> None:
        own_seed, prior_seed, draw_seed = _seeds.split(seed, 3)
        super().__init__(model, scales, spec, settings, own_seed, draw_seed)
        count = settings.num_members
        self._density = TdDensity(model, settings, prior)
        self._tempering = Tempering(self._density, settings, make_kernel_fn, resample_fn)
        self.diagnostics = {**self.diagnostics, **self._tempering.diagnostics}
        self.carried = tf.Variable(tf.zeros([count]), trainable=False)
        uniform = tf.Variable(tf.zeros([count]), trainable=False)
        self.log_weights = self.carried if settings.act_by_weight else uniform

        points = prior.sample([count, model.network.num_parameters], seed=prior_seed)
        trained = self._density.parameters(points)
        self.descent = self._make_descent(self._guides(trained), optimizer, settings.weight_decay)
        if self.share is None:
            self.descent.offset.assign(self._settings.prior_mean * scales.return_scale())
        members = self._members(trained, tf.zeros([1, model.num_drawn]))
        self.members = tf.Variable(members, trainable=False)
        self.targets = tf.Variable(self._as_targets(members), trainable=False)
        self.noise_std = tf.Variable(settings.noise_std or _LEAST_NOISE, False, dtype=tf.float32)

    def is_due(self, data: Data) -> tf.Tensor:
        return super().is_due(data) if self._settings.guided else self._has_batch(data)

    def update(self, data: View, episodes: tf.Tensor) -> None:
        """One step brings in the new data (Eq. 11), and each later one new targets (Eq. 12).

        The guide changes the targets many times as it goes, and then one step does both.
        """
        settings = self._settings
        batch, before, after = _evidence.gather(data, settings.exact_rows, self.seeds())

        def step(i: tf.Tensor) -> None:
            points = self._points()
            old = self._conditions(batch, tf.where(i == 0, before, after), data.is_log)
            tf.cond(i == 0, lambda: self._take_in(data), self._renew_targets)
            new = self._follow_noise(self._conditions(batch, after, data.is_log))
            shift = self._guides(self._points() - points) if settings.guided else None
            self._move(points, old, new._replace(shift=shift))

        repeat(1 if settings.guided else 1 + self._target_changes(data), step)
        self.fits.assign_add(1)

    def update_from_sample(self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor) -> None:
        """The guides make a step on the sample, and at each new draw the kernel makes one."""
        settings = self._settings
        rows, is_new, drawn = self._count_sample(batch, weights, size)
        shares = (weights / tf.reduce_sum(weights))[None, None]
        self._follow(drawn, lambda: self.descent.step(self.scales.limited(batch), shares, drawn))
        when(self.fits % settings.target_period == 0, self._renew_targets)

        def move() -> None:
            given = self._follow_noise(self._conditions(batch, rows.count))
            self._set_points(self._tempering.move(self._points(), given, 1, self.seeds()))

        when(is_new | (not settings.guided), move)
        self.fits.assign_add(1)

    def _take_in(self, data: View) -> None:
        settings, is_rescaled = self._settings, self._count(data)
        when(data.ended, self._redraw)
        drawn, least = self._drawn(1.0), _STEPS_AFTER_RESCALING * settings.min_steps

        def fit() -> None:
            rows, new = data.rows(self.seeds()), tf.cast(tf.size(data.pending), tf.float32)
            new = tf.where(is_rescaled, tf.maximum(new, least), new)
            steps = self._steps(new, settings.max_target_updates * settings.target_period)
            weights = tf.random.stateless_gamma(tf.shape(rows.count), self._draw_seed(), rows.count)
            self._fit(Measure(rows, weights), drawn, data, steps)

        self._follow(drawn, fit)

    def _follow(self, drawn: tf.Tensor, descend: Callable[[], None]) -> None:
        """Takes up the present scales and draw, and shifts the particles as the guides descend."""
        settings, scale = self._settings, self.scales.return_scale()
        trained = self.model.parts(self.members).trained
        guides = self._guides(trained)
        self.descent.restart_at(guides)
        self._set_prior_value(value := settings.prior_mean * scale)
        if isinstance(self.model, ValuesWithRandomPrior):
            self.model.prior_std.assign(settings.prior_linear_std * scale)
        self._follow_scales([value, value])
        if settings.guided:
            descend()
            trained += self.model.parts(self.descent.members(drawn)).trained - guides
        else:  # Nothing else would measure the targets' spread.
            self.descent.unit.assign(scale)
            self.descent.offset.assign(value if self.share is None else 0.0)
        self.members.assign(self._members(trained, drawn))
        if settings.guided:
            self._renew_targets()

    def _target_changes(self, data: View) -> tf.Tensor:
        period, earlier = self._settings.target_period, data.seen - tf.size(data.pending, tf.int64)
        changes = tf.cast(data.seen // period - earlier // period, tf.int32)
        return tf.minimum(changes, self._settings.max_target_updates)

    def _conditions(
        self, batch: tr.Transition, counts: tf.Tensor, is_log: bool = False
    ) -> Conditions:
        """What the posterior is conditioned on at this moment."""
        model, descent, batch = self.model, self.descent, self.scales.limited(batch)
        if is_log:  # Without the prior's optimism.
            later = model.fitted(model.parts(self.targets), model.embed(batch.next_observation))
        else:
            later = model.ahead(self.targets, batch.next_observation)
        open_later = model.actions.allowed(batch.next_observation)
        later = targets.next_value(later, later, open_later, layout=model.actions.layout)
        later = tf.clip_by_value(later, descent.limits[0], descent.limits[1])
        returns = batch.reward + self.scales.gamma * batch.discount * later
        if most := self._settings.max_evidence:
            counts *= most / tf.maximum(tf.reduce_sum(counts), most)
        inputs, _, allowed = model.embed(batch.observation)
        returns = (returns - descent.offset) / descent.unit
        noise_std, gap = self.noise_std.value(), descent.gap.value()
        return Conditions(inputs, allowed, batch.action, counts, returns, noise_std, gap)

    def _follow_noise(self, given: Conditions) -> Conditions:
        if stated := self._settings.noise_std:
            noise_std = stated * self.scales.return_scale() / self.descent.unit
        else:
            best = tf.argmax(self.carried, output_type=tf.int32)
            aims = given.targets[tf.minimum(best, given.targets.shape[0] - 1)]
            errors = self._density.values(self._points()[best][None], given)[0] - aims
            squares = tf.minimum(errors**2, (REACH * given.noise_std) ** 2)
            variance = tf.reduce_sum(given.counts * squares) / tf.reduce_sum(given.counts)
            change = tf.sqrt(_LEAST_NOISE**2 + variance) - given.noise_std
            noise_std = given.noise_std + _NOISE_RATE * change
        return given._replace(noise_std=self.noise_std.assign(noise_std).value())

    def _move(self, points: tf.Tensor, old: Conditions, new: Conditions) -> None:
        points, log_weights = self._tempering.step(points, self.carried, old, new, self.seeds())
        self._set_points(points)
        if self._settings.likelihood != "own":  # Weights from different posteriors compare nothing.
            self.carried.assign(log_weights)

    def _guides(self, trained: tf.Tensor) -> tf.Tensor:
        if not self._settings.resample_threshold:
            return trained
        return tf.matmul(tf.nn.softmax(self.carried)[None], trained)

    def _members(self, trained: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
        drawn = tf.repeat(drawn, trained.shape[0], 0)
        if isinstance(self.model, ValuesWithRandomPrior):
            drawn = self.model.with_deviations(drawn, _seeds.fold_in(self._draw_seed(), 3))
        return self.descent.as_members(trained, drawn)

    def _as_targets(self, members: tf.Tensor) -> tf.Tensor:
        if self._settings.likelihood != "shared":
            return members
        return tf.gather(members, tf.argmax(self.carried))[None]

    def _renew_targets(self) -> None:
        self.targets.assign(self._as_targets(self.members.value()))

    def _points(self) -> tf.Tensor:
        return self._density.points(self.model.parts(self.members).trained)

    def _set_points(self, points: tf.Tensor) -> None:
        members = self.model.parts(self.members)
        self.members.assign(members._replace(trained=self._density.parameters(points)).flat())
