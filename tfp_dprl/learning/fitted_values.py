"""The fitted-value step that every network takes: PopArt, gradient descent, Polyak averaging."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl._graph import repeat
from tfp_dprl.learning import optimizers, targets
from tfp_dprl.learning.returns import moved_moments
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sequences import Sequences
from tfp_dprl.values.q_functions import Encoded, QFunction, QNetwork
from tfp_dprl.values.recurrent import RecurrentTorso

_RESOLUTION = (
    1e-4  # Of the values' size. A smaller unit would have the network fit rounding errors.
)


class Descent(NamedTuple):
    """How a network is fitted; see the agents' `Settings`."""

    learning_rate: float
    weight_decay: float
    target_period: int
    target_rate: float
    normalize: bool
    lookahead: int


class FittedValues(tf.Module):
    """A network in training, its target copy, and the mean of its recent parameters.

    Args:
      initial: `[members, parameters]` of the head. A torso is trained in place.
      optimizer: The user's, or None for AdamW.
      averaged: Whether to keep that mean. Otherwise `average` is `target`.

    Attributes:
      is_built_in: Whether it runs no user's code and no convolution, and so suits XLA.
      noise: The share of the targets' variance that recent steps could not fit.
      lasso: In the optimizer's steps, by how much the weights of a restless input shrink.
    """

    def __init__(
        self,
        function: QFunction,
        initial: tf.Tensor,
        descent: Descent,
        optimizer: Any = None,
        *,
        averaged: bool = False,
    ) -> None:
        super().__init__()
        self.function, self._descent = function, lambda: descent
        self.is_built_in = function.is_built_in and optimizer is None
        self.units = tf.Variable([0.0, float(not descent.normalize), 0.0], trainable=False)
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.noise, self.lasso = (tf.Variable(0.0, trainable=False) for _ in range(2))
        self._is_adam = optimizer is None
        # One variable for each tensor: cutting and joining a flat one took a third of each step.
        head = function.network.unflatten(initial)
        torso = [] if function.torso is None else function.torso.tensors

        def copy() -> QNetwork:
            own, shared = ([tf.Variable(x, trainable=False) for x in xs] for xs in (head, torso))
            return QNetwork(function, own, shared, self.units)

        self.online = QNetwork(function, [tf.Variable(x) for x in head], torso, self.units)
        self.target = copy()
        self.average = copy() if averaged else self.target
        self.optimizer = (
            optimizers.AdamW(tensors_of(self.online), descent.learning_rate, descent.weight_decay)
            if optimizer is None
            else optimizers.prepared(optimizer, tensors_of(self.online))
        )

    def set_gap(self, gap: tf.Tensor | float) -> None:
        self.units.assign([*tf.unstack(self.units)[:2], gap])

    def start_at(self, value: tf.Tensor) -> None:
        """Gives every state this value, if nothing has been fitted yet."""
        offset, *rest = tf.unstack(self.units)
        self.units.assign([tf.where(self.steps == 0, value, offset), *rest])

    def targets(
        self,
        values: tf.Tensor,
        allowed: tf.Tensor,
        batch: Sequences,
        gamma: float,
        handicap: tf.Tensor | float = 0.0,
        ranks: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Lambda-returns, lowered by a share of each action's shortfall (advantage learning).

        Args:
          values: `[members, places, actions]`, with the action gap, at `batch.observation`.
          allowed: There.
          handicap: `[..., time, batch]`, a part of `values` at each step that is not to be fitted.
          ranks: Another network's `values`. Its best action, which has not been chosen for its
            errors here, makes a part of each backup (van Hasselt et al., 2016).

        Returns:
          `[members, time, batch]`.
        """
        actions, (_, unit, gap) = self.function.actions, tf.unstack(self.units)
        best = by_time(actions.highest(values, allowed), batch)
        shortfall = best[:, :-1] - actions.at(by_time(values, batch)[:, :-1], batch.action)
        if ranks is not None:
            chosen = tf.reduce_sum(actions.best_shares(ranks, allowed) * values, -1)
            best += constants.DOUBLE * (by_time(chosen, batch) - best)
        true_shortfall = (1 - gap) * shortfall
        returns = targets.lambda_returns(
            best[:, :-1] - true_shortfall - handicap,
            best[:, 1:],
            batch.reward,
            gamma * batch.discount,
            targets.greedy_traces(true_shortfall, constants.TRACE_CUT * unit, constants.TRACE),
            tf.sign(batch.weight),
            self._descent().lookahead,
        )
        return returns - gap * shortfall

    def rate(self, steps: int) -> tf.Tensor:
        """How far running moments move in so many steps. At first they are plain means."""
        done = tf.cast(self.steps, tf.float32)
        return tf.maximum(steps / (done + steps), 1 - (1 - constants.SCALE_RATE) ** steps)

    def fit(
        self,
        encoded: Encoded,
        action: tf.Tensor,
        target: tf.Tensor,
        weight: tf.Tensor,
        steps: int,
        is_log: bool = False,
        prior: tf.Tensor | None = None,
    ) -> None:
        """Makes `steps` gradient steps, each on its own part of a batch of sequences.

        Args:
          encoded: Their observations.
          action: `[time, batch, ...]`.
          target: `[members, time, batch]`.
          weight: Of the squared errors; it broadcasts to that shape.
          is_log: Count against actions that were not taken, and move the target copy slowly.
          prior: `[members, places, actions]`, a fixed part of the values that the network adds to.
        """
        if self._descent().normalize:
            self._adapt_units(target, tf.sign(weight), self.rate(steps))
        self.descend(encoded, action, target, weight, steps, is_log, prior)
        if self._descent().normalize and self._is_adam:
            self._shrink(steps)
        self._follow(steps, is_log)

    def descend(
        self,
        encoded: Encoded,
        action: tf.Tensor,
        target: tf.Tensor,
        weight: tf.Tensor,
        steps: int,
        is_log: bool = False,
        prior: tf.Tensor | None = None,
    ) -> None:
        """The gradient steps of `fit`, without the change of units and of the copies."""
        offset, unit, _ = tf.unstack(self.units)
        wanted = tf.math.divide_no_nan(target - offset, unit)
        wanted, weight = (
            tf.reshape(x, [target.shape[0], -1]) for x in (wanted, weight + 0 * wanted)
        )
        action = tf.reshape(action, [-1, *action.shape[2:]])

        def one(rows: tf.Tensor) -> None:
            aims, shares = (tf.gather(x, rows, axis=1) for x in (wanted, weight))
            batch, taken = tr.take(encoded, rows), tf.gather(action, rows)
            margins = constants.LOG_MARGIN
            if is_log and prior is not None:
                fixed = tf.math.divide_no_nan(tf.gather(prior, rows, axis=1), unit)
                margins += fixed - self.function.actions.at(fixed, taken)[..., None]
            self._step(batch, taken, aims, shares, margins if is_log else None)

        if steps == 1 or isinstance(self.function.torso, RecurrentTorso):
            one(tf.range(tf.shape(wanted)[1]))
        else:
            order = tf.constant(_diagonals(*target.shape[1:]).reshape(steps, -1), tf.int32)
            repeat(steps, lambda i: one(tf.gather(order, i)))

    def _step(
        self, batch: Encoded, action: tf.Tensor, wanted: tf.Tensor, weight: tf.Tensor, margins: Any
    ) -> None:
        """With `margins`, every output is drawn to that much below the one taken."""
        trained = tensors_of(self.online)
        with tf.GradientTape() as tape:
            outputs = self.online.outputs(batch)
            taken = self.function.actions.at(outputs, action)
            losses = squares = tf.square(taken - wanted)
            if margins is not None:  # As in conservative Q-learning. It decides only the untried.
                excess = outputs - taken[..., None] + margins
                pulls = tf.where(batch.allowed, tf.square(excess), 0.0)
                losses += constants.CONSERVATISM * tf.reduce_mean(pulls, -1)
            loss = tf.reduce_sum(tf.reduce_mean(weight * losses, 1))
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        pairs = zip(map(tf.convert_to_tensor, gradients), trained, strict=True)
        self.optimizer.apply_gradients(list(pairs))
        misfit = tf.math.divide_no_nan(tf.reduce_sum(weight * squares), tf.reduce_sum(weight))
        self.noise.assign_add(constants.SCALE_RATE * (tf.minimum(misfit, 1.0) - self.noise))

    def _shrink(self, steps: int) -> None:
        """The proximal step of a group lasso on each input's weights.

        Adam divides a gradient by its noise, so this is the square-root lasso (Belloni et al.,
        2011): an input keeps its weights if the data's pull on them is significant.
        """
        if (penalties := self.function.penalties()) is None:
            return
        weights, rate = self.online.head[0], self._descent().learning_rate
        sizes = tf.sqrt(tf.reduce_mean(tf.square(weights), -1, keepdims=True))
        cuts = steps * rate * self.lasso * penalties[:, None]
        cuts = tf.where(self.function.input_scale.is_spared(sizes), 0.0, cuts)
        weights.assign(weights * tf.nn.relu(1 - tf.math.divide_no_nan(cuts, sizes)))

    def _adapt_units(self, target: tf.Tensor, weight: tf.Tensor, rate: tf.Tensor) -> None:
        """Follows the targets' mean and spread, and keeps the values (van Hasselt et al., 2016)."""
        offset, unit, gap = tf.unstack(self.units)
        mean, deviation = moved_moments(offset, unit, target, weight, rate)
        deviation = tf.maximum(deviation, _RESOLUTION * tf.abs(mean))
        self.units.assign([mean, deviation, gap])
        if self.function.is_affine:
            factor, shift = (tf.math.divide_no_nan(x, deviation) for x in (unit, offset - mean))
            for *_, weights, bias in (network.head for network in self._copies(self.online)):
                weights.assign(factor * weights)
                bias.assign(factor * bias + shift)

    def _follow(self, steps: int, is_log: bool) -> None:
        descent, done = self._descent(), self.steps.assign_add(steps)
        moves = done // descent.target_period - (done - steps) // descent.target_period
        rate = (
            min(descent.target_rate, constants.LOG_TARGET_RATE) if is_log else descent.target_rate
        )
        window = constants.AVERAGE_WINDOW * tf.cast(done, tf.float32)
        rates = 1 - (1 - rate) ** tf.cast(moves, tf.float32), steps / tf.maximum(window, steps)
        for copy, share in zip(self._copies(), rates, strict=False):
            for lagged, current in zip(tensors_of(copy), tensors_of(self.online), strict=True):
                lagged.assign_add(share * (current - lagged))

    def _copies(self, *more: QNetwork) -> list[QNetwork]:
        return [*more, self.target, *[self.average] * (self.average is not self.target)]


def by_time(values: tf.Tensor, batch: Sequences) -> tf.Tensor:
    """`[members, places, ...]`, at `batch.observation`, as `[members, time + 1, batch, ...]`."""
    return tf.reshape(values, [values.shape[0], batch.reward.shape[0] + 1, -1, *values.shape[2:]])


def tensors_of(network: QNetwork) -> list[tf.Variable]:
    return [*network.head, *network.torso]


def _diagonals(time: int, batch: int) -> np.ndarray:
    """The places of `[time, batch]`, such that each row has every sequence once, at mixed times."""
    return (np.arange(time)[:, None] + np.arange(batch)) % time * batch + np.arange(batch)
