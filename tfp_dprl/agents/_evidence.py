"""The rows on which SMC-DQN compares its old posterior with its new one."""

from typing import NamedTuple

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import draw_by_weight
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.data import View
from tfp_dprl.rl.store import subsample

_ROWS_PER_NEW_ROW = 4  # Of a sample: new rows are drawn apart, since they decide the weights.


class Evidence(NamedTuple):
    """Transitions, and how often each counts before and after the new data."""

    batch: tr.Transition
    before: tf.Tensor
    after: tf.Tensor


def gather(data: View, limit: int, seed: tf.Tensor) -> Evidence:
    """The whole store, or if it has more than `limit` rows, a sample whose sums are unbiased."""
    store, pending = data.store, data.pending

    def whole() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        ids = tf.range(store.size)
        new = tf.math.unsorted_segment_sum(tf.ones_like(pending, tf.float32), pending, store.size)
        return ids, tf.nn.relu(store.counts(ids) - new), store.counts(ids)

    def sample() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        rows_seed, old_seed, new_seed = _seeds.split(seed, 3)
        most_new = max(limit // _ROWS_PER_NEW_ROW, 1)
        places, new = subsample(tf.size(pending), most_new, new_seed)
        rows, count, ordered = data.rows(rows_seed), max(limit - most_new, 1), tf.sort(pending)
        repeats = tf.searchsorted(ordered, rows.ids, "right") - tf.searchsorted(ordered, rows.ids)
        weights = tf.nn.relu(rows.count - tf.cast(repeats, tf.float32))
        ids = tf.gather(rows.ids, draw_by_weight(weights, [count], old_seed))
        total = tf.nn.relu(tf.cast(store.num_transitions, tf.float32) - tf.reduce_sum(new))
        old = tf.fill([count], total / count)
        ids = tf.concat([ids, tf.gather(pending, places)], 0)
        return ids, tf.concat([old, 0 * new], 0), tf.concat([old, new], 0)

    ids, before, after = tf.cond(store.size > limit, sample, whole)
    return Evidence(data.read(ids), before, after)
