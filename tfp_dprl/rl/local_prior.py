"""Values under a Dirichlet process whose prior share is local to each state and action."""

import math
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl.leverage import Leverage
from tfp_dprl.rl.values import ValueModel

DIRECTIONS = 8  # A drawn leverage then varies by half its mean.
_MAX_ODDS = 1e12  # Keeps the square of a leverage finite.

# In a target, under full restraint. Far from the data a leverage has no bound, so a prior that has
# given way would still draw the agent to ever wilder states. Once there, it does try the unknown.
_MOST_LEVERAGE = 30.0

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
      restraint: From 0 to 1, how far to bound the leverage in a target. It is for tasks whose costs
        show the way. Elsewhere only the pull of the unknown leads past a small, near reward.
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
        self.restraint = tf.Variable(0.0, trainable=False)

    @property
    def num_drawn(self) -> int:
        return math.prod(self.leverage.shape)

    def draw(self, seed: Any, factor: tf.Tensor | float) -> tf.Tensor:
        """One member's `drawn`, with all counts times `factor`."""
        directions = tf.reshape(self.leverage.directions(seed, factor), [1, -1])
        return tf.pad(directions, [[0, 0], [0, self.num_drawn - directions.shape[1]]])

    def leverages(self, drawn: tf.Tensor, vectors: inputs.Vectors) -> tf.Tensor:
        """`[members, batch, actions]`."""
        return self.leverage(vectors, self._project(vectors, drawn))

    def _project(self, vectors: inputs.Vectors, drawn: tf.Tensor, shared: bool = True) -> tf.Tensor:
        directions = drawn[:, : math.prod(self.leverage.shape)]
        return self.leverage.project(vectors, directions, shared=shared)

    def _prior_values(self, drawn: tf.Tensor, projected: tf.Tensor) -> tf.Tensor:
        """What broadcasts to `[members, batch, actions]`."""
        return self.prior_value[None, None, None]

    def odds(self, leverage: tf.Tensor, vectors: inputs.Vectors, ahead: bool = False) -> tf.Tensor:
        """The odds on the prior, for `[..., batch, actions]` leverages; `ahead`, in a target."""
        if ahead:
            leverage = tf.minimum(leverage, _MOST_LEVERAGE / self.restraint)
        ratio = self.concentration * leverage
        if self.support is not None:
            projected = self.support.project(vectors, self.support_directions)
            ratio *= tf.cast(self.support(vectors, projected)[0] < 1, tf.float32)
        return tf.minimum(tf.square(ratio), _MAX_ODDS)

    def __call__(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        return targets.mixed(*self._mixture(members, observation))

    def ahead(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        return targets.mixed(*self._mixture(members, observation, ahead=True))

    def exploit(self, members: tf.Tensor, observation: Any) -> tf.Tensor:
        """The fitted values, with the prior's share at a unit below the worst of them."""
        values, odds, _ = self._mixture(members, observation)
        worst = tf.reduce_min(values, 2, keepdims=True) - self.parts(members).unit[:, None]
        return targets.mixed(values, odds, worst)

    def _mixture(
        self, members: tf.Tensor, observation: Any, ahead: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The fitted values, the odds on the prior, and its values."""
        member, batch = self.parts(members), self.embed(observation)
        projected = self._project(batch.vectors, member.drawn)
        odds = self.odds(self.leverage(batch.vectors, projected), batch.vectors, ahead)
        return self.fitted(member, batch), odds, self._prior_values(member.drawn, projected)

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
        projected = self._project(batch.vectors, member.drawn, shared=False)
        leverage = self.leverage(batch.vectors, projected, shared=False)[:, 0]
        marks = projected[:, 0, :, 0]  # Random, and equal for an equal state, action and draw.
        by_part = tf.reshape(marks, [-1, 1, self.actions.parts, self.actions.choices])
        repeats = tf.reduce_sum(tf.cast(by_part == trail[..., None], tf.float32), 1)
        repeats = tf.reshape(repeats, [-1, self.actions.count])
        earlier = 1 / (1 + repeats * leverage)  # The share of the count that is not in the trail.
        prior = self._prior_values(member.drawn, projected)[:, 0]
        values = targets.mixed(values, self.odds(earlier * leverage, batch.vectors), prior)
        doubt = tf.minimum(_DOUBT_PER_REPEAT * repeats, _MOST_DOUBT)
        return values - member.unit * (tf.square(1 - earlier) + doubt), marks


class ValuesWithRandomPrior(ValuesWithLocalPrior):
    """Gives the prior's value a normal deviation, another for each member, state and action.

    It is a draw from the linear model behind the leverage, scaled to the same size everywhere.

    Attributes:
      prior_std: That size; the posterior sets it.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, num_directions=DIRECTIONS, confined=False, **kwargs)
        self.prior_std = tf.Variable(0.0, trainable=False)

    @property
    def num_drawn(self) -> int:
        return super().num_drawn + DIRECTIONS

    def with_deviations(self, drawn: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Gives each member its own random combination of the directions."""
        mix = tf.random.stateless_normal([drawn.shape[0], DIRECTIONS], seed)
        return tf.concat([drawn[:, :-DIRECTIONS], mix], 1)

    def _prior_values(self, drawn: tf.Tensor, projected: tf.Tensor) -> tf.Tensor:
        mix = drawn[:, None, None, -DIRECTIONS:]
        deviations = tf.reduce_sum(mix * tf.math.l2_normalize(projected, -1, 1e-30), -1)
        return self.prior_value + self.prior_std * deviations
