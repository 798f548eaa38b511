"""Episodes, or long windows that tile them, through which a recurrent torso is trained.

A window in mid-episode starts from the state that the last pass through the one before it left
(Kapturowski et al., 2019).
"""

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import Sampler
from tfp_dprl.replay.sequences import Sequences
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.values.q_functions import Encoded, QNetwork
from tfp_dprl.values.recurrent import RecurrentTorso


def sampler(store: TransitionStore) -> Sampler:
    """Draws the rows at which windows start. A sliding window may have left only its oldest."""

    def is_start(rows: tf.Tensor) -> tf.Tensor:
        ages = store.observations.recalled[0]["carried"].gather(rows)[:, 0]
        is_oldest = store.age(rows) == store.size - 1
        return tf.cast((ages % constants.WINDOW == 0) | is_oldest, tf.float32)

    return Sampler(store, 0.0, is_start)


def linked(encoded: Encoded, batch: Sequences) -> Encoded:
    """So that the torso carries its state along each sequence."""
    follows = tf.pad(batch.weight * batch.discount, [[1, 0], [0, 0]]) > 0
    return encoded._replace(raw=encoded.raw._replace(follows=tf.reshape(follows, [-1])))


def refresh(
    store: TransitionStore, network: QNetwork, encoded: Encoded, batch: Sequences, rows: tf.Tensor
) -> None:
    """Stores the states that this network leaves along the sequences."""
    torso = network.function.torso
    assert isinstance(torso, RecurrentTorso)
    steps = tf.where(tf.reshape(batch.weight, [-1]) > 0)[:, 0]
    states = torso.unrolled(encoded.raw, network.torso)[1]
    rows, states = tr.take((tf.reshape(rows, [-1]), states), steps)
    here, ahead = (side["carried"] for side in store.observations.recalled)
    states = tf.concat([ahead.gather(rows)[:, :1], states], 1)
    ahead.scatter(rows, states)
    later = store.successor.gather(rows)
    here.scatter(*tr.take((later, states), tf.where(later >= 0)[:, 0]))
