"""Plays a policy and hands the experience over in chunks.

A chunk ends once as many episodes have ended as there are environments, or sooner if they are long
or the caller sets a limit. A boundary frame is not a step, and with one environment it always comes
with its episode's last step.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl import _xla
from tfp_dprl.environments.port import Port
from tfp_dprl.policies import ThompsonPolicy

_MAX_FRAMES = 1024
_MAX_CHUNK_BYTES = 64 * 2**20

# A chunk, and bsuite's totals after each episode that ended in it, in order of time. An episode
# that was cut short by a stop has None.
Collected: TypeAlias = tuple[trajectory.Trajectory, Sequence[dict[str, float] | None]]


class Collector(Protocol):
    """Owns the environment.

    Attributes:
      trackable: Its part of the run's `tf.train.Checkpoint`.
      lag: How many steps are held back from a chunk that ends in mid-episode.
      failed_steps: 1 once the environment has failed in a step, and otherwise 0.
    """

    trackable: Any
    lag: int
    failed_steps: int

    @property
    def held(self) -> int:
        """The steps that have been played and not handed over."""

    def start(self) -> None:
        """Resets the environment, if that is due."""

    def collect(self, limit: int | None = None) -> Collected | None:
        """Plays up to `limit` steps. Returns the next chunk, `[environments, time]`, if any."""

    def pause(self, *, flush: bool) -> Collected | None:
        """Ends as truncated the episodes that cannot go on later, and returns their last frames.

        With `flush`, it also hands over what is held of the others.
        """

    def get_state(self) -> Any:
        """Whatever `trackable` leaves out, as plain data."""

    def set_state(self, state: Any) -> None: ...


def frame_bytes(observation_spec: Any) -> int:
    """The size of one observation."""
    leaves = tf.nest.flatten(observation_spec)
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in leaves)


def chunk_length(policy: Any) -> int:
    """The most steps in a chunk."""
    fitting = _MAX_CHUNK_BYTES // max(frame_bytes(policy.time_step_spec.observation), 1)
    return min(max(fitting, 1), _MAX_FRAMES)


def within(longest: int, limit: int | None) -> int:
    """The steps to play for a caller's `limit`."""
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1 step, or None, got {limit!r}.")
    return min(longest, limit or longest)


def _trajectory(steps: ts.TimeStep, actions: Any) -> trajectory.Trajectory:
    """From `[environments, time + 1]` time steps and the actions between them."""
    return trajectory.Trajectory(
        step_type=steps.step_type[:, :-1],
        observation=tf.nest.map_structure(lambda x: x[:, :-1], steps.observation),
        action=actions,
        policy_info=(),
        next_step_type=steps.step_type[:, 1:],
        reward=steps.reward[:, 1:],
        discount=steps.discount[:, 1:],
    )


def _size_variables(policy: Any, count: int) -> None:
    """Acts once, since a policy sizes its variables at its first call and XLA cannot do that."""

    def near_zero(spec: Any) -> tf.Tensor:
        zeros = tf.zeros([count, *spec.shape], spec.dtype)
        if not hasattr(spec, "minimum"):
            return zeros
        return tf.constant(np.clip(zeros, spec.minimum, spec.maximum), spec.dtype)

    step = tf.nest.map_structure(near_zero, policy.time_step_spec)
    step = step._replace(step_type=step.step_type + ts.StepType.LAST)
    policy.action(step, policy.get_initial_state(count))


def actor(policy: Any, count: int) -> Callable[[Sequence[ts.TimeStep]], np.ndarray]:
    """Compiles a policy for the time steps of `count` Python environments."""
    spec = policy.time_step_spec
    # A collect policy's own copy of its state is in the run's checkpoint.
    state = () if isinstance(policy, ThompsonPolicy) else policy.get_initial_state(count)

    # Converting an argument costs more than a small network, so the reward and the
    # discount, which no Q policy reads, are left out.
    def act(state: Any, step_type: tf.Tensor, *leaves: tf.Tensor) -> tuple[tf.Tensor, Any]:
        observation = tf.nest.pack_sequence_as(spec.observation, leaves)
        step = ts.TimeStep(step_type, tf.zeros(count), tf.ones(count), observation)
        action, after, _ = policy.action(step, state)
        return action, after if tf.is_tensor(state) else ()

    def needed(step: ts.TimeStep) -> list[Any]:
        return [step.step_type, *tf.nest.flatten(step.observation)]

    def call(steps: Sequence[ts.TimeStep]) -> np.ndarray:
        nonlocal state
        given = (tf.constant(np.array(leaf)) for leaf in zip(*map(needed, steps), strict=True))
        action, state = compiled(state, *given)
        return action.numpy()

    _size_variables(policy, count)
    compiled = tf.function(
        act, jit_compile=_xla.available(), autograph=False
    ).get_concrete_function(
        state, *(tf.TensorSpec([count, *leaf.shape], leaf.dtype) for leaf in needed(spec))
    )
    return call


class GraphCollector:
    """One call per chunk, with the policy and the environment in a single XLA loop."""

    lag = held = failed_steps = 0

    def __init__(self, environment: Port, policy: Any) -> None:
        self.trackable = environment
        self._policy = policy
        self._longest = int(min(chunk_length(policy), environment.horizon))
        _size_variables(policy, 1)
        self._compiled = tf.function(self._play, autograph=False).get_concrete_function(
            tf.TensorSpec([], tf.int32)
        )

    def start(self) -> None:
        pass

    def pause(self, *, flush: bool) -> None:
        return None

    def collect(self, limit: int | None = None) -> Collected:
        chunk, totals = self._compiled(tf.constant(within(self._longest, limit), tf.int32))
        totals = dict(zip(self.trackable.totals, totals.numpy().tolist(), strict=True))
        return chunk, [totals] * int(chunk.step_type.numpy()[0, -1] == ts.StepType.LAST)

    def get_state(self) -> None:
        return None

    def set_state(self, state: Any) -> None:
        pass

    def _play(self, limit: tf.Tensor) -> tuple[trajectory.Trajectory, tf.Tensor]:
        count, steps, actions = tf.function(
            self._fill, jit_compile=_xla.available(), autograph=False
        )(limit)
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
