"""What a posterior shows to the policies."""

import copy
from collections.abc import Callable

import tensorflow as tf

from tfp_dprl.values.draws import ValueDraws
from tfp_dprl.values.q_functions import Encoded, Encoder, QNetwork


class Members(tf.Module):
    """Draws of the action values, by default one for each member of `network`.

    Policies refer to this object, so it must hold nothing that grows with the data.

    Args:
      network: The members as they explore.
      greedy: The network that `agent.policy` follows, if that is another.

    Attributes:
      log_weights: By which the members are averaged.
      acting_log_weights: By which they are drawn to explore; by default the same.
      updates: How often they have changed.
      calibrated: If it is not None, and up to date, `q_values` are its draws.
      refresh: Brings that up to date. The agent sets it.
    """

    def __init__(
        self, encoder: Encoder, count: int, network: QNetwork, greedy: QNetwork | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.count = encoder, count
        self.network, self.greedy = network, network if greedy is None else greedy
        self.log_weights = tf.Variable(tf.zeros([count]), trainable=False)
        self.acting_log_weights = self.log_weights
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.calibrated: ValueDraws | None = None
        self.refresh: Callable[[], None] = lambda: None

    def draws(self, batch: Encoded) -> tf.Tensor:
        """`[members, batch, actions]`."""
        return self.greedy(batch)

    def q_values(self, batch: Encoded) -> tf.Tensor:
        """The draws that a user gets."""
        return self.draws(batch)

    def q_weights(self) -> tf.Tensor:
        """Of those."""
        return tf.nn.softmax(self.log_weights)

    def exploring(self, batch: Encoded) -> tf.Tensor:
        """For `collect_policy`, likewise."""
        return self.network(batch)

    def mean(self, batch: Encoded) -> tf.Tensor:
        """For `policy`, `[batch, actions]`."""
        return self.average(self.draws(batch))

    def average(self, values: tf.Tensor) -> tf.Tensor:
        """Over the first axis, by the members' weights."""
        weights = tf.nn.softmax(self.log_weights)[(..., *[None] * (values.shape.rank - 1))]
        return tf.reduce_sum(weights * values, 0)

    def frozen(self) -> "Members":
        """A copy with variables of its own, which learning does not change."""
        function = self.greedy.function
        stateless = [function.actions, function.network, getattr(function.torso, "_function", ())]
        other = copy.deepcopy(self, {id(part): part for part in stateless})
        other.refresh = lambda: None
        return other
