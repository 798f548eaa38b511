"""From TF-Agents' frames, cut anywhere, to transitions in order."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl._graph import when
from tfp_dprl.replay.resizable import Resizable
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.replay.transitions import ONE_INTEGER, Transition

# TF-Agents' step types, and one for padding.
FIRST, MID, LAST, _PADDING = 0, 1, 2, -1

LOST_FRAMES = (
    "tfp_dprl: train got an episode without its first frames. If the buffer dropped them, raise "
    "its max_length above the length of an episode."
)


class Frames(NamedTuple):
    """The fields of a `Trajectory` that learning needs, `[environments, time, ...]`."""

    step_type: tf.Tensor
    observation: Any
    action: tf.Tensor
    next_step_type: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor

    @property
    def is_boundary(self) -> tf.Tensor:
        """A bandit's LAST, which another LAST follows, is a real step and no boundary."""
        return (self.step_type == LAST) & (self.next_step_type == FIRST)

    @property
    def acted(self) -> tf.Tensor:
        return ~self.is_boundary & (self.step_type != _PADDING)

    @property
    def ends_episode(self) -> tf.Tensor:
        return self.acted & (self.next_step_type == LAST)

    @property
    def terminates(self) -> tf.Tensor:
        return self.acted & (self.discount == 0)

    @property
    def leads_on(self) -> tf.Tensor:
        """Whether each frame but the last has its next observation in the frame after it."""
        goes_on = self.acted & (self.step_type != LAST) & (self.discount != 0)
        # A LAST frame where MID was expected cuts the episode short, as a time limit does.
        expected, following = self.next_step_type[:, :-1], self.step_type[:, 1:]
        return goes_on[:, :-1] & (expected != FIRST) & (following >= expected)


class Completed(NamedTuple):
    """What a chunk completes.

    Attributes:
      transitions: In order of time.
      frames: The chunk, after the last frame of the one before.
      places: `[transitions, 2]`, the environment and time in `frames` at which each starts.
      leads_on: Of `frames`.
    """

    transitions: Transition
    frames: Frames
    places: tf.Tensor
    leads_on: tf.Tensor


class FrameStream(tf.Module):
    """Stores consecutive chunks of frames, and holds each one's last frame for the next.

    A terminal step is complete at once, and has its own observation as the next. Any other waits
    for the following frame, and is dropped if that starts a new episode. So the store is the same
    however the frames were cut up.

    Args:
      observation_spec: A `tf.TensorSpec`, or a nest of them.
      action_spec: Of an action as it is stored.

    Attributes:
      held: The leaves of each environment's last frame.
      before_held: The row of the step that led to that frame, or -1.
    """

    def __init__(self, observation_spec: Any, action_spec: tf.TensorSpec = ONE_INTEGER) -> None:
        super().__init__()
        integer, real = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
        specs = Frames(integer, observation_spec, action_spec, integer, real, real)
        self.held = [Resizable(s.dtype, [1, *s.shape]) for s in tf.nest.flatten(specs)]
        self.before_held = Resizable(tf.int32)

    @property
    def num_environments(self) -> tf.Tensor:
        """0 until the first chunk has been taken."""
        return self.held[0].length

    def completed(self, chunk: Frames) -> Completed:
        """Changes nothing."""
        frames = self._after_held(chunk)
        leads_on = frames.leads_on
        kinds = tf.stack([leads_on, chunk.terminates], -1)
        found = tf.cast(tf.where(tf.transpose(kinds, [1, 0, 2])), tf.int32)
        time, environment, is_terminal = tf.unstack(found, 3, 1)
        here, ahead = (tf.stack([environment, t], 1) for t in (time + is_terminal, time + 1))

        def at(nest: Any, places: tf.Tensor = here) -> Any:
            return tf.nest.map_structure(lambda x: tf.gather_nd(x, places), nest)

        steps = Transition(
            at(frames.observation),
            at(frames.action),
            at(frames.reward),
            at(frames.discount),
            at(frames.observation, ahead),
        )
        return Completed(steps, frames, here, leads_on)

    def store(self, completed: Completed, store: TransitionStore) -> tf.Tensor:
        """Adds the transitions to `store`, and returns their rows."""
        ids = store.add(completed.transitions)
        with tf.control_dependencies([ids]):  # A full store must leave everything as it was.
            frames = tf.nest.map_structure(tf.identity, completed.frames)
        rows = tf.scatter_nd(completed.places, ids + 1, tf.shape(frames.reward)) - 1
        count = tf.shape(rows)[0]
        earlier = tf.pad(self.before_held.read(), [[0, count]], constant_values=-1)[:count, None]
        is_overwritten = tf.reduce_any(earlier == ids, 1, keepdims=True)
        before = tf.concat(
            [tf.where(is_overwritten, -1, earlier), tf.where(completed.leads_on, rows[:, :-1], -1)],
            1,
        )
        store.link(tf.gather_nd(before, completed.places), ids)
        self.before_held.assign(before[:, -1])
        for variable, leaf in zip(self.held, tf.nest.flatten(frames), strict=True):
            variable.assign(leaf[:, -1:])
        misses_start = frames.is_boundary[:, :1] & (frames.step_type[:, 1:2] == MID)
        when(tf.reduce_any(misses_start), lambda: tf.print(LOST_FRAMES))
        return ids

    def unlink(self) -> None:
        """For when other rows have been added, which may have taken the place of its last ones."""
        self.before_held.assign(tf.zeros([0], tf.int32))

    def _after_held(self, chunk: Frames) -> Frames:
        count, leaves = tf.shape(chunk.reward)[0], tf.nest.flatten(chunk)

        def padding() -> list[tf.Tensor]:
            step_type, *rest = (tf.zeros([count, 1, *x.shape[2:]], x.dtype) for x in leaves)
            return [step_type + _PADDING, *rest]

        held = tf.cond(
            self.num_environments == count, lambda: [x.read() for x in self.held], padding
        )
        joined = [tf.concat(pair, 1) for pair in zip(held, leaves, strict=True)]
        return tf.nest.pack_sequence_as(chunk, joined)
