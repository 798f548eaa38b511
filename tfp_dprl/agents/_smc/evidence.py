"""The data behind one tempering step of SMC-DQN: all of the store, or minibatches of it."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.store import Reader, TransitionStore, subsample

# A store that merging has at least halved stays exact for this many times longer: its
# rarest rows are the ones that exploration depends on, and a minibatch would miss them.
_MERGED_FACTOR = 16


class Terms(NamedTuple):
    """Transitions, with the counts and the TD targets that the two ends of a path give them."""

    batch: tr.Transition
    old_counts: tf.Tensor
    new_counts: tf.Tensor
    old_targets: tf.Tensor
    new_targets: tf.Tensor


class Evidence:
    """Builds `Terms` from a store, during one update.

    Args:
      store: The agent's store.
      read: Gives the transitions in some of its rows.
      new_rows: The row of each transition that the particles do not reflect yet.
      get_targets: Maps target parameters and transitions to TD targets.
      weigh: Maps transitions and their counts to the counts that the likelihood gives them.
      exact_rows: Up to this many rows, likelihoods are exact.
      batch_size: Rows in a minibatch beyond that.
      reuses_batch: Whether one minibatch serves a whole path, whatever the seed.

    Attributes:
      is_exact: Whether the terms are the whole store.
    """

    def __init__(
        self,
        store: TransitionStore,
        read: Reader,
        new_rows: tf.Tensor,
        get_targets: Callable[[tf.Tensor, tr.Transition], tf.Tensor],
        weigh: Callable[[tr.Transition, tf.Tensor], tf.Tensor],
        *,
        exact_rows: int,
        batch_size: int,
        reuses_batch: bool,
    ) -> None:
        self._store, self._read, self._get_targets = store, read, get_targets
        self._weigh, self._reuses_batch = weigh, reuses_batch
        size = store.size
        is_merged = store.num_transitions >= 2 * tf.cast(size, tf.int64)
        self.is_exact = size <= exact_rows * tf.where(is_merged, _MERGED_FACTOR, 1)
        self._limit = tf.where(self.is_exact, size, batch_size)
        self._fresh, _, times = tf.unique_with_counts(new_rows)
        # A sliding window may have overwritten a new row with a newer one.
        self._times = tf.minimum(tf.cast(times, tf.float32), store.counts(self._fresh))
        self._pending = tf.scatter_nd(self._fresh[:, None], self._times, [size])

    def sample(self, seed: tf.Tensor) -> tuple[tr.Transition, tf.Tensor]:
        """Transitions, with counts that stand for the whole store."""
        ids, factors = subsample(self._store.size, self._limit, seed)
        batch = self._read(ids)
        return batch, self._weigh(batch, factors * self._store.counts(ids))

    def terms(
        self, adds_rows: tf.Tensor, old: tf.Tensor, new: tf.Tensor, seed: tf.Tensor
    ) -> Callable[[tf.Tensor], Terms]:
        """Maps a seed to the terms of a path from the target parameters `old` to `new`.

        If `adds_rows`, the path also goes from the store without the new rows to all of it.
        New rows are sampled apart from the rest, so up to a minibatch of them count exactly.
        """
        store = self._store

        def build(limit: tf.Tensor, seed: tf.Tensor) -> Terms:
            ids, factors = subsample(store.size, limit, seed)
            pending = tf.where(adds_rows, tf.gather(self._pending, ids), 0.0)
            counts = factors * (store.counts(ids) - pending)
            fresh, factors = subsample(tf.where(adds_rows, tf.size(self._fresh), 0), limit, seed)
            added = factors * tf.gather(self._times, fresh)
            batch = self._read(tf.concat([ids, tf.gather(self._fresh, fresh)], 0))
            return Terms(
                batch,
                self._weigh(batch, tf.concat([counts, 0 * added], 0)),
                self._weigh(batch, tf.concat([counts, added], 0)),
                self._get_targets(old, batch),
                self._get_targets(new, batch),
            )

        if self._reuses_batch:
            terms = build(self._limit, seed)
            return lambda seed: terms
        whole = build(tf.where(self.is_exact, self._limit, 1), seed)
        return lambda seed: tf.cond(self.is_exact, lambda: whole, lambda: build(self._limit, seed))
