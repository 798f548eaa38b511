"""Running estimates of how large observations and returns are. Specs seldom say."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl.frames import Frames
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.transitions import Transition, flat_rows

_MAX_CATEGORIES = 4096

# Costs that no one reward repays count this many times: a prior worth only what the
# agent has spent would never make it worth spending that again. Where nearly every step
# costs something, there is no cheaper way to fall back on, and they count once.
_UNREPAID_COST_FACTOR = 3.0
_FREE_STEPS_SHARE = 0.1

# An episode that outlasts this much discounting counts as starting again.
_FORGOTTEN = 1e-5


def _num_categories(spec: tf.TensorSpec) -> int:
    """How many values a bounded integer scalar can take; 0 for any other spec."""
    if spec.shape.rank or not spec.dtype.is_integer or not hasattr(spec, "maximum"):
        return 0
    count = int(spec.maximum) - int(spec.minimum) + 1
    return count if count <= _MAX_CATEGORIES else 0


class Features(tf.Module):
    """Observations as float vectors, with the range seen so far scaled into [-1, 1].

    Zero stays zero wherever the range includes it, so indicators pass unchanged. A bounded
    integer scalar, such as Gym's `Discrete`, names a state and becomes one-hot.
    """

    def __init__(self, spec: Any) -> None:
        super().__init__()
        self._specs = tuple(tf.nest.flatten(spec))
        self.size = sum(_num_categories(s) or s.shape.num_elements() for s in self._specs)
        self._low, self._high, self._offset, self._reach = (
            tf.Variable(tf.fill([self.size], value), trainable=False)
            for value in (np.inf, -np.inf, 0.0, 1.0)
        )

    def __call__(self, observation: Any) -> tf.Tensor | OneHot:
        if isinstance(observation, OneHot):
            return observation
        # A division: TensorFlow's reciprocal of 1 is not 1, and one-hot must stay one-hot.
        return (self._unscaled(observation) - self._offset) / self._reach

    def observe(self, observation: Any) -> None:
        """Widens the range to cover a batch of observations."""
        values = self._unscaled(observation)
        low = self._low.assign(tf.minimum(self._low, tf.reduce_min(values, 0)))
        high = self._high.assign(tf.maximum(self._high, tf.reduce_max(values, 0)))
        offset = tf.where(high > low, tf.minimum(tf.maximum(0.0, low), high), 0.0)
        reach = tf.maximum(high - offset, offset - low)
        self._offset.assign(offset)
        self._reach.assign(tf.where(reach > 1e-20, reach, 1.0))

    def _unscaled(self, observation: Any) -> tf.Tensor:
        columns = []
        for leaf, spec in zip(tf.nest.flatten(observation), self._specs, strict=True):
            if categories := _num_categories(spec):
                columns.append(tf.one_hot(tf.cast(leaf, tf.int64) - int(spec.minimum), categories))
            else:
                columns.append(flat_rows(tf.cast(leaf, tf.float32)))
        return tf.concat(columns, 1)


def value_range(batch: Transition, gamma: float) -> tf.Tensor:
    """The least and the most that a value can be in any model made of these transitions.

    A target `r + g * V` is a weighted mean of `V` and `r / (1 - g)`, so no fixed point lies
    outside the range of the latter.
    """
    stopping = 1 - gamma * batch.discount
    worth = tf.where(batch.reward == 0, 0.0, batch.reward / stopping)
    return tf.stack([tf.reduce_min(worth), tf.reduce_max(worth)])


def widest(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """The range that covers two ranges."""
    return tf.stack([tf.minimum(first[0], second[0]), tf.maximum(first[1], second[1])])


class ReturnScale(tf.Module):
    """Estimates the size of returns from the largest gain and the largest cost so far.

    A gain is one reward, or a discounted return from the start of an episode. The best
    state may be worth far more than the start, but a prior above that would keep luring
    the agent away from it. The estimate is proportional to the rewards, so their unit
    does not matter.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma
        # For each environment: the fading sum, the return from the start, and its discount.
        self._running = Resizable(tf.float32, [3])
        self._gain_cost_and_reward = tf.Variable([0.0, 0.0, 0.0], trainable=False)
        self._free_and_all_steps = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        self._sums = tf.Variable([0.0, 0.0], dtype=tf.float64, trainable=False)

    def value(self) -> tf.Tensor:
        """1 until a reward other than 0 has been seen."""
        gain, cost, reward = tf.unstack(self._gain_cost_and_reward)
        free, steps = tf.unstack(self._free_and_all_steps)
        avoidable = tf.minimum(
            tf.cast(free / tf.maximum(steps, 1), tf.float32) / _FREE_STEPS_SHARE, 1
        )
        unrepaid = avoidable * _UNREPAID_COST_FACTOR * (cost - reward)
        scale = tf.reduce_max([gain, cost, reward, unrepaid])
        return tf.where(scale > 0, scale, 1.0)

    def observe_frames(self, frames: Frames) -> None:
        """Follows the discounted sums of each environment's rewards within its episode."""
        rewards = tf.where(frames.acted, frames.reward, 0.0)

        def add(sums: list[tf.Tensor], frame: tuple[tf.Tensor, tf.Tensor]) -> list[tf.Tensor]:
            (fading, from_start, discount), (starts, reward) = sums, frame
            restarts = starts | (discount < _FORGOTTEN)
            discount = tf.where(restarts, 1.0, self._gamma * discount)
            return [
                tf.where(starts, 0.0, self._gamma * fading) + reward,
                tf.where(restarts, 0.0, from_start) + discount * reward,
                discount,
            ]

        self._running.grow(tf.shape(rewards)[0])
        sums = tf.scan(
            add,
            (tf.transpose(frames.starts_episode), tf.transpose(rewards)),
            tf.unstack(self._running.read(), 3, 1),
        )
        self._running.assign(tf.stack([part[-1] for part in sums], 1))
        self._record(sums[1], -sums[0], rewards, frames.acted)

    def observe_sample(self, batch: Transition, valid: tf.Tensor) -> None:
        """Without episodes to follow, takes single rewards and mean reward times horizon."""
        reward = tf.where(valid, batch.reward, 0.0)
        stopping = tf.where(valid, 1 - self._gamma * batch.discount, 0.0)
        sums = self._sums.assign_add(tf.cast(tf.reduce_sum([reward, stopping], 1), tf.float64))
        typical = tf.cast(sums[0] / tf.maximum(sums[1], 1.0), tf.float32)
        self._record(typical, -tf.minimum(reward, typical), reward, valid)

    def _record(
        self, gains: tf.Tensor, costs: tf.Tensor, rewards: tf.Tensor, is_step: tf.Tensor
    ) -> None:
        steps = [tf.math.count_nonzero(x) for x in (is_step & (rewards >= 0), is_step)]
        self._free_and_all_steps.assign_add(steps)
        extremes = [tf.reduce_max(x) for x in (gains, costs, rewards)]
        self._gain_cost_and_reward.assign(tf.maximum(self._gain_cost_and_reward, extremes))
