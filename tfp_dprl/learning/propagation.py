"""Carries deviations of one step back through the Bellman equation of the greedy policy.

A value is uncertain by all the errors on the way ahead, and one that is met again counts again.
Two linear models sum them: one of the next state's features given a state and action, and one of
a state's whole deviation given its features. On a table that is exact policy evaluation.
"""

from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl._graph import by_blocks
from tfp_dprl.learning.counts import products_by_choice, project
from tfp_dprl.learning.deviations import MeanAndDeviations
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import Sampler, View
from tfp_dprl.values.q_functions import Encoded

_INTERCEPT = 30.0  # A constant feature, so large that the ridge leaves it alone.


def _with_intercept(features: tf.Tensor) -> tf.Tensor:
    return tf.pad(features, [[0, 0], [0, 1]], constant_values=_INTERCEPT)


class PropagatedDeviations(MeanAndDeviations):
    """Its draws also have the deviations of the steps `ahead`. Exploring goes without those."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ahead = tf.Variable(tf.pad(self.shifts, [[0, 1], [0, 0], [0, 0]]), trainable=False)

    def _drawn(self, batch: Encoded) -> tf.Tensor:
        features = _with_intercept(self.counts.features(batch.vectors))
        whole = self.ahead + tf.pad(self.shifts, [[0, 1], [0, 0], [0, 0]])
        return tf.transpose(project(features, whole), [2, 0, 1])


class Propagation(tf.Module):
    """Maps the members' `shifts` to their `ahead`. Until `fit` it gives 0.

    Attributes:
      to_states: `[actions, features + 1, features]`, from shifts to a state's whole deviation.
      to_pairs: `[actions, features + 1, features + 1]`, from that to its mean after each action.
      fit_at: The amount of data at which they are next fitted.
    """

    def __init__(self, members: MeanAndDeviations, gamma: float) -> None:
        super().__init__()
        self._members, self._gamma = lambda: members, gamma
        width, num_actions, _ = members.shifts.shape
        self.to_states, self.to_pairs = (
            tf.Variable(tf.zeros([num_actions, width + 1, n]), trainable=False)
            for n in (width, width + 1)
        )
        self.fit_at = tf.Variable(0.0, trainable=False)

    def __call__(self, shifts: tf.Tensor) -> tf.Tensor:
        states = tf.reduce_sum(self.to_states @ tf.transpose(shifts, [1, 0, 2]), 0)
        return tf.transpose(self.to_pairs @ states, [1, 0, 2])

    def is_due(self, data: View) -> tf.Tensor:
        return data.is_log | (tf.cast(data.seen, tf.float32) >= self.fit_at)

    def fit(self, data: View, sampler: Sampler) -> None:
        members = self._members()
        encoder, (num_actions, width, _) = members.encoder, self.to_pairs.shape
        actions, most = encoder.actions, min(constants.PROPAGATION_ROWS, 4 * encoder.block_rows)
        ids, counts = sampler.cover(most, tf.stack([data.store.size, 0]))
        batch = data.read(ids)

        def describe(rows: tr.Transition) -> tf.Tensor:
            here, later = encoder(rows.observation), encoder(rows.next_observation)
            best = actions.places(actions.best(members.mean(later), rows.next_observation))
            features = [_with_intercept(members.counts.features(x.vectors)) for x in (here, later)]
            return tf.concat([*features, tf.cast(best, tf.float32)], 1)

        described = tf.cast(by_blocks(describe, batch, encoder.block_rows), tf.float64)
        here, later, best = tf.split(described, [width, width, actions.parts], 1)
        counts, onward = (
            tf.cast(x, tf.float64)[:, None] for x in (counts, self._gamma * counts * batch.discount)
        )

        def sums(left: tf.Tensor, right: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
            present, products = products_by_choice(left, right, places)
            return tf.scatter_nd(present[:, None], products, [num_actions, width, right.shape[1]])

        ridge = constants.RIDGE * tf.eye(width, dtype=tf.float64)
        both = tf.concat([counts * here, onward * later], 1)
        gram, moves = tf.split(sums(here, both, actions.places(batch.action)), 2, 2)
        to_pairs = tf.linalg.solve(gram + ridge, moves)
        chosen = sums(later, onward * later, tf.cast(best, tf.int32)) / actions.parts
        bellman = tf.reduce_sum(chosen - chosen @ to_pairs, 0) + ridge
        self.to_states.assign(tf.cast(tf.linalg.inv(bellman) @ chosen[..., :-1], tf.float32))
        self.to_pairs.assign(tf.cast(to_pairs, tf.float32))
        self.fit_at.assign(constants.PROPAGATION_GROWTH * tf.cast(data.seen, tf.float32))
