"""SMC-DQN's policies, which read its own Q-function."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _seeds
from tfp_dprl.agents._smc.q_function import QFunction
from tfp_dprl.agents._smc.trail import Trail
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.policies.base import EnsemblePolicy
from tfp_dprl.rl.frames import LAST, MID
from tfp_dprl.rl.resizable import Resizable


class SmcGreedyPolicy(GreedyPolicy):
    """Takes the allowed action with the highest mean value over the particles."""

    def __init__(
        self, time_step_spec: ts.TimeStep, action_spec: Any, q: QFunction, members: tf.Variable
    ) -> None:
        EnsemblePolicy.__init__(self, time_step_spec, action_spec)
        self._q, self._members = q, members

    def _values(self, observation: Any) -> tf.Tensor:
        return self._q.in_rewards_units(self._members, observation)

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        values = tf.reduce_mean(self._q(self._members, observation), 0)
        return tf.argmax(self._q.masked(values, observation), 1, tf.int32)


class SmcThompsonPolicy(ThompsonPolicy):
    """Follows one particle for an episode. In a maze, it avoids actions that led in a circle."""

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        q: QFunction,
        members: tf.Variable,
        *,
        redraw_period: int,
        seed: _seeds.Seed | None,
    ) -> None:
        EnsemblePolicy.__init__(self, time_step_spec, action_spec)
        self._q, self._members = q, members
        self._seeds = _seeds.Stream(seed)
        self._held = Resizable(tf.float32, members.shape[1:])
        self._age = Resizable(tf.int32)
        self._trail = Trail()
        self._turn = tf.Variable(0, trainable=False)  # Unused, but in stored checkpoints.
        self._period = tf.Variable(redraw_period, trainable=False)
        self._num_draws = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def _num_environments(self) -> tf.Tensor:
        """The size of the last batch acted on; 0 before the first."""
        return self._age.length

    def _values(self, observation: Any) -> tf.Tensor:
        return self._q.in_rewards_units(self._members, observation)

    def _choose(self, step_type: tf.Tensor, observation: Any) -> tf.Tensor:
        seed = self._seeds()
        count = tf.size(step_type)
        age = tf.cond(
            self._num_environments == count, self._age.read, lambda: tf.zeros_like(step_type)
        )
        is_last = step_type == LAST
        # A bandit's steps are all LAST, so LAST draws too.
        finished = tf.reduce_max(tf.where(is_last, age, 0))
        period = self._period.assign(tf.maximum(self._period, 2 * finished))
        is_bandit = tf.reduce_any(is_last & (age == 1))
        age = tf.where(step_type == MID, age, 0)
        self._age.assign(age + 1)
        redraws = age % period == 0
        tf.cond(
            tf.reduce_any(redraws), lambda: self._renew(redraws, is_last, is_bandit), lambda: None
        )
        values = self._q(self._held.read(), observation, shared=False)[:, 0]
        return self._trail.choose(
            values,
            observation,
            lambda values: self._best(values, observation, seed),
            is_maze=self._q.is_maze.read_value(),
            goes_on=age > 0,
        )

    def _renew(self, redraws: tf.Tensor, is_last: tf.Tensor, is_bandit: tf.Tensor) -> None:
        count = tf.size(redraws)
        # An ordinary environment ignores the action at LAST, so that draw uses up no turn.
        used = tf.reduce_sum(tf.cast(redraws & ~is_last, tf.int32))
        index = self._uniform_members(count, self._seeds())
        self._num_draws.assign_add(tf.cast((used > 0) | is_bandit, tf.int64))
        drawn = tf.gather(self._members.read_value(), index)
        self._held.assign(
            tf.cond(
                tf.reduce_all(redraws),
                lambda: drawn,
                lambda: tf.where(redraws[:, None], drawn, self._held.read()),
            )
        )

    def _serve(self, observation: Any, state: tf.Tensor, seed: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """The form that is exported: `state` is 1 + the episode's member, or 0 to draw one."""
        member_seed, tie_seed = _seeds.split(seed)
        drawn = self._uniform_members(tf.size(state), member_seed)
        member = tf.where(state == 0, drawn, state - 1)
        values = tf.transpose(self._q(self._members, observation), [1, 0, 2])
        index = self._best(tf.gather(values, member, batch_dims=1), observation, tie_seed)
        return self._as_action(index), member + 1

    def _uniform_members(self, count: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([count], seed, 0, self._members.shape[0], tf.int32)

    def _best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor) -> tf.Tensor:
        values = self._q.masked(values, observation)
        is_best = values == tf.reduce_max(values, 1, keepdims=True)
        lots = tf.random.stateless_uniform(tf.shape(values), seed)
        return tf.argmax(tf.where(is_best, lots, -1.0), 1, tf.int32)
