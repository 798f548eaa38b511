"""From TF-Agents' frames to n-step transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.transitions import ONE_INTEGER, Transition, fingerprint

# TF-Agents' step types, and one for padding.
FIRST, MID, LAST, _PADDING = 0, 1, 2, -1

_MOST_CHANCE = 0.1  # Of repeated steps. If more end differently, circles are put down to chance.
_FEWEST_SHORT = 0.25  # Of moves. With fewer, no state counts as near.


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


def _windows(frames: Frames, steps: int, gamma: float, joins: tf.Tensor | None) -> _Windows:
    """Finds the transitions that complete at each frame after the first `steps`.

    A terminal transition completes at its own last frame. One that bootstraps completes
    a frame later, when its next observation arrives. One that was waiting for a step whose next
    observation never comes completes without that step, once this shows. Since none depends on a
    later frame, transitions come out in the same order however the frames were cut up.

    `joins[..., t, k - 1]` says whether a transition that starts k frames before frame t may
    take in that frame's step too. None lets all.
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

    def joined(lag: int, size: int) -> tf.Tensor:
        """Whether a run from `lag` frames ago goes on after `size` steps."""
        return True if joins is None else ago(joins[..., size - 1], lag - size)

    now = tf.zeros_like(ago(frames.step_type, 0)) + tf.range(steps, length)
    terminates = ago(acted, 0) & (ago(frames.discount, 0) == 0)
    time_is_up = ago(frames.step_type, 0) == LAST
    runs, kinds = [], [(1, linked(1), steps), (0, terminates, steps)]
    if steps > 1:
        kinds.append((2, ago(goes_on, 1) & ~linked(1) & linked(2), steps - 1))
    for newest, valid, longest in kinds:
        reward, discount = ago(frames.reward, newest), ago(frames.discount, newest)
        for size in range(1, longest + 1):
            lag = newest + size - 1
            if size > 1:
                valid &= linked(lag)
                factor = gamma * ago(frames.discount, lag)
                reward, discount = ago(frames.reward, lag) + factor * reward, factor * discount
            is_complete = valid
            for earlier in range(1, size):
                is_complete &= joined(lag, earlier)
            if newest == 2:
                is_complete &= joined(lag, size)
            elif newest and size < steps:
                is_complete &= time_is_up | tf.logical_not(joined(lag, size))
            # What follows a termination never matters, so it must not keep equal rows apart.
            successor = now + 1 - newest if newest else now - lag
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
    windows = _windows(frames, steps, gamma, None)
    count, runs = tf.shape(frames.reward)[0], windows.valid.shape[-1]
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
      action_spec: Of an action as it is stored.
    """

    def __init__(
        self,
        observation_spec: Any,
        steps: int,
        gamma: float,
        action_spec: tf.TensorSpec = ONE_INTEGER,
    ) -> None:
        super().__init__()
        self._steps, self._gamma = steps, gamma
        integer, real = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
        specs = Frames(integer, observation_spec, action_spec, integer, real, real)
        self._tail = [Resizable(s.dtype, [steps, *s.shape]) for s in tf.nest.flatten(specs)]

    @property
    def num_environments(self) -> tf.Tensor:
        """0 until the first chunk has been taken."""
        return self._tail[0].length

    def transitions(self, frames: Frames) -> Transition:
        """The transitions that `frames` complete, in order of time. Changes nothing."""
        frames = self._with_tail(frames)
        windows = self._completed(frames)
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

    def _completed(self, frames: Frames) -> _Windows:
        """For frames that begin with the tail."""
        return _windows(frames, self._steps, self._gamma, None)

    def _with_tail(self, frames: Frames) -> Frames:
        tail = tf.cond(
            self.num_environments == tf.shape(frames.reward)[0],
            lambda: [variable.read() for variable in self._tail],
            lambda: tf.nest.flatten(_padding(frames, self._steps)),
        )
        return _after(tf.nest.pack_sequence_as(frames, tail), frames)


class NearbyFrameStream(FrameStream):
    """Joins up to `steps` steps into one transition, while they stay near its first state.

    A network cannot tell near states apart, so bootstrapping from one only compounds its error.
    From a far state it is safe, and spares the first action the blame for later exploration. So
    it is from the very same state, which the network has no need to tell apart. And where few moves
    are short, a near state is a coincidence, and joining would only add noise.

    Where the agent circles for nothing, only the discount tells a useful step from a wasted one,
    and the network cannot resolve one step of that. So the step that closes a circle is discounted
    like `steps` of them, and steps are joined once the agent repeats itself. Not sooner: a joined
    transition skips states, and one of those may be the only way on. Where chance brings states
    back, a circle shows nothing.

    Args:
      observation_spec: As for `FrameStream`, like `steps`, `gamma` and `action_spec`.
      locate: Maps a batch of observations to vectors, of which near ones are less than 1 apart.

    Attributes:
      repeats: How often an action was soon taken again in the same state, and how often it then
        led elsewhere.
      moves: How many steps changed the state, and how many of those ended near it.
    """

    def __init__(
        self,
        observation_spec: Any,
        steps: int,
        gamma: float,
        locate: Callable[[Any], tf.Tensor],
        action_spec: tf.TensorSpec = ONE_INTEGER,
    ) -> None:
        super().__init__(observation_spec, steps, gamma, action_spec)
        self._locate = locate
        # `locate` changes as the agent learns, and a second verdict on the tail could drop a step.
        self.verdicts = Resizable(tf.bool, [steps, steps - 1])
        self.repeats, self.moves = (
            tf.Variable([0.0, 0.0], dtype=tf.float64, trainable=False) for _ in range(2)
        )

    def advance(self, frames: Frames) -> None:
        whole = self._with_tail(frames)
        last = tf.nest.map_structure(lambda x: x[:, -2 * self._steps :], whole)
        self.verdicts.assign(self._joins(last)[:, -self._steps :])
        self._count_repeats(whole)
        self._count_moves(whole)
        super().advance(frames)

    def _completed(self, frames: Frames) -> _Windows:
        windows = _windows(frames, self._steps, self._gamma, self._joins(frames))
        now = tf.range(self._steps, tf.shape(frames.reward)[1])[:, None]
        is_wasted = self._is_back(frames)[..., None] & (windows.successor == now)
        delay = tf.where(is_wasted, self._gamma ** (self._steps - 1), 1.0)
        return windows._replace(discount=delay * windows.discount)

    def _joins(self, frames: Frames) -> tf.Tensor:
        steps, count = self._steps, tf.shape(frames.reward)[0]
        earlier = tf.cond(
            self.verdicts.length == count,
            self.verdicts.read,
            lambda: tf.zeros([count, steps, steps - 1], tf.bool),
        )
        squares = self._squared_distances(frames, steps - 1)
        is_near = (squares > 0) & (squares < 1) & (self.moves[1] >= _FEWEST_SHORT * self.moves[0])
        return tf.concat([earlier, is_near | self._is_stuck(frames)[..., None]], 1)

    def _count_moves(self, frames: Frames) -> None:
        squares = self._squared_distances(frames, 1)[..., 0]
        moved = (squares > 0) & tf.math.is_finite(squares) & frames.acted[:, self._steps - 1 : -1]
        kinds = moved, moved & (squares < 1)
        self.moves.assign_add([tf.reduce_sum(tf.cast(x, tf.float64)) for x in kinds])

    def _squared_distances(self, frames: Frames, back: int) -> tf.Tensor:
        """From each frame after the tail to those before it, `[environments, time, back]`."""
        steps, shape = self._steps, tf.shape(frames.reward)
        points = self._locate(
            tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), frames.observation)
        )
        points = tf.reshape(points, [shape[0], shape[1], points.shape[1]])
        squares = [
            tf.reduce_sum(
                tf.math.squared_difference(points[:, steps:], points[:, steps - k : -k]), 2
            )
            for k in range(1, back + 1)
        ]
        return tf.stack(squares, 2)

    def _is_back(self, frames: Frames) -> tf.Tensor:
        """For each frame after the tail: was its state seen just before, with no reward since?"""
        states, _, goes_on = self._recent(frames)
        return tf.reduce_any(states[..., :-1] == states[..., -1:], 2) & goes_on & self._is_steady()

    def _is_stuck(self, frames: Frames) -> tf.Tensor:
        """And did the steps up to it bring nothing, and take an action twice in the same state?"""
        _, moves, goes_on = self._recent(frames)
        pairs = tf.math.count_nonzero(moves[..., None] == moves[..., None, :], [2, 3])
        return (pairs > self._steps + 1) & goes_on & self._is_steady()

    def _is_steady(self) -> tf.Tensor:
        return self.repeats[1] <= _MOST_CHANCE * self.repeats[0]

    def _count_repeats(self, frames: Frames) -> None:
        states, moves, goes_on = self._recent(frames)
        again = (moves[..., :-2] == moves[..., -2:-1]) & goes_on[..., None]
        differs = again & (states[..., 1:-1] != states[..., -1:])
        self.repeats.assign_add([tf.reduce_sum(tf.cast(x, tf.float64)) for x in (again, differs)])

    def _recent(self, frames: Frames) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Of each frame after the tail and those just before it, `[environments, time, steps + 1]`.

        Returns keys of their states, keys of those with their actions, and whether they are all of
        one episode, with no reward between them.
        """
        shape = tf.shape(frames.reward)
        observation, action = tf.nest.map_structure(
            lambda x: tf.reshape(x, [-1, *x.shape[2:]]), (frames.observation, frames.action)
        )
        states = fingerprint(observation)
        recent = tf.range(shape[1] - self._steps)[:, None] + tf.range(self._steps + 1)
        states, moves, step_types, rewards = (
            tf.gather(tf.reshape(x, shape), recent, axis=1)
            for x in (states, fingerprint((states, action)), frames.step_type, frames.reward)
        )
        goes_on = (step_types[..., 1:] == MID) & (rewards[..., :-1] == 0)
        return states, moves, tf.reduce_all(goes_on, 2)
