"""What an agent with `memory` keeps of an episode, as one vector: its `policy_state`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import FIRST, LAST, Frames
from tfp_dprl.values.actions import Actions
from tfp_dprl.values.recurrent import RecurrentTorso, Steps
from tfp_dprl.values.traces import Traces


class Memory(tf.Module):
    """A state has the episode's steps so far, a recurrent torso's state if any, and the traces.

    Zeros stand for the start of an episode.

    Attributes:
      size: Of a state.
    """

    def __init__(self, actions: Actions, torso: RecurrentTorso | None) -> None:
        super().__init__()
        self.torso, self.traces, self._actions = torso, Traces(actions), actions
        self._carried = 1 + (0 if torso is None else torso.state_size)
        self.size = self._carried + self.traces.size

    def spec(self, observation_spec: Any) -> tr.Remembered:
        sizes = self.traces.size, self._carried
        return tr.Remembered(observation_spec, *(tf.TensorSpec([size]) for size in sizes))

    def recalled(self, observation: Any, state: tf.Tensor) -> tr.Remembered:
        """A batch of observations, with what came before each."""
        history = self.traces.history(*self._begun(observation, state))
        return tr.Remembered(observation, history, state[:, : self._carried])

    def after(
        self, observation: Any, state: tf.Tensor, stored: tf.Tensor, tensors: Sequence[Any]
    ) -> tf.Tensor:
        """The state once these actions are taken. `tensors` are those of the torso."""
        stages, seen = self._begun(observation, state)
        stages = self.traces.moved(stages, seen + self.traces.done(stored))
        parts = [state[:, :1] + 1, tr.flat_rows(stages)]
        if self.torso is not None:
            inputs, carried = self._actions.network_input(observation), state[:, 1 : self._carried]
            parts.insert(1, self.torso.unrolled(Steps(inputs, carried), tensors)[1])
        return tf.concat(parts, 1)

    def along(
        self, frames: Frames, state: tf.Tensor, tensors: Sequence[Any]
    ) -> tuple[Frames, tf.Tensor]:
        """A chunk with `Remembered` observations, and the state after it."""
        count, length = tf.unstack(tf.shape(frames.reward))

        def step(time: tf.Tensor, state: tf.Tensor, before: tf.TensorArray) -> tuple[Any, ...]:
            kind, seen, action = tf.nest.map_structure(lambda x: x[:, time], frames[:3])
            state = emptied(state, kind == FIRST)
            after = emptied(self.after(seen, state, action, tensors), kind == LAST)
            return time + 1, tf.ensure_shape(after, [None, self.size]), before.write(time, state)

        start = tf.constant(0), state, tf.TensorArray(tf.float32, length, element_shape=state.shape)
        _, state, before = tf.while_loop(lambda time, *_: time < length, step, start)
        states = tf.reshape(tf.transpose(before.stack(), [1, 0, 2]), [-1, self.size])
        rows = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), frames[1])
        recalled = tf.nest.map_structure(
            lambda x: tf.reshape(x, [count, length, *x.shape[1:]]), self.recalled(rows, states)[1:]
        )
        return frames._replace(observation=tr.Remembered(frames.observation, *recalled)), state

    def _begun(self, observation: Any, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The traces' stages, and their signal."""
        stages = tf.reshape(state[:, self._carried :], [-1, *self.traces.shape])
        seen = self.traces.seen(observation)
        return self.traces.begun(stages, seen, is_empty(state)), seen


def is_empty(state: tf.Tensor) -> tf.Tensor:
    return state[:, 0] == 0


def emptied(state: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    return tr.select(where, tf.zeros_like(state), state)
