"""The actions of each kind of spec: one integer, an array of integers, or an array of floats."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values import parabolas
from tfp_dprl.values.actions import Actions, bounds
from tfp_dprl.values.splitters import Splitter

_MOST_COMBINATIONS = 32  # So few are cheap to value one by one, which misses no interaction.


def from_spec(spec: Any, observation_spec: Any, splitter: Splitter | None, bins: int) -> Actions:
    """The actions of a spec, or a ValueError that says why it cannot be used."""
    leaves = tf.nest.flatten(spec)
    if len(leaves) != 1 or not leaves[0].shape.num_elements():
        raise ValueError(
            f"action_spec must be one array of a fixed shape, got {spec}. Join several into one "
            "bounded vector, such as Gymnasium's Box or MultiDiscrete."
        )
    (leaf,) = leaves
    if not (leaf.dtype.is_integer or leaf.dtype.is_floating):
        raise ValueError(f"Actions must be integers or floats, got {spec}. Use int32 for flags.")
    largest = float(min(leaf.dtype.max, 1e30))  # Specs say "no bound" with their dtype's limit.
    if not hasattr(leaf, "maximum") or (
        leaf.dtype.is_floating and not np.all(np.abs(bounds(leaf)) < largest)
    ):
        raise ValueError(
            f"action_spec must have finite bounds, got {spec}. Give it the range that is worth "
            "trying: a BoundedArraySpec, or in Gymnasium a Box with finite low and high."
        )
    if leaf.dtype.is_floating:
        return BoxActions(spec, observation_spec, splitter, bins)
    kind = DiscreteActions if leaf.shape.num_elements() == 1 else FactoredActions
    return kind(spec, observation_spec, splitter)


class DiscreteActions(Actions):
    """One bounded integer, which is stored counted from 0."""

    stored_spec = tr.ONE_INTEGER

    def __init__(self, spec: Any, observation_spec: Any, splitter: Splitter | None = None) -> None:
        low, high = bounds(*tf.nest.flatten(spec))
        count = int(high.item()) - int(low.item()) + 1
        super().__init__(spec, observation_spec, splitter, 1, count, count)

    def places(self, stored: tf.Tensor) -> tf.Tensor:
        return stored[..., None]

    def best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        return self._best_choices(values, observation, seed)[:, 0]


class FactoredActions(Actions):
    """An array of bounded integers, which is stored flat and counted from 0.

    Each entry is a part, unless their combinations are few enough to be the choices of one. A mask
    has a flag for each value of the first entry, then for each of the second, and so on.
    """

    def __init__(self, spec: Any, observation_spec: Any, splitter: Splitter | None = None) -> None:
        low, high = bounds(*tf.nest.flatten(spec))
        sizes = [int(top) - int(bottom) + 1 for bottom, top in zip(low, high, strict=True)]
        self._are_joint = math.prod(sizes) <= _MOST_COMBINATIONS
        shape = (1, math.prod(sizes)) if self._are_joint else (len(sizes), max(sizes))
        super().__init__(spec, observation_spec, splitter, *shape, sum(sizes))
        self.stored_spec = tf.TensorSpec([len(sizes)], tf.int32)
        self._sizes = np.array(sizes, np.int32)
        self._strides = np.ones_like(self._sizes)
        if self._are_joint:
            self._strides[:-1] = np.cumprod(sizes[:0:-1])[::-1]

    def allowed(self, observation: Any) -> tf.Tensor:
        # `[entries, choices]`: the value that a choice gives an entry, and its place in a mask.
        digits = np.arange(self.choices) // self._strides[:, None]
        exists = self._are_joint | (digits < self._sizes[:, None])
        flags = digits % self._sizes[:, None] + (np.cumsum(self._sizes) - self._sizes)[:, None]
        allowed = tf.broadcast_to(exists, [tr.batch_size(observation), *exists.shape])
        if self.has_mask:
            allowed &= tf.gather(super().allowed(observation), flags, axis=1)
        return tf.reduce_all(allowed, 1) if self._are_joint else self._joined(allowed)

    def places(self, stored: tf.Tensor) -> tf.Tensor:
        if self._are_joint:
            return tf.reduce_sum(stored * self._strides, -1, keepdims=True)
        return stored + self.choices * tf.range(self.parts)

    def best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        return self._best_choices(values, observation, seed) // self._strides % self._sizes


class BoxActions(Actions):
    """An array of bounded floats, which is stored flat. Each entry is a part.

    Its choices are `bins` evenly spaced points, both bounds among them. Between those, a value lies
    on the parabola through the nearest three, so the best action can be anywhere.
    """

    def __init__(
        self, spec: Any, observation_spec: Any, splitter: Splitter | None, bins: int
    ) -> None:
        if splitter is not None:
            raise ValueError(
                "A mask needs integer actions. With continuous ones, leave out "
                "observation_and_action_constraint_splitter, and clip them in the environment."
            )
        size = tf.nest.flatten(spec)[0].shape.num_elements()
        super().__init__(spec, observation_spec, None, size, bins, 0)
        self.stored_spec = tf.TensorSpec([size], tf.float32)
        powers = np.vander(np.linspace(-1, 1, bins), 3)
        self._parabola = (powers @ np.linalg.pinv(powers)).astype(np.float32)

    def values_of(self, outputs: tf.Tensor) -> tf.Tensor:
        """Also mixed, so that like choices learn from each other."""
        detail = constants.ACTION_DETAIL
        mixing = detail * np.eye(self.choices, dtype=np.float32) + (1 - detail) * self._parabola
        by_part = tf.reshape(super().values_of(outputs), [-1, self.choices])
        return tf.reshape(by_part @ mixing, tf.shape(outputs))

    @property
    def vector_size(self) -> int:
        return self.parts

    def as_vector(self, stored: tf.Tensor) -> tf.Tensor:
        return self._in_bins(stored) - (self.choices - 1) / 2

    def places(self, stored: tf.Tensor) -> tf.Tensor:
        nearest = tf.cast(self._in_bins(stored) + 0.5, tf.int32)
        return nearest + self.choices * tf.range(self.parts)

    def best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        by_part = tf.reshape(values, [-1, self.parts, self.choices])
        return self._from_bins(
            parabolas.peak(by_part, self._best_choices(values, observation, seed))
        )

    def shifted(self, stored: tf.Tensor, errors: tf.Tensor, noise: Any, seed: Any) -> tf.Tensor:
        # An action that the state decides tells nothing of its neighbours: a peak would stay put.
        shifts = constants.ACTION_SHIFT * tf.tanh(
            tf.gather(errors, self.places(stored), batch_dims=1)
        )
        shifts += noise * (self.choices - 1) * tf.random.stateless_normal(tf.shape(shifts), seed)
        return self._from_bins(self._in_bins(stored) + shifts)

    def sample(self, observation: Any, seed: tf.Tensor) -> tf.Tensor:
        shape = [tr.batch_size(observation), self.parts]
        return self._from_bins((self.choices - 1) * _seeds.uniform(shape, seed))

    @property
    def _origin(self) -> tf.Tensor:
        return tf.zeros([])

    def _played(self, stored: tf.Tensor) -> tf.Tensor:
        # In the spec's own precision, where a bound may round another way than in float32.
        return tf.maximum(tf.minimum(tf.cast(stored, self._leaf.dtype), self._high), self._low)

    def shares(self, stored: tf.Tensor) -> tf.Tensor:
        return self._joined(parabolas.shares(self._in_bins(stored), self.choices)) / self.parts

    def _tops(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        by_part = self._by_part(values)
        return tf.reduce_sum(by_part * self._peak_shares(by_part), -1)

    def best_shares(self, values: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        return self._joined(self._peak_shares(self._by_part(values))) / self.parts

    def _peak_shares(self, by_part: tf.Tensor) -> tf.Tensor:
        peak = parabolas.peak(tf.stop_gradient(by_part), tf.argmax(by_part, -1, tf.int32))
        return parabolas.shares(peak, self.choices)

    def _in_bins(self, stored: tf.Tensor) -> tf.Tensor:
        low, high = self._as_stored(self._low), self._as_stored(self._high)
        share = tf.math.divide_no_nan(stored - low, high - low)
        return (self.choices - 1) * tf.clip_by_value(share, 0, 1)

    def _from_bins(self, position: tf.Tensor) -> tf.Tensor:
        low, high = self._as_stored(self._low), self._as_stored(self._high)
        share = position / (self.choices - 1)
        return tf.maximum(tf.minimum((1 - share) * low + share * high, high), low)
