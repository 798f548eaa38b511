"""What the agents accept, checked when they are built and when they are handed data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl._checks import check_count, check_number
from tfp_dprl._graph import require
from tfp_dprl.replay.frames import Frames
from tfp_dprl.values.actions import Actions

BOTH_LOOPS = """The agent supports two loops.
  New experience, in order, once:
    driver.run(); agent.train(buffer.gather_all()); buffer.clear()
  Batches sampled from a replay buffer:
    agent = Agent(time_step_spec, action_spec, replay_size=lambda: buffer.num_frames())
    agent.train(next(iterator)[0])
If this batch does hold that many environments, pass num_environments= to the agent."""

# Beside the frames: the weight of each row, and the size of the replay buffer.
EXTRA_SIGNATURE = tf.TensorSpec([None]), tf.TensorSpec([])

_MAX_PARAMETERS = 2**29  # Over all members: 2 GiB a copy, and an update makes several.


def check_time_steps(time_step_spec: ts.TimeStep) -> None:
    """Raises a ValueError with the reason, unless an agent can learn from such steps here."""
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        raise ValueError(
            "Several replicas are not supported: each would see a part of the experience, and "
            "the posterior needs all of it in one store. Build the agent outside the strategy."
        )
    if not isinstance(time_step_spec, ts.TimeStep):
        raise ValueError(
            f"time_step_spec must be a TimeStep, like env.time_step_spec(); got {time_step_spec}. "
            "environments.from_gym gives a Gymnasium environment such specs."
        )
    time_step_spec = tensor_spec.from_spec(time_step_spec)
    if tf.nest.is_nested(time_step_spec.reward) or time_step_spec.reward.shape.rank:
        raise ValueError(f"The reward must be one number, got the spec {time_step_spec.reward}.")
    leaves = tf.nest.flatten(time_step_spec.observation)
    if not leaves or not all(
        leaf.shape.is_fully_defined()
        and (leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool)
        for leaf in leaves
    ):
        raise ValueError(
            "Observations must be numbers or booleans of a fixed shape, or nests of those; got "
            f"the spec {time_step_spec.observation}."
        )


def check_arguments(
    gamma: Any,
    n_step_update: Any,
    reward_scale_factor: Any,
    return_scale: Any,
    num_environments: Any,
    replay_size: Any,
) -> None:
    """Raises a ValueError unless these arguments of an agent are usable."""
    check_number("gamma", gamma, low=0, high=1)
    if n_step_update is not None:
        check_count("n_step_update", n_step_update, high=100)
    check_number("reward_scale_factor", reward_scale_factor)
    if return_scale is not None:
        check_number("return_scale", return_scale, positive=True)
    if num_environments is not None:
        check_count("num_environments", num_environments)
    if replay_size is not None and not callable(replay_size):
        raise ValueError(
            f"replay_size must be a function, such as lambda: buffer.num_frames(); "
            f"got {replay_size!r}."
        )


def check_ensemble(members: int, parameters: int) -> None:
    if members * parameters > _MAX_PARAMETERS:
        raise ValueError(
            f"{members:,} members of {parameters:,} parameters are more than "
            f"{_MAX_PARAMETERS:,} in all. Use fewer, or a smaller network."
        )


def train_leaves(experience: Any, weights: Any, spec: Any, replay_size: Any) -> list[tf.Tensor]:
    """The arguments of `train` as `frame_leaves`, and then those of `EXTRA_SIGNATURE`."""
    if weights is not None and replay_size is None:
        raise ValueError("weights need replay_size=: a posterior counts each new transition once.")
    weights = [1.0] if weights is None else tf.reshape(tf.cast(weights, tf.float32), [-1])
    return [
        *frame_leaves(experience, spec),
        weights,
        _size_now(replay_size) if replay_size else 0.0,
    ]


def _size_now(replay_size: Callable[[], Any]) -> tf.Tensor:
    size = replay_size()
    if not tf.is_tensor(size) and not tf.executing_eagerly():  # A graph would keep this number.
        size = tf.numpy_function(lambda: np.float32(replay_size()), [], tf.float32)
    return tf.reshape(tf.cast(size, tf.float32), [])


def as_replay_sample(frames: Frames, steps: int) -> Frames:
    """Lets `frames` through if each row holds one transition of that many steps."""
    length = tf.shape(frames.reward)[1]
    with require(
        length == steps + 1,
        f"With replay_size=, sample the buffer with num_steps={steps + 1}, not {{}}.",
        length,
    ):
        return tf.nest.map_structure(
            lambda x: tf.ensure_shape(
                tf.identity(x)[:, : steps + 1], [None, steps + 1, *x.shape[2:]]
            ),
            frames,
        )


def as_next_chunk(frames: Frames, steps: int, expected: Any, acting: tf.Tensor) -> Frames:
    """Lets `frames` through if they have a row for each environment.

    `expected` is their number, or 0 before the first chunk. `acting` is the size of the collect
    policy's last batch.
    """
    count, length = tf.unstack(tf.shape(frames.reward))
    # Before the first chunk: one environment, as many as the policy has acted for, or,
    # if some other policy collected it, anything that is not shaped like a replay sample.
    is_plausible = (count == 1) | (count == acting) | ((acting == 0) & (length != steps + 1))
    with require(
        tf.where(expected > 0, count == expected, is_plausible),
        "train got a batch of {}, which is not the number of environments ({}). " + BOTH_LOOPS,
        count,
        tf.where(expected > 0, expected, tf.maximum(acting, 1)),
    ):
        return tf.nest.map_structure(tf.identity, frames)


def frame_leaves(experience: Any, spec: Any) -> list[tf.Tensor]:
    """The tensors of a `[batch, time]` trajectory, in the order of `frame_signature`."""
    if not all(hasattr(experience, field) for field in Frames._fields):
        raise ValueError(f"experience must be a Trajectory, got {type(experience).__name__}.")
    leaves = tf.nest.flatten([getattr(experience, field) for field in Frames._fields])
    signature = frame_signature(spec)
    leaves = [tf.convert_to_tensor(leaf) for leaf in leaves]
    if len(leaves) != len(signature) or not all(
        leaf.shape.is_compatible_with(wanted.shape)
        for leaf, wanted in zip(leaves, signature, strict=True)
    ):
        raise ValueError(
            "experience must match agent.collect_data_spec after two leading axes, "
            f"[batch, time]. Expected the shapes {[str(s.shape) for s in signature]}, got "
            f"{[str(leaf.shape) for leaf in leaves]}. One step of a driver needs a time axis: "
            "tf.nest.map_structure(lambda x: x[:, None], trajectory)."
        )
    return [
        leaf if leaf.dtype == wanted.dtype else tf.cast(leaf, wanted.dtype)
        for leaf, wanted in zip(leaves, signature, strict=True)
    ]


def frame_signature(spec: Any) -> list[tf.TensorSpec]:
    leaves = tf.nest.flatten([getattr(spec, field) for field in Frames._fields])
    return [tf.TensorSpec([None, None, *leaf.shape], leaf.dtype) for leaf in leaves]


def checked_frames(
    leaves: list[tf.Tensor], spec: Any, actions: Actions, reward_scale_factor: float
) -> Frames:
    """Rebuilds `frame_leaves` in the store's dtypes. Nothing can use them if any is bad."""
    frames = Frames(*tf.nest.pack_sequence_as([getattr(spec, f) for f in Frames._fields], leaves))
    acted, action = frames.acted, actions.stored(frames.action)
    was_played = acted[(..., *[None] * actions.stored_spec.shape.rank)]
    frames = Frames(
        tf.cast(frames.step_type, tf.int32),
        frames.observation,
        tf.where(was_played, action, tf.zeros_like(action)),
        tf.cast(frames.next_step_type, tf.int32),
        tf.where(acted, tf.cast(frames.reward, tf.float32) * reward_scale_factor, 0.0),
        tf.where(acted, tf.cast(frames.discount, tf.float32), 0.0),
    )
    finite = [
        tf.reduce_all(tf.math.is_finite(leaf))
        for leaf in tf.nest.flatten(frames.observation)
        if leaf.dtype.is_floating
    ]
    mend = "Nothing was learnt from this experience; mend the environment."
    with (
        require(tf.math.is_finite(frames.reward), f"A reward is NaN or infinite. {mend}"),
        require(tf.stack([True, *finite]), f"An observation is NaN or infinite. {mend}"),
        require(
            (frames.discount >= 0) & (frames.discount <= 1),
            f"A discount is NaN or outside [0, 1]. {mend}",
        ),
        require(
            actions.in_bounds(action) | ~was_played,
            f"An action is outside the action spec's range, {actions.describe_bounds()}.",
        ),
    ):
        return tf.nest.map_structure(tf.identity, frames)
