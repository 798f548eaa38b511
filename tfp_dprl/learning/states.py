"""Distributions over states, from which base measures over transitions are built."""

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import transitions as tr


class States(abc.ABC):
    """A distribution over observations, which may depend on those seen so far."""

    def _check(self, spec: Any) -> None:  # noqa: B027
        """Raises a ValueError if it cannot give observations of this spec."""

    @abc.abstractmethod
    def _sample(self, count: tf.Tensor, spec: Any, seen: Any, seed: tf.Tensor) -> Any:
        """Draws `count` observations. `seen` is a sample of those in the data."""


class SeenStates(States):
    """Uniform over the distinct states seen so far, and over their surroundings.

    It needs no knowledge of the state space, but it depends on the data, so the result
    is a variant of the Dirichlet-process posterior.

    Args:
      novel_share: The share of atoms whose floating-point entries are moved at random.
      margin: How far an entry may move, as a fraction of its interquartile range over the
        seen states. So one that seldom changes, like a rare indicator, stays as it is.
        It stays within the spec's bounds.
    """

    def __init__(self, *, novel_share: float = 1.0, margin: float = 0.25) -> None:
        check_number("novel_share", novel_share, low=0, high=1)
        check_number("margin", margin, low=0)
        self._novel_share, self._margin = novel_share, margin

    def _sample(self, count: tf.Tensor, spec: Any, seen: Any, seed: tf.Tensor) -> Any:
        specs = tf.nest.flatten(spec)
        row_seed, novel_seed, *leaf_seeds = _seeds.split(seed, 2 + len(specs))
        one_row_each, _ = tr.distinct(seen)
        choice = tf.random.stateless_uniform([count], row_seed, 0, tf.size(one_row_each), tf.int32)
        states = tr.take(seen, tf.gather(one_row_each, choice))
        if isinstance(states, OneHot):
            return states
        is_novel = tf.random.stateless_uniform([count], novel_seed) < self._novel_share
        leaves = [
            self._surroundings(leaf, leaf_spec, is_novel, leaf_seed)
            for leaf, leaf_spec, leaf_seed in zip(
                tf.nest.flatten(states), specs, leaf_seeds, strict=True
            )
        ]
        return tf.nest.pack_sequence_as(spec, leaves)

    def _surroundings(
        self, leaf: tf.Tensor, spec: tf.TensorSpec, is_novel: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        if not spec.dtype.is_floating:
            return leaf
        low, high = tf.unstack(tfp.stats.percentile(leaf, [25.0, 75.0], axis=0), 2)
        reach = self._margin * (high - low)
        moves = reach * tf.random.stateless_uniform(tf.shape(leaf), seed, -1, 1, leaf.dtype)
        novel = tf.maximum(leaf + moves, getattr(spec, "minimum", -np.inf))
        novel = tf.minimum(novel, getattr(spec, "maximum", np.inf))
        return tf.where(tf.reshape(is_novel, [-1] + [1] * spec.shape.rank), novel, leaf)


class OneHotStates(States):
    """Uniform over all the one-hot observations of the spec's shape."""

    def _check(self, spec: Any) -> None:
        if tf.nest.is_nested(spec):
            raise ValueError("OneHotStates needs an observation that is one array, not a nest.")

    def _sample(self, count: tf.Tensor, spec: Any, seen: Any, seed: tf.Tensor) -> OneHot:
        size = spec.shape.num_elements()
        return OneHot(tf.random.stateless_uniform([count], seed, 0, size, tf.int32))


class BoxStates(States):
    """Uniform in a box; integer entries include both ends.

    Args:
      low: Nested like the observation spec; each part broadcasts to its shape.
      high: Likewise.
    """

    def __init__(self, low: Any, high: Any) -> None:
        self._low, self._high = low, high

    def _check(self, spec: Any) -> None:
        for low, high in self._bounds(spec):
            if not np.all((low > -1e30) & (low <= high) & (high < 1e30)):
                raise ValueError(
                    f"{type(self).__name__} needs finite bounds with low <= high, got {low} and "
                    f"{high}. Give BoxStates finite ones, or use SeenStates."
                )

    def _sample(self, count: tf.Tensor, spec: Any, seen: Any, seed: tf.Tensor) -> Any:
        specs = tf.nest.flatten(spec)
        leaves = []
        for leaf, (low, high), leaf_seed in zip(
            specs, self._bounds(spec), _seeds.split(seed, len(specs)), strict=True
        ):
            unit = tf.random.stateless_uniform([count, *leaf.shape], leaf_seed, dtype=tf.float64)
            offset = unit * (high - low) if leaf.dtype.is_floating else unit * (high - low + 1) // 1
            leaves.append(tf.cast(low + offset, leaf.dtype))
        return tf.nest.pack_sequence_as(spec, leaves)

    def _bounds(self, spec: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        def corner(bound: Any, part: Any) -> list[np.ndarray]:
            if isinstance(part, Mapping):
                return [x for key in sorted(part) for x in corner(bound[key], part[key])]
            if tf.nest.is_nested(part):
                return [x for pair in zip(bound, part, strict=True) for x in corner(*pair)]
            return [np.broadcast_to(np.asarray(bound, np.float64), part.shape)]

        try:
            return list(zip(corner(self._low, spec), corner(self._high, spec), strict=True))
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"BoxStates' low and high must match the spec {spec}.") from error


class SpecStates(BoxStates):
    """Uniform within the bounds of the observation spec, which must be finite."""

    def __init__(self) -> None:
        super().__init__(None, None)

    def _bounds(self, spec: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (
                np.asarray(getattr(leaf, "minimum", -np.inf), np.float64),
                np.asarray(getattr(leaf, "maximum", np.inf), np.float64),
            )
            for leaf in tf.nest.flatten(spec)
        ]
