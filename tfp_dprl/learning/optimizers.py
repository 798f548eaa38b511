"""A gradient step on a list of variables: AdamW, or the user's optimizer."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class AdamW(tf.Module):
    """TensorFlow's Adam kernel, with decoupled weight decay. It needs no Keras, and traces fast."""

    def __init__(self, variables: Sequence[tf.Variable], rate: float, decay: float) -> None:
        super().__init__()
        self._rate, self._decay = rate, decay
        self.means, self.squares = (
            [tf.Variable(tf.zeros_like(v), trainable=False) for v in variables] for _ in range(2)
        )
        self.powers = tf.Variable([1.0, 1.0], trainable=False)

    def apply_gradients(self, pairs: Sequence[tuple[tf.Tensor, tf.Variable]]) -> None:
        powers = tf.unstack(self.powers.assign(self.powers * _BETAS))
        for (gradient, variable), mean, square in zip(pairs, self.means, self.squares, strict=True):
            if self._decay:
                variable.assign((1 - self._rate * self._decay) * variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=self._rate,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                epsilon=_EPSILON,
                grad=gradient,
            )


def prepared(optimizer: Any, variables: Sequence[tf.Variable]) -> Any:
    """Makes a user's optimizer's variables: a graph loop cannot, and a checkpoint needs them."""
    if not hasattr(optimizer, "apply_gradients"):
        raise ValueError(f"optimizer must be a Keras or tf.compat.v1 one, got {optimizer!r}.")
    if tf.distribute.has_strategy():
        raise ValueError(
            "Under a tf.distribute strategy an optimizer cannot step inside a graph loop. Leave "
            "out optimizer= and set learning_rate=, or build the agent outside the strategy."
        )
    optimizer.apply_gradients([(tf.zeros_like(v), v) for v in variables])
    return optimizer
