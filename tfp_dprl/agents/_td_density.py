"""The posterior over a Q-network given data and targets, and the path between two of them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, smc
from tfp_dprl.agents._tempering import standstill
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.learning import likelihoods
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import draw_by_weight
from tfp_dprl.values.architectures import SkipMlp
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
      gap: See `Actions.narrowed`; None where there is never one.
    """

    inputs: Any
    allowed: tf.Tensor
    action: tf.Tensor
    counts: tf.Tensor
    targets: tf.Tensor
    noise_std: tf.Tensor
    gap: tf.Tensor | None


class TdDensity:
    """Densities over *points*: parameters in units of their prior deviations.

    Those are sqrt(2 / fan-in) for a weight and 1 / sqrt(inputs) for a bias, and
    `prior_network_std` times that in the last layer. `prior_input_std` is that of a weight on
    an input, if it is given.
    """

    def __init__(
        self,
        function: QFunction,
        settings: SmcDqnSettings,
        log_prior: Callable[[tf.Tensor], tf.Tensor],
    ) -> None:
        self._network, self._settings, self._log_prior = function.network, settings, log_prior
        self._function, self._actions = function, function.actions
        self._likelihood = functools.partial(
            likelihoods.own if settings.likelihood == "own" else likelihoods.mixture,
            reach=REACH if settings.noise_std is None else None,
        )
        self.scales = self._network.scales(weight=math.sqrt(2), bias=function.num_inputs**-0.5)
        # The first tensor takes the inputs, and after a skip path so does the second.
        self._input_tensors = 2 if isinstance(self._network, SkipMlp) else 1
        if settings.prior_input_std is not None:
            first = sum(map(math.prod, self._network.shapes[: self._input_tensors]))
            self.scales[:first] = settings.prior_input_std
        last = sum(map(math.prod, self._network.shapes[-2:]))
        self.scales[-last:] *= settings.prior_network_std

    def parameters(self, points: tf.Tensor) -> tf.Tensor:
        return self._network.center + self.scales * points

    def points(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(parameters - self._network.center, self.scales)

    def values(self, points: tf.Tensor, given: Conditions) -> tf.Tensor:
        """`[particles, rows]`, of the action taken, in the network's units."""
        parameters = self.parameters(points)
        is_shared = given.counts.shape.rank == 1
        outputs = self._function.outputs(parameters, given.inputs, shared=is_shared)
        if given.gap is not None:
            outputs = self._actions.narrowed(outputs, given.allowed, given.gap)
        return self._actions.at(outputs, given.action)

    def log_prob(self, points: tf.Tensor, given: Conditions) -> tf.Tensor:
        """Eq. 8, up to a constant."""
        terms = self._likelihood(self.values(points, given), given.targets, given.noise_std)
        return tf.reduce_sum(given.counts * terms, 1) + self._log_prior(points)

    def path(self, old: Conditions, new: Conditions) -> smc.Path:
        """Eq. 11 where the counts differ, and Eq. 12 where the targets do.

        Weights take all the rows, and moves a minibatch.
        """
        coldness = 1 / (self._settings.temperature or 1.0)

        def log_ratio(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return coldness * (self.log_prob(points, new) - self.log_prob(points, old))

        def tempered(points: tf.Tensor, level: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            before, after = (self.log_prob(points, x) for x in self._minibatch([old, new], seed))
            return (1 - level) * before + level * after

        return smc.Path(None, log_ratio, tempered_fn=tempered, stochastic=True)

    def standstill(self, given: Conditions) -> smc.Path:
        """The path that stays at one posterior, and so only moves the particles."""

        def log_prob(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return self.log_prob(points, *self._minibatch([given], seed))

        return standstill(log_prob, stochastic=True)

    def mass(self, points: tf.Tensor, given: Conditions, seed: tf.Tensor) -> tf.Tensor:
        """A diagonal that bounds the Gauss-Newton matrix, so that a step of about 1 is stable.

        Each tensor has one mass, as in Wenzel et al. (2020): its trace, times the number of
        tensors. A one-hot input reaches one row of the first layer, so there each row has its own,
        and in a linear map each entry.
        """
        # Resampled particles may all have a unit off that a move turns on. Fresh draws show it.
        fresh_seed, sign_seed = _seeds.split(seed)
        both = tf.concat([points, tf.random.stateless_normal(points.shape, fresh_seed)], 0)
        curvature = tf.add_n(tf.split(self._curvature(both, given, sign_seed), 2))
        tensors, masses = self._network.unflatten(curvature), []
        for i, tensor in enumerate(tensors):
            axes = list(range(1, tensor.shape.rank))
            if isinstance(given.inputs, OneHot) and i < self._input_tensors:
                is_table = tensor.shape[2] == self._actions.count and i < self._input_tensors - 1
                axes = [] if is_table else [2]
            traces = tf.reduce_sum(tensor, axes, keepdims=True)
            # A mass that followed each chain would bias it, so only outliers get their own.
            traces = tf.maximum(tf.reduce_mean(traces, 0), traces / 2)
            masses.append(tr.flat_rows(traces + tf.zeros_like(tensor)))
        return len(tensors) * (1 + tf.concat(masses, 1))

    def _curvature(self, points: tf.Tensor, given: Conditions, seed: tf.Tensor) -> tf.Tensor:
        """For each particle, an unbiased estimate of the Gauss-Newton matrix's diagonal."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            values = self.values(points, given) * tf.sqrt(given.counts) / given.noise_std
            total = tf.reduce_sum(values * tfp.random.rademacher(tf.shape(values), seed=seed))
        return tf.square(tape.gradient(total, points))

    def _minibatch(self, ends: list[Conditions], seed: tf.Tensor) -> list[Conditions]:
        """All the rows if they fit in one; otherwise the same sample of each, drawn by count."""
        settings, weights = self._settings, tf.add_n([end.counts for end in ends])
        outer, count = [settings.num_members] * settings.own_minibatches, tf.size(weights)

        def draw() -> list[Conditions]:
            rows = draw_by_weight(weights, [*outer, settings.batch_size], seed)
            chances = tf.gather(weights, rows) / tf.reduce_sum(weights)
            factors = tf.math.divide_no_nan(1 / settings.batch_size, chances)
            return [_part(end, rows, factors) for end in ends]

        def take_all() -> list[Conditions]:
            rows = tf.broadcast_to(tf.range(count), [*outer, count])
            return [_part(end, rows, 1.0) for end in ends] if outer else ends

        chosen = tf.cond(count > settings.batch_size, draw, take_all)
        return (
            [chosen] if isinstance(chosen, Conditions) else chosen
        )  # `cond` unwraps a list of one.


def _part(given: Conditions, rows: tf.Tensor, factors: tf.Tensor | float) -> Conditions:
    """`[size]` or `[particles, size]` rows, each of which stands for so many times its count."""
    inputs, allowed, action, counts = tr.take(given[:4], rows)
    targets = tf.gather(given.targets, rows, axis=1)
    return Conditions(inputs, allowed, action, counts * factors, targets, *given[5:])
