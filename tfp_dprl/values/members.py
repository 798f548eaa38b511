"""What a posterior shows to the policies."""

import tensorflow as tf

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

    def draws(self, batch: Encoded) -> tf.Tensor:
        """For `q_values`, `[members, batch, actions]`."""
        return self.greedy(batch)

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
