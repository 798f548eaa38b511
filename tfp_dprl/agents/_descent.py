"""Gradient descent on squared TD errors, for the posteriors that fit by optimisation."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._assertions import require
from tfp_dprl.rl._loops import repeat, when
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior
from tfp_dprl.rl.values import Member, ValueModel

STEPS_PER_CALL = 8  # Enough to hide the cost of a call, and few enough to hold their minibatches.

# The network's unit is this many deviations of its targets, so the steps of an optimizer stay
# small beside the differences that matter. It and the offset move this share of the way a fit.
_UNIT_IN_DEVIATIONS = 1.5
_UNIT_RATE = 0.1
_SMALLEST_UNIT = 0.03  # Of the largest value that a single target may bring in.

_CAUTION = 0.3  # See `targets.next_value`. With more, the values of a noisy task are too low.

# On a log, every action is also drawn towards a unit below the one that was taken, with this
# weight. That decides the value of one that nobody tried. Ten times as much favours the most tried.
_WARINESS = 0.003

# Fast targets carry a discovery back at once, and later let errors feed on themselves. So where
# rewards are plentiful their rate halves in this many steps, and falls on to the slow one. A log
# has the slow one from the start: no new data will correct the values at its edge.
_STEPS_TO_SLOW, _SLOW_RATE = 3000, 0.05


class TargetRule(NamedTuple):
    """How targets are made; see the agents' `Settings`."""

    gamma: float
    period: int
    rate: float
    gap: float


