"""From TF-Agents' frames to n-step transitions."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.transitions import Transition, is_real_valued

# TF-Agents' step types, and one for padding.
FIRST, MID, LAST, _PADDING = 0, 1, 2, -1


class Frames(NamedTuple):
    """The fields of a `Trajectory` that learning needs, `[environments, time, ...]`."""

    step_type: tf.Tensor
    observation: Any
    action: tf.Tensor
    next_step_type: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor

    @property
    def acted(self) -> tf.Tensor:
        """False at a boundary. A bandit's LAST, which another LAST follows, is a real step."""
        is_boundary = (self.step_type == LAST) & (self.next_step_type == FIRST)
        return ~is_boundary & (self.step_type != _PADDING)

    @property
    def starts_episode(self) -> tf.Tensor:
        return self.acted & (self.step_type != MID)

    @property
    def ends_episode(self) -> tf.Tensor:
        return self.acted & (self.next_step_type == LAST)


class _Windows(NamedTuple):
    """Each run of frames that could complete at a frame, `[environments, time, runs]`."""

    valid: tf.Tensor
    start: tf.Tensor
    successor: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor


def _windows(frames: Frames, steps: int, gamma: float, is_short: tf.Tensor) -> _Windows:
    """Finds the transitions that complete at each frame after the first `steps`.

    A terminal transition completes at its own last frame. One that bootstraps completes
    a frame later, when its next observation arrives. Since that depends on no later
    frame, transitions come out in the same order however the frames were cut up.
    One that starts at a frame where `is_short` holds has a single step.
    """
    length = tf.shape(frames.reward)[1]
    acted = frames.acted
    goes_on = acted & (frames.step_type != LAST) & (frames.discount != 0)

    def ago(x: tf.Tensor, lag: int) -> tf.Tensor:
        return x[:, steps - lag : length - lag]

    def linked(lag: int) -> tf.Tensor:
        """Whether the frame `lag` ago leads to the one after it."""
        following = ago(frames.step_type, lag - 1)
        return (
            ago(goes_on, lag)
            & (ago(frames.next_step_type, lag) == following)
            & (following != FIRST)
        )

    now = tf.zeros_like(ago(frames.step_type, 0)) + tf.range(steps, length)
    terminates = ago(acted, 0) & (ago(frames.discount, 0) == 0)
    time_is_up = ago(frames.step_type, 0) == LAST
    runs = []
    for newest, valid in ((1, linked(1)), (0, terminates)):
        reward, discount = ago(frames.reward, newest), ago(frames.discount, newest)
        for size in range(1, steps + 1):
            lag = newest + size - 1
            if size > 1:
                valid &= linked(lag)
                factor = gamma * ago(frames.discount, lag)
                reward, discount = ago(frames.reward, lag) + factor * reward, factor * discount
            is_complete = valid if size == 1 else valid & ~ago(is_short, lag)
            if newest and size < steps:
                is_complete &= time_is_up | ago(is_short, lag)
            # What follows a termination never matters, so it must not keep equal rows apart.
            successor = now if newest else now - lag
            runs.append(_Windows(is_complete, now - lag, successor, reward, discount))
    return tf.nest.map_structure(lambda *x: tf.stack(x, -1), *runs)


def _transitions(frames: Frames, windows: _Windows, where: tf.Tensor) -> Transition:
    """The windows at the `[count, 3]` indices `where`."""
    chosen = tf.nest.map_structure(lambda x: tf.gather_nd(x, where), windows)

    def at(nest: Any, time: tf.Tensor) -> Any:
        indices = tf.stack([where[:, 0], time], 1)
        return tf.nest.map_structure(lambda x: tf.gather_nd(x, indices), nest)

    return Transition(
        at(frames.observation, chosen.start),
        at(frames.action, chosen.start),
        chosen.reward,
        chosen.discount,
        at(frames.observation, chosen.successor),
    )


def _after(earlier: Frames, later: Frames) -> Frames:
    return tf.nest.map_structure(lambda a, b: tf.concat([a, b], 1), earlier, later)


def _padding(like: Frames, steps: int) -> Frames:
    count = tf.shape(like.reward)[0]
    zeros = tf.nest.map_structure(lambda x: tf.zeros([count, steps, *x.shape[2:]], x.dtype), like)
    return zeros._replace(step_type=zeros.step_type + _PADDING)


def sampled_transitions(frames: Frames, steps: int, gamma: float) -> tuple[Transition, tf.Tensor]:
    """The transition that starts each row of a replay sample, and whether there is one."""
    frames = _after(_padding(frames, steps), frames)
    windows = _windows(frames, steps, gamma, tf.zeros_like(frames.acted))
    count, runs = tf.shape(frames.reward)[0], 2 * steps
    starts_row = tf.reshape(windows.valid & (windows.start == steps), [count, -1])
    first = tf.argmax(starts_row, 1, tf.int32)
    valid = tf.reduce_any(starts_row, 1)
    # A row without a transition gets a harmless one: the terminal run of its first frame.
    first = tf.where(valid, first, steps)
    where = tf.stack([tf.range(count), first // runs, first % runs], 1)
    return _transitions(frames, windows, where), valid


class FrameStream(tf.Module):
    """Turns consecutive chunks of frames into transitions, remembering each chunk's end.

    Args:
      observation_spec: A `tf.TensorSpec`, or a nest of them.
      steps: The most rewards in a transition.
      gamma: The discount factor.
      real_only: Take one step from an observation that holds whole numbers alone.
    """

    def __init__(
        self, observation_spec: Any, steps: int, gamma: float, *, real_only: bool = False
    ) -> None:
        super().__init__()
        self._steps, self._gamma, self._real_only = steps, gamma, real_only
        integer, real = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
        specs = Frames(integer, observation_spec, integer, integer, real, real)
        self._tail = [Resizable(s.dtype, [steps, *s.shape]) for s in tf.nest.flatten(specs)]

    @property
    def num_environments(self) -> tf.Tensor:
        """0 until the first chunk has been taken."""
        return self._tail[0].length

    def transitions(self, frames: Frames) -> Transition:
        """The transitions that `frames` complete, in order of time. Changes nothing."""
        frames = self._with_tail(frames)
        is_short = ~is_real_valued(frames.observation, 2) & self._real_only
        windows = _windows(frames, self._steps, self._gamma, is_short)
        by_time = tf.cast(tf.where(tf.transpose(windows.valid, [1, 0, 2])), tf.int32)
        return _transitions(frames, windows, tf.gather(by_time, [1, 0, 2], axis=1))

    def misses_a_start(self, frames: Frames) -> tf.Tensor:
        """Whether an episode goes on in `frames` that was still to begin in the last chunk."""
        frames = self._with_tail(frames)
        last, first = self._steps - 1, self._steps
        was_over = (frames.step_type[:, last] == LAST) & (frames.next_step_type[:, last] == FIRST)
        return tf.reduce_any(was_over[:, None] & (frames.step_type[:, first : first + 1] == MID))

    def advance(self, frames: Frames) -> None:
        leaves = tf.nest.flatten(self._with_tail(frames))
        for variable, leaf in zip(self._tail, leaves, strict=True):
            variable.assign(leaf[:, -self._steps :])

    def _with_tail(self, frames: Frames) -> Frames:
        tail = tf.cond(
            self.num_environments == tf.shape(frames.reward)[0],
            lambda: [variable.read() for variable in self._tail],
            lambda: tf.nest.flatten(_padding(frames, self._steps)),
        )
        return _after(tf.nest.pack_sequence_as(frames, tail), frames)
