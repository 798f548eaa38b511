"""The actions that an agent chooses among, and which of them an observation allows.

An action has one or more *parts*, each with the same number of *choices*. A network gives a value
for every choice of every part, and an action is worth the mean over its parts (Seyde et al., 2023).
So the best action is the best choice in each, at a cost that is linear in their number.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values import parabolas

Splitter: TypeAlias = Callable[[Any], tuple[Any, tf.Tensor]]

_MOST_VALUES = 65_536
_MOST_COMBINATIONS = 32  # So few are cheap to value one by one, which misses no interaction.


def from_spec(spec: Any, observation_spec: Any, splitter: Splitter | None, bins: int) -> "Actions":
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
        leaf.dtype.is_floating and not np.all(np.abs(_bounds(leaf)) < largest)
    ):
        raise ValueError(
            f"action_spec must have finite bounds, got {spec}. Give it the range that is worth "
            "trying: a BoundedArraySpec, or in Gymnasium a Box with finite low and high."
        )
    if leaf.dtype.is_floating:
        return BoxActions(spec, observation_spec, splitter, bins)
    kind = DiscreteActions if leaf.shape.num_elements() == 1 else FactoredActions
    return kind(spec, observation_spec, splitter)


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
        self._low, self._high = _bounds(self._leaf)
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


class DiscreteActions(Actions):
    """One bounded integer, which is stored counted from 0."""

    stored_spec = tr.ONE_INTEGER

    def __init__(self, spec: Any, observation_spec: Any, splitter: Splitter | None = None) -> None:
        low, high = _bounds(*tf.nest.flatten(spec))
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
        low, high = _bounds(*tf.nest.flatten(spec))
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


def _bounds(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of each entry, flat."""
    low, high = (np.broadcast_to(x, leaf.shape).ravel() for x in (leaf.minimum, leaf.maximum))
    return low, high


def network_input_spec(observation_spec: Any, mask_size: int, splitter: Splitter | None) -> Any:
    """Traces the splitter, to check it and to learn what it leaves for the network."""
    if splitter is None:
        return observation_spec
    specs = tf.nest.flatten(observation_spec)
    found = {}

    def split(*leaves: tf.Tensor) -> None:
        inputs, mask = splitter(tf.nest.pack_sequence_as(observation_spec, leaves))
        # A leaf that is handed on untouched keeps its bounds.
        untouched = {id(leaf): spec for leaf, spec in zip(leaves, specs, strict=True)}
        found["mask"] = tf.convert_to_tensor(mask).shape
        found["spec"] = tf.nest.map_structure(
            lambda x: untouched.get(id(x), tf.TensorSpec(x.shape[1:], x.dtype)), inputs
        )

    try:
        tf.function(split, autograph=False).get_concrete_function(
            *(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in specs)
        )
    except Exception as error:
        raise ValueError(
            "observation_and_action_constraint_splitter cannot be traced, and the agent runs it "
            "in a graph. It must map a batch of observations to (network input, mask) with "
            f"TensorFlow operations alone: no NumPy, no Python `if` on values. Cause: {error}"
        ) from error
    if not found["mask"].is_compatible_with([None, mask_size]):
        raise ValueError(
            f"observation_and_action_constraint_splitter gave a mask of shape {found['mask']}; "
            f"it must be [batch, {mask_size}], with one entry per action, "
            "or for a vector of actions one per value of each entry."
        )
    return found["spec"]
