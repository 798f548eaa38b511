"""Values under a Dirichlet process whose prior share is local to each state and action."""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl.leverage import Leverage
from tfp_dprl.rl.values import ValueModel

_MAX_ODDS = 1e12  # Keeps the square of a leverage finite.

# In the network's units, about its error: a circle may look best by that much and no more.
_DOUBT_PER_REPEAT, _MOST_DOUBT = 0.02, 0.1


class ValuesWithLocalPrior(ValueModel):
    """Mixes the fitted value with the prior's, at odds of `(concentration / count) ** 2`.

    The count is 1 / leverage, estimated from a member's own random directions, so the prior's
    share is random too. The network fits data alone: it can neither forget the prior nor
    generalise it away. Without the square, a small share at each of many well-known steps would
    add up to a reason never to end an episode.

    Args:
      num_directions: See `Leverage`.
      confined: Give the prior a share only where `support` has counted atoms.
      seed: For the features.

    Attributes:
      concentration: In use now; the posterior sets it, like `prior_value`.
    """

    def __init__(
        self, *args: Any, num_directions: int, confined: bool, seed: tf.Tensor, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        sizes = self.input_scale.size, self.actions.count, num_directions
        own_seed, support_seed = _seeds.split(seed)
        self.leverage = Leverage(*sizes, own_seed)
        self.support = Leverage(*sizes, support_seed) if confined else None
        if self.support is not None:
            self.support_directions = tf.Variable(tf.zeros(self.support.shape), trainable=False)
        self.concentration = tf.Variable(0.0, trainable=False)
        self.prior_value = tf.Variable(0.0, trainable=False)

    @property
    def num_drawn(self) -> int:
        return math.prod(self.leverage.shape)

    def leverages(self, drawn: tf.Tensor, vectors: inputs.Vectors) -> tf.Tensor:
        """`[members, batch, actions]`."""
        return self.leverage(vectors, self.leverage.project(vectors, drawn))

    def odds(self, leverage: tf.Tensor, vectors: inputs.Vectors) -> tf.Tensor:
        """The odds on the prior, for `[..., batch, actions]` leverages."""
        ratio = self.concentration * leverage
        if self.support is not None:
            projected = self.support.project(vectors, self.support_directions)
            ratio *= tf.cast(self.support(vectors, projected)[0] < 1, tf.float32)
        return tf.minimum(tf.square(ratio), _MAX_ODDS)

    def __call__(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        return targets.mixed(*self._fitted_and_odds(members, observation), self.prior_value)

    def exploit(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        """The fitted values, with the prior's share at a unit below the worst of them."""
        values, odds = self._fitted_and_odds(members, observation)
        worst = tf.reduce_min(values, 2, keepdims=True) - self.parts(members).unit[:, None]
        return targets.mixed(values, odds, worst)

    def _fitted_and_odds(self, members: tf.Tensor, observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        member, batch = self.parts(members), self.embed(observation)
        odds = self.odds(self.leverages(member.drawn, batch.vectors), batch.vectors)
        return self.fitted(member, batch), odds

    def explore(
        self, members: tf.Tensor, observation: Any, trail: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Also counts the steps in `trail`, which the member has not been fitted to yet.

        They spend the prior's share. And where they are most of what is known about a state and
        action, its fitted value is a guess that keeps leading back here, so it loses up to a unit.
        A well-known action loses only a little, which is enough to leave a circle.
        """
        member, batch = self.parts(members), self.embed(observation)
        values = self.fitted(member, batch, shared=False)[:, 0]
        projected = self.leverage.project(batch.vectors, member.drawn, shared=False)
        leverage = self.leverage(batch.vectors, projected, shared=False)[:, 0]
        marks = projected[:, 0, :, 0]  # Random, and equal for an equal state, action and draw.
        repeats = tf.reduce_sum(tf.cast(marks[..., None] == trail[:, None], tf.float32), 2)
        earlier = 1 / (1 + repeats * leverage)  # The share of the count that is not in the trail.
        values = targets.mixed(
            values, self.odds(earlier * leverage, batch.vectors), self.prior_value
        )
        doubt = tf.minimum(_DOUBT_PER_REPEAT * repeats, _MOST_DOUBT)
        return values - member.unit * (tf.square(1 - earlier) + doubt), marks
