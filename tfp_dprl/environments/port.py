"""What the in-graph ports share: batching, resets, randomness and compilation."""

import abc
import math
from typing import TypeAlias

import tensorflow as tf
from tf_agents import specs
from tf_agents.environments import tf_environment
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _xla

State: TypeAlias = dict[str, tf.Tensor]

# Keeps the environment's random stream apart from that of an agent with the same seed.
_STREAM = 0x656E76


class Port(tf_environment.TFEnvironment, tf.Module):
    """A batch of copies of one task, made of TensorFlow operations alone.

    A subclass gives the task as pure functions of a dict of float64 `[batch]` tensors, the
    precision in which bsuite computes. All state is in variables, so a `tf.train.Checkpoint`
    holds it. Stepping a copy whose episode is over starts its next one.
    """

    num_actions: int
    num_draws: int
    """How many uniform numbers a start or a step uses."""
    totals: tuple[str, ...]
    """The entries of the state that outlive an episode: bsuite's `bsuite_info`."""
    horizon: float = math.inf
    """No episode has more steps."""

    def __init__(self, observation_shape: tuple[int, ...], *, seed: int, batch_size: int) -> None:
        tf.Module.__init__(self)
        time_step_spec = ts.time_step_spec(
            tf.TensorSpec(observation_shape, tf.float32, "observation")
        )
        action_spec = specs.BoundedTensorSpec((), tf.int32, 0, self.num_actions - 1, "action")
        tf_environment.TFEnvironment.__init__(self, None, action_spec, batch_size)
        # Behind a function, or tf.Module would wrap the named tuple in a tracking proxy.
        self._get_time_step_spec = lambda: time_step_spec
        self._key = tf.constant([_STREAM * 2**32 + seed], tf.uint64)
        self._draws_made = tf.Variable(0, dtype=tf.int64, trainable=False)
        start = self._first(self._draw())
        self._state = {
            key: tf.Variable(start.get(key, self._full(0)), trainable=False, name=key)
            for key in (*start, *self.totals)
        }
        self._compiled_step = tf.function(
            self._step_all, jit_compile=_xla.available(), autograph=False
        )

    @abc.abstractmethod
    def _start(self, draws: list[tf.Tensor]) -> State:
        """The state at the start of an episode, without the totals."""

    @abc.abstractmethod
    def _advance(
        self, state: State, action: tf.Tensor, draws: list[tf.Tensor]
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        """Returns the next state, the reward, and whether the episode is over."""

    @abc.abstractmethod
    def _observe(self, state: State) -> tf.Tensor:
        """The float32 observation."""

    def time_step_spec(self) -> ts.TimeStep:
        return self._get_time_step_spec()

    def bsuite_info(self) -> State:
        """The running totals from which bsuite computes its scores, each `[batch]`."""
        return {key: self._state[key].read_value() for key in self.totals}

    def _current_time_step(self) -> ts.TimeStep:
        return self._time_step(self._read())

    def _reset(self) -> ts.TimeStep:
        return self._write(self._first(self._draw()))

    def _step(self, action: tf.Tensor) -> ts.TimeStep:
        return self._compiled_step(tf.reshape(tf.cast(action, tf.int32), [self.batch_size]))

    def _step_all(self, action: tf.Tensor) -> ts.TimeStep:
        state, draws = self._read(), self._draw()
        moved, reward, over = self._advance(state, tf.cast(action, tf.float64), draws)
        moved["reward"] = reward
        moved["step_type"] = tf.where(
            over, self._full(ts.StepType.LAST), self._full(ts.StepType.MID)
        )
        restarted = {**state, **self._first(draws)}
        was_over = state["step_type"] == float(ts.StepType.LAST)
        return self._write({key: tf.where(was_over, restarted[key], moved[key]) for key in state})

    def _first(self, draws: list[tf.Tensor]) -> State:
        return {
            **self._start(draws),
            "step_type": self._full(ts.StepType.FIRST),
            "reward": self._full(0),
        }

    def _draw(self) -> list[tf.Tensor]:
        count = self._draws_made.assign_add(1)
        # The high word of Philox's counter gives every step a range of numbers of its own.
        uniform = tf.raw_ops.StatelessRandomUniformV2(
            shape=[self.num_draws, self.batch_size],
            key=self._key,
            counter=tf.cast(tf.stack([0, count]), tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
            dtype=tf.float64,
        )
        return tf.unstack(uniform)

    def _read(self) -> State:
        return {key: variable.read_value() for key, variable in self._state.items()}

    def _write(self, state: State) -> ts.TimeStep:
        for key, value in state.items():
            self._state[key].assign(value)
        return self._time_step(state)

    def _time_step(self, state: State) -> ts.TimeStep:
        return ts.TimeStep(
            step_type=tf.cast(state["step_type"], tf.int32),
            reward=tf.cast(state["reward"], tf.float32),
            discount=tf.cast(state["step_type"] != float(ts.StepType.LAST), tf.float32),
            observation=self._observe(state),
        )

    def _full(self, value: float) -> tf.Tensor:
        return tf.constant(float(value), tf.float64, [self.batch_size])


def indicator(condition: tf.Tensor) -> tf.Tensor:
    """1 where the condition holds and 0 elsewhere, in the state's precision."""
    return tf.cast(condition, tf.float64)


def as_row(*entries: tf.Tensor) -> tf.Tensor:
    """Lays `[batch]` tensors out as bsuite does: float32 `[batch, 1, entries]`."""
    return tf.cast(tf.stack(entries, axis=-1), tf.float32)[:, tf.newaxis]
