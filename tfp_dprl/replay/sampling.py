"""Rows from a store: uniform, prioritised or new."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._graph import repeat
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.store import TransitionStore

_MOST_POSITIONS = 2**20


def stratified(size: tf.Tensor, limit: Any, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All of `range(size)`, or if that is more than `limit`, one from each of `limit` strata.

    Also returns how many each stands for, as float32, which makes sums unbiased.
    """
    count = tf.minimum(size, limit)
    edges = tf.range(count + 1, dtype=tf.int64) * tf.cast(size, tf.int64)
    edges = tf.cast(edges // tf.cast(tf.maximum(count, 1), tf.int64), tf.int32)
    widths = edges[1:] - edges[:-1]
    draws = tf.random.stateless_uniform([count], seed, 0, tf.int32.max, tf.int32)
    return edges[:-1] + draws % widths, tf.cast(widths, tf.float32)


def draw_by_weight(weights: tf.Tensor, shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    """Indices with probability proportional to `weights`, stratified along the last axis."""
    return _search(tf.cumsum(tf.cast(weights, tf.float64)), shape, seed)


def _search(edges: tf.Tensor, shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    points = tf.reshape(_seeds.stratified(shape, seed), [-1])
    found = tf.searchsorted(edges, points * edges[-1], side="right")
    return tf.reshape(tf.minimum(found, tf.size(edges) - 1), shape)


class Sampler:
    """Draws rows by their priorities as they are now. Making one reads every priority once.

    Args:
      rare_share: The share of rows that are drawn by priority; the rest are uniform.
      worth: Gives for how many transitions each row counts. It is drawn so much more often.
    """

    def __init__(
        self, store: TransitionStore, rare_share: float, worth: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        self._store, self.priorities = store, store.priority.read()[: store.size]
        self._worth = worth(tf.range(store.size))
        self._total = tf.reduce_sum(self._worth)
        mean = tf.reduce_sum(self._worth * self.priorities) / self._total
        self._odds = 1 - rare_share + rare_share * tf.math.divide_no_nan(self.priorities, mean)
        self._edges = tf.cumsum(tf.cast(self._worth * self._odds, tf.float64))

    def draw(self, shape: list[int], seed: tf.Tensor) -> tf.Tensor:
        return _search(self._edges, shape, seed)

    def with_new(self, shape: list[int], share: float, new: tf.Tensor, seed: Any) -> tf.Tensor:
        """As `draw`, with this share of the last axis from the newest `new` rows."""
        count = int(share * shape[-1])
        recent = tf.minimum(tf.maximum(new, constants.RECENT_ROWS), self._store.size)
        ages = tf.random.stateless_uniform([*shape[:-1], count], ~seed, 0, recent, tf.int32)
        drawn = self.draw([*shape[:-1], shape[-1] - count], seed)
        return tf.concat([drawn, self._store.by_age(ages)], -1)

    def importance(self, ids: tf.Tensor, power: float = 1.0) -> tf.Tensor:
        """The weights that undo the priorities. Their mean is 1. A lower power undoes a part."""
        return tf.gather(self._odds, ids) ** -power

    def cover(self, limit: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Every row, or a draw of `limit` if there are more; and for how many each stands."""
        size, drawn = self._store.size, self.draw([limit], seed)
        ids = tf.where(size > limit, drawn, tf.range(limit))[:size]
        counts = self.importance(ids) * self._total / limit
        return ids, tf.where(size > limit, counts, self._worth[:limit])


class View(NamedTuple):
    """The data as a posterior reads them during one update.

    Attributes:
      by_position: Whether one-hot observations are read by their positions.
      new: How many transitions have come since the last update.
      seen: How many have come in all, as int64.
      ended: Whether an episode has ended since the last update.
      is_log: Whether they are all that there will be for now, so that nothing can be tried out.
      worth: See `Data.worth`.
    """

    store: TransitionStore
    by_position: bool
    new: tf.Tensor
    seen: tf.Tensor
    ended: tf.Tensor
    is_log: bool
    worth: Callable[[tf.Tensor], tf.Tensor]

    def read(self, ids: tf.Tensor) -> tr.Transition:
        return self.store.gather(ids, self.by_position)

    def most_rows(self, block: int) -> int:
        """How many to read at once, if `block` observations are few enough to compute with."""
        return _MOST_POSITIONS if self.by_position else 8 * block

    def sample(self, limit: int, seed: tf.Tensor) -> tr.Transition:
        """All transitions, or a uniform `limit` of them."""
        return self.read(stratified(self.store.size, limit, seed)[0])

    def newest(self, count: tf.Tensor, block: int, use: Callable[[tf.Tensor], Any]) -> None:
        """Calls `use` on the newest `count` rows, at most `block` at a time."""
        count = tf.minimum(count, self.store.size)

        def one(i: tf.Tensor) -> None:
            use(self.store.by_age(tf.range(i * block, tf.minimum((i + 1) * block, count))))

        repeat((count + block - 1) // block, one)
