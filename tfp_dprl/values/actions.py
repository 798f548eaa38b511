"""The actions that an agent chooses among, and which of them an observation allows.

An action has one or more *parts*, each with the same number of *choices*. A network gives a value
for every choice of every part, and an action is worth the mean over its parts (Seyde et al., 2023).
So the best action is the best choice in each, at a cost that is linear in their number.
"""

import abc
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.splitters import Splitter, network_input_spec

_MOST_VALUES = 65_536


class Actions(abc.ABC):
    """Maps between values, actions as they are stored, and actions as the environment takes them.

    Args:
      spec: The action spec.
      observation_spec: The spec of what `splitter` takes.
      splitter: Maps observations to the network's input and a mask of allowed actions.
      parts: Of an action.
      choices: In each part.
      mask_size: The length of a mask.

    Attributes:
      count: The number of values, `parts * choices`.
      stored_spec: Of an action in a `Transition`.
      input_spec: What the splitter leaves of an observation for the network.
    """

    stored_spec: tf.TensorSpec

    def __init__(
        self,
        spec: Any,
        observation_spec: Any,
        splitter: Splitter | None,
        parts: int,
        choices: int,
        mask_size: int,
    ) -> None:
        self.spec, self.parts, self.choices, self.count = spec, parts, choices, parts * choices
        if not 1 <= self.count <= _MOST_VALUES:
            raise ValueError(
                f"action_spec must allow 1 to {_MOST_VALUES:,} actions, counting each entry of a "
                f"vector apart; got {self.count:,}."
            )
        (self._leaf,) = tf.nest.flatten(spec)
        self._low, self._high = bounds(self._leaf)
        self._observation_spec, self._splitter = observation_spec, splitter
        self.input_spec = network_input_spec(observation_spec, mask_size, splitter)

    @property
    def has_mask(self) -> bool:
        return self._splitter is not None

    def network_input(self, observation: Any) -> Any:
        observation = tr.dense(tr.present(observation), self._observation_spec)
        return observation if self._splitter is None else self._splitter(observation)[0]

    def allowed(self, observation: Any) -> tf.Tensor:
        """Which choices may be made, `[batch, count]`."""
        if self._splitter is None:
            return tf.fill([tr.batch_size(observation), self.count], True)
        observation = tr.dense(tr.present(observation), self._observation_spec)
        return tf.cast(self._splitter(observation)[1], tf.bool)

    def stored(self, action: Any) -> tf.Tensor:
        """The environment's actions as a `Transition` holds them, with the same outer axes."""
        (leaf,) = tf.nest.flatten(action)
        outer = tf.shape(leaf)[: leaf.shape.rank - self._leaf.shape.rank]
        shape = tf.concat([outer, tf.constant(self.stored_spec.shape.as_list(), tf.int32)], 0)
        return tf.reshape(tf.cast(leaf, self.stored_spec.dtype), shape) - self._origin

    def in_spec(self, stored: tf.Tensor, outer: tf.Tensor) -> Any:
        """A batch of stored actions as the environment takes them, with these outer axes."""
        shape = tf.concat([outer, tf.constant(self._leaf.shape.as_list(), tf.int32)], 0)
        return tf.nest.pack_sequence_as(self.spec, [tf.reshape(self._played(stored), shape)])

    def in_bounds(self, stored: tf.Tensor) -> tf.Tensor:
        """For each entry."""
        low, high = (self._as_stored(bound) - self._origin for bound in (self._low, self._high))
        return (stored >= low) & (stored <= high)

    def describe_bounds(self) -> str:
        return f"{self._leaf.minimum.tolist()} to {self._leaf.maximum.tolist()}"

    @abc.abstractmethod
    def places(self, stored: tf.Tensor) -> tf.Tensor:
        """Which of the `count` values each part's choice has, `[..., parts]`."""

    def values_of(self, outputs: tf.Tensor) -> tf.Tensor:
        """The values that a network's `[..., count]` outputs stand for.

        The best action collects the largest error of every part, and a backup hands that on. So
        with several parts the advantages get a low gain, at which their errors stay small.
        """
        if self.parts == 1:
            return outputs
        by_part = tf.reshape(outputs, [-1, self.choices])
        mean = tf.reduce_mean(by_part, 1, keepdims=True)
        return tf.reshape(mean + constants.PART_GAIN * (by_part - mean), tf.shape(outputs))

    def at(self, values: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        """The value of one action in each row of `[..., count]` values."""
        return tf.reduce_sum(values * self.shares(stored), -1)

    def shares(self, stored: tf.Tensor) -> tf.Tensor:
        """What each value counts for in that of an action, `[..., count]`."""
        return self.nearest(stored) / self.parts

    def nearest(self, stored: tf.Tensor) -> tf.Tensor:
        """`[..., count]`: 1 for each part's nearest choice, and otherwise 0."""
        return self._joined(tf.one_hot(self.places(stored) % self.choices, self.choices))

    @property
    def vector_size(self) -> int:
        return self.count

    def as_vector(self, stored: tf.Tensor) -> tf.Tensor:
        """`[batch, vector_size]`, for a network's input."""
        return self.nearest(stored)

    def highest(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """The value of the best allowed action in each row; 0 if none is allowed."""
        return tf.reduce_mean(self._tops(values, allowed), -1)

    def shortfalls(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """How far each choice falls short of the best allowed one of its part."""
        return self._joined(self._tops(values, allowed)[..., None] - self._by_part(values))

    def narrowed(self, values: tf.Tensor, allowed: tf.Tensor, gap: tf.Tensor | float) -> tf.Tensor:
        """True values, from ones whose shortfalls advantage learning has divided by 1 - `gap`.

        Data cannot say how a value divides among parts, so the best choice of each is given that
        of the best action.
        """
        tops = self._tops(values, allowed)[..., None]
        best = tf.reduce_mean(tops, -2, keepdims=True)
        return self._joined(best - (1 - gap) * (tops - self._by_part(values)))

    def best_shares(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """The `shares` of the best allowed action in each row."""
        best = tf.argmax(self._by_part(tf.where(allowed, values, -math.inf)), -1)
        return self._joined(tf.one_hot(best, self.choices)) / self.parts

    def ranked_first(
        self, values: tf.Tensor, ranks: tf.Tensor, allowed: tf.Tensor, lead: float
    ) -> tf.Tensor:
        """Lowers `values` until the best action by `ranks` keeps this share of its lead."""
        shares = self.best_shares(ranks, allowed)
        tops = self.parts * tf.reduce_sum(self._by_part(shares * values), -1, keepdims=True)
        ceiling = self._joined(tops - lead * self._by_part(self.shortfalls(ranks, allowed)))
        return tf.where(shares == 0, tf.minimum(values, ceiling), values)

    @abc.abstractmethod
    def best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        """The allowed action of highest value in each row. With a seed, ties break at random."""

    def shifted(self, stored: tf.Tensor, errors: tf.Tensor, noise: Any, seed: Any) -> tf.Tensor:
        """Actions that can move by a little, moved by their choices' `errors` and by noise."""
        return stored

    def sample(self, observation: Any, seed: tf.Tensor) -> tf.Tensor:
        """An allowed action for each observation, uniformly."""
        return self.best(tf.zeros([tr.batch_size(observation), self.count]), observation, seed)

    def chances(self, values: tf.Tensor, observation: Any) -> tf.Tensor:
        """How likely `best` with a seed is to make each choice, of `[members, batch, count]`."""
        values = tf.where(self.allowed(observation), values, -math.inf)
        by_part = tf.reshape(values, [tf.shape(values)[0], -1, self.parts, self.choices])
        is_best = tf.cast(by_part == tf.reduce_max(by_part, -1, keepdims=True), tf.float32)
        return self._joined(is_best / tf.reduce_sum(is_best, -1, keepdims=True))

    def allows_any(self, observation: Any) -> tf.Tensor:
        """Whether each observation leaves a choice in every part."""
        by_part = tf.reshape(self.allowed(observation), [-1, self.parts, self.choices])
        return tf.reduce_all(tf.reduce_any(by_part, 2), 1)

    def permits(self, observation: Any, stored: tf.Tensor) -> tf.Tensor:
        """Whether each observation allows its action."""
        allowed = tf.gather(self.allowed(observation), self.places(stored), batch_dims=1)
        return tf.reduce_all(allowed, 1)

    @property
    def _origin(self) -> tf.Tensor:
        """What is stored as 0."""
        return self._as_stored(self._low)

    def _as_stored(self, entries: np.ndarray) -> tf.Tensor:
        return tf.constant(entries.reshape(self.stored_spec.shape), self.stored_spec.dtype)

    def _played(self, stored: tf.Tensor) -> tf.Tensor:
        return tf.cast(stored + self._origin, self._leaf.dtype)

    def _tops(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """The best allowed value in each part, `[..., parts]`."""
        tops = tf.reduce_max(self._by_part(tf.where(allowed, values, -math.inf)), -1)
        return tf.where(tops == -math.inf, 0.0, tops)

    def _by_part(self, values: tf.Tensor) -> tf.Tensor:
        """`[..., count]` as `[..., parts, choices]`."""
        if self.parts == 1:
            return tf.expand_dims(values, -2)
        return tf.reshape(values, [*tf.unstack(tf.shape(values))[:-1], self.parts, self.choices])

    def _joined(self, by_part: tf.Tensor) -> tf.Tensor:
        """`[..., parts, choices]` as `[..., count]`."""
        if self.parts == 1:
            return tf.squeeze(by_part, -2)
        return tf.reshape(by_part, [*tf.unstack(tf.shape(by_part))[:-2], self.count])

    def _best_choices(self, values: tf.Tensor, observation: Any, seed: Any) -> tf.Tensor:
        """`[batch, parts]`."""
        values = tf.reshape(
            tf.where(self.allowed(observation), values, -math.inf), [-1, self.parts, self.choices]
        )
        if seed is not None:
            is_best = values == tf.reduce_max(values, 2, keepdims=True)
            values = tf.where(is_best, _seeds.uniform(tf.shape(values), seed), -1.0)
        return tf.argmax(values, 2, tf.int32)


def bounds(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of each entry, flat."""
    low, high = (np.broadcast_to(x, leaf.shape).ravel() for x in (leaf.minimum, leaf.maximum))
    return low, high
