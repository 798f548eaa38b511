"""The posterior over a Q-network given data and targets, and the path between two of them."""

import functools
import math
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, smc
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.learning import likelihoods
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import draw_by_weight
from tfp_dprl.values.q_functions import QFunction

REACH = 4.0  # Deviations of an estimated noise, beyond which an error may be a wild value.


class Conditions(NamedTuple):
    """All that one posterior depends on.

    Attributes:
      inputs: The network's, with a row for each transition.
      allowed: `[rows, actions]`.
      action: As it is stored.
      counts: `[rows]`, how often each row's likelihood is taken.
      targets: `[target networks, rows]`, in the network's units.
      noise_std: In those units.
      gap: See `Actions.narrowed`.
      shift: Added to the points before anything else.
    """

    inputs: Any
    allowed: tf.Tensor
    action: tf.Tensor
    counts: tf.Tensor
    targets: tf.Tensor
    noise_std: tf.Tensor
    gap: tf.Tensor
    shift: tf.Tensor | None = None

    def shifted(self, points: tf.Tensor) -> tf.Tensor:
        return points if self.shift is None else points + self.shift


class _Minibatch(NamedTuple):
    """`[size]` or `[particles, size]` rows, and for how many each stands."""

    rows: tf.Tensor
    factors: tf.Tensor


class TdDensity:
    """Densities over *points*: parameters in units of their prior deviations.

    Those are sqrt(2 / fan-in) for a weight and 1 / sqrt(inputs) for a bias, and
    `prior_network_std` times that in the last layer.
    """

    def __init__(
        self, function: QFunction, settings: SmcDqnSettings, prior: tfp.distributions.Distribution
    ) -> None:
        self._network, self._settings, self._prior = function.network, settings, prior
        self._function, self._actions = function, function.actions
        self._likelihood = functools.partial(
            likelihoods.own if settings.likelihood == "own" else likelihoods.mixture,
            reach=REACH if settings.noise_std is None else None,
        )
        self.scales = self._network.scales(weight=math.sqrt(2), bias=function.num_inputs**-0.5)
        last = sum(map(math.prod, self._network.shapes[-2:]))
        self.scales[-last:] *= settings.prior_network_std

    def parameters(self, points: tf.Tensor) -> tf.Tensor:
        return self._network.center + self.scales * points

    def points(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(parameters - self._network.center, self.scales)

    def values(self, points: tf.Tensor, given: Conditions) -> tf.Tensor:
        """`[particles, rows]`, of the action taken, in the network's units."""
        parameters = self.parameters(given.shifted(points))
        is_shared = given.counts.shape.rank == 1
        outputs = self._function.outputs(parameters, given.inputs, shared=is_shared)
        values = self._actions.narrowed(outputs, given.allowed, given.gap)
        return self._actions.at(values, given.action)

    def log_prob(
        self, points: tf.Tensor, given: Conditions, batch: _Minibatch | None = None
    ) -> tf.Tensor:
        """Eq. 8, up to a constant; or an unbiased estimate of it."""
        if batch is not None:
            given = self._part(given, batch)
        terms = self._likelihood(self.values(points, given), given.targets, given.noise_std)
        prior = self._prior.log_prob(given.shifted(points))
        return tf.reduce_sum(given.counts * terms, 1) + tf.reduce_sum(prior, 1)

    def path(self, old: Conditions, new: Conditions) -> smc.Path:
        """Eq. 11 where the counts differ, and Eq. 12 where the targets do.

        Weights take all the rows, and moves a minibatch. A shift has Jacobian 1, so the weights
        correct for whatever shift `new` has.
        """
        coldness = 1 / (self._settings.temperature or 1.0)

        def log_ratio(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return coldness * (self.log_prob(points, new) - self.log_prob(points, old))

        def tempered(points: tf.Tensor, level: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            batch = self._minibatch(old.counts + new.counts, seed)
            before, after = (self.log_prob(points, end, batch) for end in (old, new))
            return (1 - level) * before + level * after

        return smc.Path(None, log_ratio, tempered_fn=tempered, stochastic=True)

    def standstill(self, given: Conditions) -> smc.Path:
        """The path that stays at one posterior, and so only moves the particles."""
        return smc.Path(
            lambda points, seed: self.log_prob(points, given, self._minibatch(given.counts, seed)),
            lambda points, seed: tf.zeros(points.shape[:1]),
            stochastic=True,
        )

    def curvature(self, points: tf.Tensor, given: Conditions, seed: tf.Tensor) -> tf.Tensor:
        """For each particle, an unbiased estimate of the Gauss-Newton matrix's diagonal."""
        batch_seed, sign_seed = _seeds.split(seed)
        given = self._part(given, self._minibatch(given.counts, batch_seed))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            values = self.values(points, given) * tf.sqrt(given.counts) / given.noise_std
            total = tf.reduce_sum(values * tfp.random.rademacher(tf.shape(values), seed=sign_seed))
        return tf.square(tape.gradient(total, points))

    def _minibatch(self, weights: tf.Tensor, seed: tf.Tensor) -> _Minibatch:
        """All the rows if they fit in one; otherwise rows drawn in proportion to `weights`."""
        settings, count = self._settings, tf.size(weights)
        outer = [settings.num_members] if settings.own_minibatches else []

        def draw() -> _Minibatch:
            rows = draw_by_weight(weights, [*outer, settings.batch_size], seed)
            chances = tf.gather(weights, rows) / tf.reduce_sum(weights)
            return _Minibatch(rows, tf.math.divide_no_nan(1 / settings.batch_size, chances))

        def take_all() -> _Minibatch:
            rows = tf.broadcast_to(tf.range(count), [*outer, count])
            return _Minibatch(rows, tf.ones_like(rows, tf.float32))

        return tf.cond(count > settings.batch_size, draw, take_all)

    def _part(self, given: Conditions, batch: _Minibatch) -> Conditions:
        def take(nest: Any) -> Any:
            return tr.take(nest, batch.rows)

        return given._replace(
            inputs=take(given.inputs),
            allowed=take(given.allowed),
            action=take(given.action),
            counts=take(given.counts) * batch.factors,
            targets=tf.gather(given.targets, batch.rows, axis=1),
        )