def draw_by_weight(weights: tf.Tensor, shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    """Indices with probability proportional to `weights`, stratified along the last axis."""
    edges = tf.cumsum(tf.cast(weights, tf.float64))
    size = shape[-1]
    points = tf.range(size, dtype=tf.float64) + tf.random.stateless_uniform(
        shape, seed, dtype=tf.float64
    )
    found = tf.searchsorted(edges, tf.reshape(points, [-1]) * edges[-1] / size, side="right")
    return tf.reshape(tf.minimum(found, tf.size(weights) - 1), shape)


class TdDescent(tf.Module):
    """Networks in training, their lagged copies, their unit, and an optimizer.

    Args:
      model: The value model.
      initial: `[members, the network's parameters]`.
      optimizer: The user's, or None for Adam.
      learning_rate: Of that Adam.
      weight_decay: Of that Adam, as in AdamW, times `plenty`.
      rule: How targets are made.
      unit: The value that an output of 1 stands for at first.

    Attributes:
      limits: The range to which the next state's value is clipped.
      gap: The share of its action's shortfall by which a target is lowered; at first, `rule`'s.
      caution: From 0 to 1, how far to guard against values that are too high.
      plenty: From 0 to 1, how plentiful rewards or graded costs are. `age` sums it over steps.
    """

    def __init__(
        self,
        model: ValueModel,
        initial: tf.Tensor,
        optimizer: Any,
        *,
        learning_rate: float,
        weight_decay: float,
        rule: TargetRule,
        unit: float,
    ) -> None:
        super().__init__()
        self.model, self._rule = model, rule
        self._decay = learning_rate * weight_decay if optimizer is None else 0.0

        # One variable per tensor: cutting and joining a flat one took a third of each step.
        def cut(trainable: bool) -> list[tf.Variable]:
            return [tf.Variable(x, trainable=trainable) for x in model.network.unflatten(initial)]

        self.current, self.lagged = cut(True), cut(False)
        self.lagged_torso = [tf.Variable(v, trainable=False) for v in model.shared]
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.offset, self.unit = (tf.Variable(float(x), trainable=False) for x in (0, unit))
        self.limits = tf.Variable([-math.inf, math.inf], trainable=False)
        self.caution = tf.Variable(1.0, trainable=False)
        self.plenty, self.age = (tf.Variable(0.0, trainable=False) for _ in range(2))
        self.gap = tf.Variable(float(rule.gap), trainable=False)
        self.target_moments = tf.Variable([0.0, 0.0], trainable=False)
        if optimizer is not None and not hasattr(optimizer, "apply_gradients"):
            raise ValueError(f"optimizer must be a Keras or tf.compat.v1 one, got {optimizer!r}.")
        self.optimizer = optimizer or tf.compat.v1.train.AdamOptimizer(learning_rate)
        # Makes the optimizer's variables now: a graph loop cannot, and a checkpoint needs them.
        self.optimizer.apply_gradients([(tf.zeros_like(v), v) for v in self._trained()])
        # XLA's batched matrix products are slower than TensorFlow's own.
        uses_xla = model.suits_xla and optimizer is None and initial.shape[0] == 1
        self._compiled = tf.function(self._steps, autograph=False, jit_compile=uses_xla)

    def members(self, drawn: tf.Tensor) -> tf.Tensor:
        """The averaged networks, with `drawn`, as members. Refused if they have diverged."""
        trained = tf.concat([tr.flat_rows(v) for v in self._averaged()], 1)
        with require(
            tf.math.is_finite(tf.reduce_sum(trained)),
            "The Q-network diverged. Lower the learning rate, or keep normalize=True.",
        ):
            return self.as_members(
                trained, tf.broadcast_to(drawn, [trained.shape[0], drawn.shape[1]])
            )

    def as_members(self, trained: tf.Tensor, drawn: tf.Tensor) -> tf.Tensor:
        """Any parameters, in the present units."""
        ones = tf.ones([trained.shape[0], 1])
        offset, unit, gap = (x * ones for x in (self.offset, self.unit, self.gap))
        return Member(offset, unit, gap, trained, drawn).flat()

    def restart_at(self, trained: tf.Tensor) -> None:
        """Moves the averaged networks there, by moving each and its lagged copy alike."""
        pairs = zip(self.model.network.unflatten(trained), self._averaged(), strict=True)
        for current, lagged, (wanted, now) in zip(self.current, self.lagged, pairs, strict=True):
            lagged.assign_add(wanted - now)
            current.assign(wanted + (current - now))

    def adapt_unit(self, largest: tf.Tensor) -> None:
        """Follows the mean and spread of the targets, and keeps the values as they are.

        That is PopArt (van Hasselt et al., 2016). `largest` is the size of a reward or prior value.
        """
        if not self.model.is_affine:  # Its values cannot be kept, so nothing may depend on them.
            self.unit.assign(largest)
            return
        mean, deviation = tf.unstack(self.target_moments)
        wanted = tf.maximum(_UNIT_IN_DEVIATIONS * deviation, _SMALLEST_UNIT * largest)
        is_first = self.steps == 0
        rate = tf.where(is_first | (wanted > 2 * self.unit), 1.0, _UNIT_RATE)
        factor = (self.unit / wanted) ** rate
        shift = tf.where(is_first, 0.0, _UNIT_RATE * (mean - self.offset))
        unit = self.unit.assign(self.unit / factor)
        self.offset.assign_add(shift)
        factor = tf.where(is_first, 1.0, factor)
        for *_, weights, bias in (self.current, self.lagged):
            weights.assign(factor * weights)
            bias.assign(factor * bias - shift / unit)

    def step(
        self, batch: tr.Transition, weights: tf.Tensor, drawn: tf.Tensor, wary: bool = False
    ) -> None:
        """Makes one step per minibatch.

        Args:
          batch: `steps * size` transitions, one minibatch after another.
          weights: `[steps, members or 1, size]`, by which squared errors are summed.
          drawn: The members' parameters that are not trained.
          wary: Count against what the data have not tried, where otherwise the prior speaks for it.
        """
        self._compiled(batch, weights, drawn, wary)

    def _steps(
        self, batch: tr.Transition, weights: tf.Tensor, drawn: tf.Tensor, wary: bool
    ) -> None:
        model, rule, layout = self.model, self._rule, self.model.actions.layout
        steps, size = weights.shape[0], weights.shape[2] or tf.shape(weights)[2]
        before, after = model.prepare(batch.observation), model.prepare(batch.next_observation)
        offset, unit, gap = (x.read_value() for x in (self.offset, self.unit, self.gap))
        odds, prior_value = tf.zeros_like(batch.reward)[:, None], tf.zeros([])
        if isinstance(model, ValuesWithLocalPrior) and not wary:
            vectors = model.many_vectors(batch.next_observation)
            odds = model.odds(model.leverages(drawn, vectors)[0], vectors, ahead=True)
            prior_value = model.prior_value.read_value()

        def descend(i: tf.Tensor) -> None:
            def now(rows: Any) -> Any:
                return inputs.map_rows(
                    lambda x: tf.reshape(x, [steps, size, *x.shape[1:]])[i], rows
                )

            def next_values(tensors: list[tf.Variable]) -> tf.Tensor:
                outputs = model.outputs(list(tensors), drawn, ahead)
                values = offset + unit * targets.narrowed(outputs, now(after.allowed), gap, layout)
                return targets.mixed(values, now(odds), prior_value)

            self._follow(wary)
            ahead = model.features(now(after.inputs), self.lagged_torso)
            lagged = next_values(self.lagged)
            current = next_values(self.current) if wary or rule.rate < 1 else lagged
            caution = _CAUTION * self.caution
            value = targets.next_value(current, lagged, now(after.allowed), caution, layout)
            value = tf.clip_by_value(value, self.limits[0], self.limits[1])
            returns = now(batch.reward) + rule.gamma * now(batch.discount) * value
            with tf.GradientTape() as tape:
                here = model.features(now(before.inputs), model.shared)
                outputs = model.outputs(list(self.current), drawn, here)
                lowering = gap * targets.shortfalls(outputs, now(before.allowed), layout)
                fitted = model.actions.at(outputs + tf.stop_gradient(lowering), now(batch.action))
                loss = tf.reduce_sum(weights[i] * (fitted - (returns - offset) / unit) ** 2)
                if wary:
                    taken = model.actions.at(outputs, now(batch.action))[..., None]
                    pulls = tf.where(now(before.allowed), (outputs - taken + 1) ** 2, 0.0)
                    loss += _WARINESS * tf.reduce_sum(weights[i] * tf.reduce_mean(pulls, -1))
            gradients = tape.gradient(
                loss, self._trained(), unconnected_gradients=tf.UnconnectedGradients.ZERO
            )
            dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
            self.optimizer.apply_gradients(list(zip(dense, self._trained(), strict=True)))
            for matrix in (v for v in self.current if self._decay and v.shape.rank > 2):
                matrix.assign((1 - self._decay * self.plenty) * matrix)
            shares = tf.math.divide_no_nan(weights[i], tf.reduce_sum(weights[i] + 0 * returns))
            mean = tf.reduce_sum(shares * returns)
            deviation = unit * tf.sqrt(tf.reduce_sum(shares * ((returns - mean) / unit) ** 2))
            self.target_moments.assign([mean, deviation])

        if steps == 1:
            descend(0)
        else:
            repeat(steps, descend)

    def _trained(self) -> list[tf.Variable]:
        return [*self.current, *self.model.shared]

    def _averaged(self) -> list[tf.Tensor]:
        """The networks, drawn towards their lagged copies as those slow down.

        A slow copy is the mean of many steps, without the noise that their minibatches leave.
        """
        share = self.age / (self.age + _STEPS_TO_SLOW)
        return [v + share * (lag - v) for v, lag in zip(self.current, self.lagged, strict=True)]

    def _follow(self, wary: bool) -> None:
        """Counts a step, and moves the lagged networks if it is their turn."""
        rate = self._rule.rate
        if wary:
            rate = min(rate, _SLOW_RATE)
        elif rate < 1:
            age = self.age.assign_add(self.plenty) / _STEPS_TO_SLOW
            rate = tf.maximum(rate / (1 + age), min(rate, _SLOW_RATE))

        def move() -> None:
            copies = [*self.lagged, *self.lagged_torso]
            for lagged, current in zip(copies, self._trained(), strict=True):
                lagged.assign_add(rate * (current - lagged))

        when((self.steps.assign_add(1) - 1) % self._rule.period == 0, move)
