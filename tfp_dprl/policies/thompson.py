"""The policy that explores: one draw from the posterior for a whole episode."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _seeds
from tfp_dprl.policies.base import EnsemblePolicy
from tfp_dprl.rl.frames import LAST, MID
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.values import ValueModel

tfd = tfp.distributions

_TRAIL = 128  # Steps that the policy remembers: a longer loop is broken only by learning.


class ThompsonPolicy(EnsemblePolicy):
    """Gives each environment a member at the start of an episode, and acts greedily on it.

    The member's parameters are copied, so training cannot change them under it, except that
    with a `refit_period` it takes up a newer fit every so many steps. They are kept in a variable
    rather than in `policy_state`, which many loops drop; so one policy serves one batch of
    environments at a time. Ties break at random.

    `distribution` is that of an episode's first action: over the members, by their weights. It
    draws no member and changes nothing.

    Made by an agent, as its `collect_policy`.
    """

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        model: ValueModel,
        members: tf.Variable,
        *,
        fits: tf.Variable,
        refit_period: int | None,
        redraw_period: int,
        seed: _seeds.Seed | None,
        log_weights: tf.Variable | None = None,
    ) -> None:
        """Reads `members`, `[members, parameters]`, which the agent keeps up to date.

        Args:
          fits: Counts the updates of `members`.
          refit_period: If given, an episode looks for newer parameters every so many steps.
          redraw_period: An episode gets another member every so many steps, or every twice
            the longest finished episode if that is more.
          seed: For the members and the ties.
          log_weights: Members are drawn by these. Without them they are drawn uniformly, or with
            a `refit_period` are fits with the newest first, and are handed out in that order.
        """
        super().__init__(time_step_spec, action_spec, model, members, log_weights)
        self.fits, self._refit_period = fits, refit_period
        self.seeds = _seeds.Stream(seed)
        # For each environment: its member; its steps so far, `fits` when it got the member, and
        # the member's number.
        self.held, self.clocks = Resizable(tf.float32, members.shape[1:]), Resizable(tf.int64, [3])
        self.trail = Resizable(tf.float32, [_TRAIL * model.actions.parts])
        self.turn, self.turn_began, self.period = (
            tf.Variable(value, dtype=tf.int64, trainable=False) for value in (0, 0, redraw_period)
        )
        self._running = lambda: self._episode_state(self.seeds)

    def _episode_state(self, seeds: _seeds.Stream) -> list[tf.Variable]:
        arrays = [array.variable for array in (self.held, self.clocks, self.trail)]
        return [seeds.state, self.fits, *arrays, self.turn, self.turn_began, self.period]

    @property
    def _num_environments(self) -> tf.Tensor:
        """The size of the last batch acted on; 0 before the first."""
        return self.clocks.length

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        count, fits = tf.size(step_type), self.fits.read_value()
        actions, parts = self.model.actions, self.model.actions.parts
        clocks, trail = tf.cond(
            self._num_environments == count,
            lambda: (self.clocks.read(), self.trail.read()),
            lambda: (tf.zeros([count, 3], tf.int64), tf.zeros([count, _TRAIL * parts])),
        )
        (age, fitted, index), is_last = tf.unstack(clocks, 3, 1), step_type == LAST
        finished = tf.reduce_max(age * tf.cast(is_last, tf.int64))
        period = self.period.assign(tf.maximum(self.period, 2 * finished))
        age *= tf.cast(step_type == MID, tf.int64)  # A bandit's steps are all LAST, so LAST draws.
        redraws = renews = age % period == 0
        if self._refit_period:
            renews |= (age % self._refit_period == 0) & (fitted != fits)
        index = tf.cond(
            tf.reduce_any(renews),
            lambda: self._renew(index, redraws, renews, is_last),
            lambda: index,
        )
        self.clocks.assign(tf.stack([age + 1, tf.where(renews, fits, fitted), index], 1))

        trail = tf.where(age[:, None] > 0, trail, float("inf"))
        steps = tf.reshape(trail, [-1, _TRAIL, parts])
        values, marks = self.model.explore(self.held.read(), observation, steps)
        action = actions.shifted(actions.best(values, observation, self.seeds()), marks)
        taken = tf.gather(marks, actions.places(action), batch_dims=1)
        self.trail.assign(tf.concat([trail[:, parts:], taken], 1))
        return action

    def _renew(
        self, index: tf.Tensor, redraws: tf.Tensor, renews: tf.Tensor, is_last: tf.Tensor
    ) -> tf.Tensor:
        """Copies parameters where `renews`, and returns each environment's member."""
        if self._refit_period and self.log_weights is None:
            turn = self.turn * tf.cast(self.turn_began == self.fits, tf.int64)
            index = turn + tf.cumsum(tf.cast(renews, tf.int64), exclusive=True)
            index %= self.members.shape[0]
            # An ordinary environment ignores the action at LAST, so that draw uses up no turn.
            self.turn.assign(turn + tf.math.count_nonzero(renews & ~is_last))
            self.turn_began.assign(self.fits)
        else:
            fresh = self._draw_members(tf.size(redraws), self.seeds())
            index = tf.where(redraws, tf.cast(fresh, tf.int64), index)
        drawn = tf.gather(self.members.read_value(), index)
        self.held.assign(
            tf.cond(
                tf.reduce_all(renews),
                lambda: drawn,
                lambda: tf.where(renews[:, None], drawn, self.held.read()),
            )
        )
        return index

    def _distribution(self, time_step: ts.TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        # What PolicySaver writes would otherwise need TFP to load, which it never has.
        if getattr(tf.compat.v1.get_default_graph(), "name", "").endswith("distribution_fn"):
            raise NotImplementedError("Use export.save_policy for a policy with probabilities.")
        (leaf,) = tf.nest.flatten(self.action_spec)
        outer, spec = tf.shape(time_step.step_type), self.time_step_spec.observation
        observation = tf.nest.map_structure(
            lambda x, s: tf.reshape(tf.cast(x, s.dtype), [-1, *s.shape]),
            time_step.observation,
            spec,
        )
        if self._lists_actions and not leaf.shape.rank:
            count = self.model.actions.count
            chances = tf.reshape(self._probabilities(observation), tf.concat([outer, [count]], 0))
            found = tfd.Categorical(probs=chances, dtype=leaf.dtype)
            if low := int(leaf.minimum):
                outcomes = tf.cast(tf.range(low, low + count), leaf.dtype)
                found = tfd.FiniteDiscrete(outcomes, probs=chances)
        else:
            found = self._mixture(observation, outer, leaf.shape.rank)
        return policy_step.PolicyStep(tf.nest.pack_sequence_as(self.action_spec, [found]), (), ())

    def _mixture(self, observation: Any, outer: tf.Tensor, rank: int) -> Any:
        """Of each member's best action."""
        actions, values = self.model.actions, self._values(observation)
        each = tf.unstack(values, self.members.shape[0])
        best = [actions.in_spec(actions.best(own, observation), outer) for own in each]
        atoms = tf.stack(tf.nest.flatten(best), -1 - rank)
        weights = tfd.Categorical(probs=self._mean(tf.eye(len(each))))
        return tfd.MixtureSameFamily(weights, tfd.Independent(tfd.Deterministic(atoms), rank))

    def _probabilities(
        self, observation: Any, stored: tf.Tensor | None = None, epsilon: float = 0.0
    ) -> tf.Tensor:
        """How likely `_serve` is to take each action in `state` 0, or these `stored` ones."""
        actions, values = self.model.actions, self._values(observation)
        chances = actions.chances(tf.concat([values, tf.zeros_like(values[:1])], 0), observation)
        if stored is not None:
            by_row = tf.transpose(chances, [1, 2, 0])
            taken = tf.gather(by_row, actions.places(stored), batch_dims=1)
            chances = tf.transpose(tf.reduce_prod(taken, 1))
        return (1 - epsilon) * self._mean(chances[:-1]) + epsilon * chances[-1]

    def _serve(
        self, observation: Any, state: tf.Tensor, seed: tf.Tensor, epsilon: float = 0.0
    ) -> tuple[Any, tf.Tensor]:
        """The form that is exported: `state` is 1 + the episode's member, or 0 to draw one."""
        actions, (member_seed, tie_seed) = self.model.actions, _seeds.split(seed)
        drawn = self._draw_members(tf.size(state), member_seed)
        member = tf.where(state == 0, drawn, state - 1)
        values = tf.gather(tf.transpose(self._values(observation), [1, 0, 2]), member, batch_dims=1)
        stored = actions.best(values, observation, tie_seed)
        if epsilon:
            coins = tf.random.stateless_uniform(tf.shape(state), _seeds.fold_in(seed, 2))
            coins = coins[(..., *[None] * actions.stored_spec.shape.rank)]
            stored = tf.where(coins < epsilon, actions.sample(observation, tie_seed), stored)
        return actions.in_spec(stored, tf.shape(state)), member + 1

    def _draw_members(self, count: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if self.log_weights is None:
            return tf.random.stateless_uniform([count], seed, 0, self.members.shape[0], tf.int32)
        return tf.random.stateless_categorical(self.log_weights[None], count, seed, tf.int32)[0]
