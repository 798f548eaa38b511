"""Plays a policy in one environment and hands the experience over in chunks.

A chunk ends with its episode's boundary frame, or sooner if the episode is long or the caller
sets a limit. The boundary frame is not a step, and always comes with the episode's last step.
"""

from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl.environments.port import Port

_MAX_FRAMES = 1024
_MAX_CHUNK_BYTES = 64 * 2**20


class Collector(Protocol):
    """Owns the environment. `trackable` is its part of the run's `tf.train.Checkpoint`."""

    trackable: Any

    def collect(self, limit: int | None = None) -> tuple[trajectory.Trajectory, dict[str, float]]:
        """The next chunk, `[1, time]`, of at most `limit` steps, and bsuite's totals at its end."""

    def get_state(self) -> Any:
        """Whatever `trackable` leaves out, as plain data."""

    def set_state(self, state: Any) -> None: ...


def frame_bytes(observation_spec: Any) -> int:
    """The size of one observation."""
    leaves = tf.nest.flatten(observation_spec)
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in leaves)


def _chunk_length(policy: Any) -> int:
    fitting = _MAX_CHUNK_BYTES // max(frame_bytes(policy.time_step_spec.observation), 1)
    return min(max(fitting, 1), _MAX_FRAMES)


def _within(longest: int, limit: int | None) -> int:
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1 step, or None, got {limit!r}.")
    return min(longest, limit or longest)


def _trajectory(steps: ts.TimeStep, actions: Any) -> trajectory.Trajectory:
    """From `[1, time + 1]` time steps and the `[1, time]` actions between them."""
    return trajectory.Trajectory(
        step_type=steps.step_type[:, :-1],
        observation=tf.nest.map_structure(lambda x: x[:, :-1], steps.observation),
        action=actions,
        policy_info=(),
        next_step_type=steps.step_type[:, 1:],
        reward=steps.reward[:, 1:],
        discount=steps.discount[:, 1:],
    )


def _size_variables(policy: Any) -> None:
    """Acts once, since a policy sizes its variables at its first call and XLA cannot do that."""
    step = tf.nest.map_structure(
        lambda spec: tf.zeros([1, *spec.shape], spec.dtype), policy.time_step_spec
    )
    policy.action(step._replace(step_type=step.step_type + ts.StepType.LAST))


class GraphCollector:
    """One call per chunk, with the policy and the environment in a single XLA loop."""

    def __init__(self, environment: Port, policy: Any) -> None:
        self.trackable = environment
        self._policy = policy
        self._longest = int(min(_chunk_length(policy), environment.horizon))
        _size_variables(policy)
        self._compiled = tf.function(self._play, autograph=False).get_concrete_function(
            tf.TensorSpec([], tf.int32)
        )

    def collect(self, limit: int | None = None) -> tuple[trajectory.Trajectory, dict[str, float]]:
        chunk, totals = self._compiled(tf.constant(_within(self._longest, limit), tf.int32))
        return chunk, dict(zip(self.trackable.totals, totals.numpy().tolist(), strict=True))

    def get_state(self) -> None:
        return None

    def set_state(self, state: Any) -> None:
        pass

    def _play(self, limit: tf.Tensor) -> tuple[trajectory.Trajectory, tf.Tensor]:
        count, steps, actions = tf.function(self._fill, jit_compile=True, autograph=False)(limit)
        steps = tf.nest.map_structure(lambda x: x[None, : count + 1], steps)
        totals = tf.concat(list(self.trackable.bsuite_info().values()), 0)
        return _trajectory(steps, actions[None, :count]), totals

    def _fill(self, limit: tf.Tensor) -> tuple[tf.Tensor, ts.TimeStep, tf.Tensor]:
        """Plays into arrays of a fixed length, and says how much of them it used."""
        environment = self.trackable

        def record(arrays: Any, index: Any, values: Any) -> Any:
            return tf.nest.map_structure(lambda a, x: a.write(index, x[0]), arrays, values)

        def empty(spec: tf.TensorSpec) -> tf.TensorArray:
            # Room for the time step before the first action, and the one after a boundary frame.
            return tf.TensorArray(spec.dtype, self._longest + 2, element_shape=spec.shape)

        def play_one(count: tf.Tensor, _: Any, step: ts.TimeStep, steps: Any, actions: Any) -> Any:
            action = self._policy.action(step).action
            following = environment.step(action)
            return (
                count + 1,
                step.is_last(),
                following,
                record(steps, count + 1, following),
                record(actions, count, action),
            )

        first = environment.current_time_step()
        steps = record(tf.nest.map_structure(empty, environment.time_step_spec()), 0, first)
        count, _, _, steps, actions = tf.while_loop(
            lambda count, over, step, *_: ((count < limit) | step.is_last()[0]) & ~over[0],
            play_one,
            (0, tf.constant([False]), first, steps, empty(environment.action_spec())),
        )
        return count, *tf.nest.map_structure(lambda a: a.stack(), (steps, actions))


class PythonCollector:
    """One compiled call per action, around a `PyEnvironment`."""

    def __init__(self, environment: Any, policy: Any) -> None:
        self.trackable = tf.Module()
        self._environment = environment
        self._totals = getattr(environment, "bsuite_info", dict)
        self._longest = _chunk_length(policy)
        spec = policy.time_step_spec

        # Converting an argument costs more than a small network, so the reward and the
        # discount, which no Q policy reads, are left out.
        def act(step_type: tf.Tensor, *leaves: tf.Tensor) -> tf.Tensor:
            observation = tf.nest.pack_sequence_as(spec.observation, [x[None] for x in leaves])
            step = ts.TimeStep(step_type[None], tf.zeros([1]), tf.ones([1]), observation)
            return policy.action(step).action[0]

        leaves = tf.nest.flatten((spec.step_type, spec.observation))
        _size_variables(policy)
        self._act = tf.function(act, jit_compile=True, autograph=False).get_concrete_function(
            *(tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in leaves)
        )
        environment.reset()

    def collect(self, limit: int | None = None) -> tuple[trajectory.Trajectory, dict[str, float]]:
        limit = _within(self._longest, limit)
        steps = [self._environment.current_time_step()]
        actions: list[np.ndarray] = []
        while len(actions) < limit or steps[-1].step_type == ts.StepType.LAST:
            step = steps[-1]
            leaves = [step.step_type, *tf.nest.flatten(step.observation)]
            actions.append(self._act(*map(tf.constant, leaves)).numpy())
            steps.append(self._environment.step(actions[-1]))
            if step.step_type == ts.StepType.LAST:
                break
        stacked = tf.nest.map_structure(lambda *x: np.stack(x)[None], *steps)
        chunk = _trajectory(stacked, np.stack(actions)[None])
        return tf.nest.map_structure(tf.constant, chunk), self._totals()

    def get_state(self) -> Any:
        return self._environment.get_state()

    def set_state(self, state: Any) -> None:
        self._environment.set_state(state)
