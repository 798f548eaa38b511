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

from tfp_dprl.environments.port import Port

_MAX_FRAMES = 1024
_MAX_CHUNK_BYTES = 64 * 2**20

# A chunk, and bsuite's totals after each episode that ended in it, in order of time.
Collected: TypeAlias = tuple[trajectory.Trajectory, list[dict[str, float]]]


class Collector(Protocol):
    """Owns the environment. `trackable` is its part of the run's `tf.train.Checkpoint`."""

    trackable: Any
    taken: int

    def collect(self, limit: int | None = None) -> Collected:
        """The next chunk, `[environments, time]`. It ends as soon as it has `limit` steps."""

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
    step = tf.nest.map_structure(
        lambda spec: tf.zeros([count, *spec.shape], spec.dtype), policy.time_step_spec
    )
    policy.action(step._replace(step_type=step.step_type + ts.StepType.LAST))


def actor(policy: Any, count: int) -> Callable[[Sequence[ts.TimeStep]], np.ndarray]:
    """Compiles a policy for the time steps of `count` Python environments."""
    spec = policy.time_step_spec

    # Converting an argument costs more than a small network, so the reward and the
    # discount, which no Q policy reads, are left out.
    def act(step_type: tf.Tensor, *leaves: tf.Tensor) -> tf.Tensor:
        observation = tf.nest.pack_sequence_as(spec.observation, leaves)
        step = ts.TimeStep(step_type, tf.zeros(count), tf.ones(count), observation)
        return policy.action(step).action

    def needed(step: ts.TimeStep) -> list[Any]:
        return [step.step_type, *tf.nest.flatten(step.observation)]

    _size_variables(policy, count)
    compiled = tf.function(act, jit_compile=True, autograph=False).get_concrete_function(
        *(tf.TensorSpec([count, *leaf.shape], leaf.dtype) for leaf in needed(spec))
    )
    return lambda steps: compiled(
        *(tf.constant(np.array(leaf)) for leaf in zip(*map(needed, steps), strict=True))
    ).numpy()


class GraphCollector:
    """One call per chunk, with the policy and the environment in a single XLA loop."""

    def __init__(self, environment: Port, policy: Any) -> None:
        self.trackable, self.taken = environment, 0
        self._policy = policy
        self._longest = int(min(_chunk_length(policy), environment.horizon))
        _size_variables(policy, 1)
        self._compiled = tf.function(self._play, autograph=False).get_concrete_function(
            tf.TensorSpec([], tf.int32)
        )

    def collect(self, limit: int | None = None) -> Collected:
        chunk, totals = self._compiled(tf.constant(_within(self._longest, limit), tf.int32))
        totals = dict(zip(self.trackable.totals, totals.numpy().tolist(), strict=True))
        return chunk, [totals] * int(chunk.step_type.numpy()[0, -1] == ts.StepType.LAST)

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
    """One compiled call per step, around copies of a `PyEnvironment` that take it in turn.

    Attributes:
      taken: The steps so far of the chunk under way, to say where an environment failed.
    """

    def __init__(self, copies: Sequence[Any], policy: Any) -> None:
        self.trackable, self.taken = tf.Module(), 0
        self._copies, self._act = copies, actor(policy, len(copies))
        self._longest = max(_chunk_length(policy), len(copies))
        self._totals: list[dict[str, float]] = [{} for _ in copies]  # After the last episode.
        for copy in copies:
            copy.reset()

    def collect(self, limit: int | None = None) -> Collected:
        limit, self.taken = _within(self._longest, limit), 0
        steps, actions = [[copy.current_time_step() for copy in self._copies]], []
        totals: list[dict[str, float]] = []
        while (self.taken < limit and len(totals) < len(self._copies)) or all(
            step.step_type == ts.StepType.LAST for step in steps[-1]
        ):
            actions.append(self._act(steps[-1]))
            steps.append([self._step(i, action, totals) for i, action in enumerate(actions[-1])])
        leaves = zip(*(tf.nest.flatten(step) for now in steps for step in now), strict=True)
        shape = len(steps), len(self._copies)
        stacked = [np.reshape(leaf, shape + leaf[0].shape).swapaxes(0, 1) for leaf in leaves]
        chunk = _trajectory(tf.nest.pack_sequence_as(steps[0][0], stacked), np.stack(actions, 1))
        self.taken = 0
        return tf.nest.map_structure(tf.constant, chunk), totals

    def _step(self, index: int, action: Any, totals: list[dict[str, float]]) -> ts.TimeStep:
        copy = self._copies[index]
        self.taken += int(copy.current_time_step().step_type != ts.StepType.LAST)
        step = copy.step(action)
        if step.step_type == ts.StepType.LAST:
            own = self._totals[index] = getattr(copy, "bsuite_info", dict)()
            each = {key: [other[key] for other in self._totals if other] for key in own}
            totals.append({k: max(x) if k == "best_episode" else sum(x) for k, x in each.items()})
        return step

    def get_state(self) -> Any:
        states = [copy.get_state() for copy in self._copies]
        return states[0] if len(states) == 1 else {"copies": states, "totals": self._totals}

    def set_state(self, state: Any) -> None:
        if len(self._copies) == 1:
            state = {"copies": [state], "totals": self._totals}
        self._totals = state["totals"]
        for copy, own in zip(self._copies, state["copies"], strict=True):
            copy.set_state(own)
