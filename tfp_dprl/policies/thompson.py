"""The policy that explores: one draw from the posterior for a whole episode."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.policies import trail
from tfp_dprl.policies.base import EnsemblePolicy
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.memory import is_empty
from tfp_dprl.values.q_functions import QNetwork

tfd = tfp.distributions


class ThompsonPolicy(EnsemblePolicy):
    """Gives each environment a draw at the start of an episode, and acts greedily on it.

    A draw is a member, with or without the prior's optimism. Its number is kept in a variable
    rather than in `policy_state`, which many loops drop; so one policy serves one batch of
    environments at a time. Within an episode it takes up what the agent has learnt since. Ties
    break at random. With `memory` it returns a `policy_state`, and keeps a copy to go on from if it
    is not given that back.

    `distribution` is that of an episode's first action. It draws nothing and changes nothing.

    Made by an agent, as its `collect_policy`.
    """

    _needs_state = False

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        actions, count = self.actions, self.members.count
        # A served policy that is updated from checkpoints would otherwise repeat its draws.
        seed = _seeds.fold_in(self.episodes.seeds(), self.members.updates % 2**31)
        draw_seed, tie_seed = _seeds.split(seed)
        state = self.episodes.advance(step_type, count, lambda n: self._draw(n, draw_seed))
        scores = self._of_draws(observation, state.draw)
        if self.optimism is None:
            action = actions.best(
                self._guarded(scores[None], observation)[0], observation, tie_seed
            )
        else:
            reading = self.optimism.counts(self.members.encoder(observation).vectors)
            # A value that keeps leading back to a pair of which little else is known is a guess.
            doubt = trail.repeated_share(state.trail, reading) ** constants.REPEAT_POWER
            spread = tf.math.divide_no_nan(self.members.network.units[1], self.optimism.price)
            scores -= (
                doubt * tf.where(state.draw < count, constants.PLAIN_DOUBT * spread, 1.0)[:, None]
            )
            action = actions.best(
                self._guarded(scores[None], observation)[0], observation, tie_seed
            )
            places = actions.places(action)
            taken = tf.reduce_max(tf.gather(reading.leverage, places, batch_dims=1), 1)
            state = state._replace(
                has_found=state.has_found | (taken > constants.NEW_LEVERAGE),
                trail=trail.extended(state.trail, reading, places),
            )
            if self.baseline is None:
                errors, noise = reading.errors[..., 0], self.optimism.action_noise
                action = actions.shifted(action, errors, noise, ~tie_seed)
        self.episodes.keep(state)
        return action

    @property
    def _network(self) -> QNetwork:
        return self.members.network

    def _resumed(self, step_type: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        assert self.episodes.states_given is not None
        return tr.select(is_empty(state), self.episodes.states_given.read_like(state), state)

    def _keep(self, state: tf.Tensor) -> None:
        assert self.episodes.states_given is not None
        self.episodes.states_given.assign(state)

    def _scores(self, observation: Any) -> tf.Tensor:
        """What each draw ranks the actions by: every member, and then every one with optimism."""
        batch, optimism = self.members.encoder(observation), self.optimism
        values = self.members.exploring(batch)
        if optimism is None:
            return values
        mass = optimism.mass(batch, optimism.counts(batch.vectors).leverage)
        advantages = optimism.advantages(values, batch)
        return tf.concat([advantages, advantages + mass], 0)

    def _guarded(self, scores: tf.Tensor, observation: Any) -> tf.Tensor:
        return scores if self.baseline is None else self.baseline.guarded(scores, observation)

    def _of_draws(self, observation: Any, draw: tf.Tensor) -> tf.Tensor:
        """The scores of each observation under its own draw."""
        return tf.gather(tf.transpose(self._scores(observation), [1, 0, 2]), draw, batch_dims=1)

    def _chances(self) -> tf.Tensor:
        """Of each draw."""
        weights = tf.nn.softmax(self.members.acting_log_weights)
        if self.optimism is None:
            return weights
        share = self.optimism.chance()
        return tf.concat([(1 - share) * weights, share * weights], 0)

    def _draw(self, count: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        edges = tf.cumsum(self._chances())[:-1]
        points = _seeds.uniform([count, 1], seed)
        return tf.reduce_sum(tf.cast(points >= edges, tf.int32), 1)

    def _distribution(self, time_step: ts.TimeStep, policy_state: Any) -> policy_step.PolicyStep:
        # What PolicySaver writes would otherwise need TFP to load, which it never has.
        if getattr(tf.compat.v1.get_default_graph(), "name", "").endswith("distribution_fn"):
            raise NotImplementedError("Use export.save_policy for a policy with probabilities.")
        if self.memory is not None:
            raise NotImplementedError("With memory, the next state needs the action. Use action().")
        (leaf,) = tf.nest.flatten(self.action_spec)
        outer, spec = tf.shape(time_step.step_type), self.time_step_spec.observation
        observation = tf.nest.map_structure(
            lambda x, s: tf.reshape(tf.cast(x, s.dtype), [-1, *s.shape]),
            time_step.observation,
            spec,
        )
        if self._lists_actions and not leaf.shape.rank:
            count = self.actions.count
            chances = tf.reshape(self._probabilities(observation), tf.concat([outer, [count]], 0))
            found = tfd.Categorical(probs=chances, dtype=leaf.dtype)
            if low := int(leaf.minimum):
                outcomes = tf.cast(tf.range(low, low + count), leaf.dtype)
                found = tfd.FiniteDiscrete(outcomes, probs=chances)
        else:
            found = self._mixture(observation, outer, leaf.shape.rank)
        return policy_step.PolicyStep(tf.nest.pack_sequence_as(self.action_spec, [found]), (), ())

    def _mixture(self, observation: Any, outer: tf.Tensor, rank: int) -> Any:
        """Of each draw's best action."""
        actions, values = self.actions, self._guarded(self._scores(observation), observation)
        chances = self._chances()
        each = tf.unstack(values, chances.shape[0])
        best = [actions.in_spec(actions.best(own, observation), outer) for own in each]
        atoms = tf.stack(tf.nest.flatten(best), -1 - rank)
        weights = tfd.Categorical(probs=chances)
        return tfd.MixtureSameFamily(weights, tfd.Independent(tfd.Deterministic(atoms), rank))

    def _probabilities(
        self, observation: Any, stored: tf.Tensor | None = None, epsilon: float = 0.0
    ) -> tf.Tensor:
        """How likely `_serve` is to take each action in `state` 0, or these `stored` ones."""
        actions, values = self.actions, self._guarded(self._scores(observation), observation)
        chances = actions.chances(tf.concat([values, tf.zeros_like(values[:1])], 0), observation)
        if stored is not None:
            by_row = tf.transpose(chances, [1, 2, 0])
            taken = tf.gather(by_row, actions.places(stored), batch_dims=1)
            chances = tf.transpose(tf.reduce_prod(taken, 1))
        return (1 - epsilon) * tf.tensordot(self._chances(), chances[:-1], 1) + epsilon * chances[
            -1
        ]

    def _serve(
        self, observation: Any, state: tf.Tensor, seed: tf.Tensor, epsilon: float = 0.0
    ) -> tuple[Any, tf.Tensor]:
        """The form that is exported: `state` is 1 + the episode's draw, or 0 to make one.

        `seed` has an integer for each row, and no row's action depends on another's.
        """
        actions = self.actions
        draw_seed, tie_seed, coin_seed = (_seeds.by_row(seed, purpose) for purpose in range(3))
        draw = tf.where(state == 0, self._draw(tf.size(state), draw_seed), state - 1)
        scores = self._guarded(self._of_draws(observation, draw)[None], observation)[0]
        stored = actions.best(scores, observation, tie_seed)
        if epsilon:
            coins = _seeds.uniform(tf.shape(state), coin_seed)
            coins = coins[(..., *[None] * actions.stored_spec.shape.rank)]
            stored = tf.where(coins < epsilon, actions.sample(observation, tie_seed), stored)
        return actions.in_spec(stored, tf.shape(state)), draw + 1
