"""Policies as SavedModels that need TensorFlow alone, and as TFLite models."""

import functools
import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.rl import history

__all__ = ["save_policy", "save_tflite"]

FORMAT_VERSION = 1


def save_policy(policy: Any, path: str | os.PathLike[str]) -> None:
    """Writes a SavedModel that `tf.saved_model.load` opens without this library.

    It holds the networks and their scales, not the agent's data. Its signatures take any
    batch size. A nested observation comes in as one argument per leaf, named by its path:
    `observation_image`, `observation_0`.

    | Signature | Arguments | Results |
    |---|---|---|
    | `action` | `observation` | `action` |
    | `action`, Thompson | `observation`, `policy_state` | `action`, `policy_state` |
    | `q_values` | `observation` | `mean` and `std` over the members, `[batch, actions]` |
    | `q_values`, of a float or a vector | `observation`, `action` | `mean` and `std`, `[batch]` |
    | `reseed`, Thompson | `seed`, an int32 scalar | |

    `policy_state` is int32 `[batch]`: pass 0 at the start of an episode, and after that
    what the last call returned. Every load starts the same random stream until reseeded.

    The loaded model's `frame_stack` is how many observations it takes at once. Above 1, stack
    them after the batch axis as `environments.stack_frames` does.

    Args:
      policy: An agent's `policy` or `collect_policy`. Any other stateless `TFPolicy` that
        acts on the observation alone gets the `action` signature.
      path: The folder to write.
    """
    _save(policy, path, batch_size=None)


def save_tflite(policy: Any, path: str | os.PathLike[str]) -> None:
    """Writes a greedy policy as a TFLite file, with the same signatures at batch size 1."""
    if isinstance(policy, ThompsonPolicy):
        raise ValueError("Only the greedy policy converts to TFLite; pass agent.policy.")
    with tempfile.TemporaryDirectory() as folder:
        names = _save(policy, folder, batch_size=1)
        names.remove("serving_default")
        model = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=names).convert()
    pathlib.Path(path).write_bytes(model)


def _save(policy: Any, path: str | os.PathLike[str], batch_size: int | None) -> list[str]:
    if hasattr(policy, "collect_policy"):
        raise ValueError("Got an agent; pass agent.policy, or agent.collect_policy to explore.")
    if not hasattr(policy, "policy_state_spec") or tf.nest.flatten(policy.policy_state_spec):
        raise ValueError(
            "Expected a TFPolicy without a state, such as agent.policy or agent.collect_policy; "
            f"got {type(policy).__name__}."
        )
    spec = policy.time_step_spec.observation
    inputs = [
        tf.TensorSpec(
            [batch_size, *leaf.shape], leaf.dtype, "_".join(map(str, ("observation", *where)))
        )
        for where, leaf in zip(
            tf.__internal__.nest.yield_flat_paths(spec), tf.nest.flatten(spec), strict=True
        )
    ]

    def signature(function: Callable[..., Any], *more: tf.TensorSpec) -> Any:
        def flat(*arguments: tf.Tensor) -> Any:
            leaves = arguments[: len(inputs)]
            if batch_size is None:  # TFLite checks shapes itself, and has no assertions.
                leaves = tuple(map(_checked, leaves, inputs))
            observation = tf.nest.pack_sequence_as(spec, leaves)
            return function(observation, *arguments[len(inputs) :])

        return tf.function(flat, autograph=False).get_concrete_function(*inputs, *more)

    signatures = {}
    if isinstance(policy, ThompsonPolicy):
        seeds = _seeds.Stream(0)
        signatures["action"] = signature(
            lambda observation, state: _thompson_action(policy, observation, state, seeds),
            tf.TensorSpec([batch_size], tf.int32, "policy_state"),
        )
        signatures["reseed"] = tf.function(
            lambda seed: {
                "seed": tf.cast(seeds.state.assign(tf.cast([0, seed], tf.int64))[1], tf.int32)
            },
            autograph=False,
        ).get_concrete_function(tf.TensorSpec([], tf.int32, "seed"))
    else:
        signatures["action"] = signature(lambda observation: _action(policy, observation))
    if isinstance(policy, GreedyPolicy | ThompsonPolicy):
        (leaf,) = tf.nest.flatten(policy.action_spec)
        asked = tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype, "action")
        signatures["q_values"] = signature(
            functools.partial(_moments, policy, batch_size is None),
            *[asked] * (not policy._lists_actions),
        )
    signatures["serving_default"] = signatures["action"]

    root = tf.Module()
    root.format_version = tf.Variable(FORMAT_VERSION, trainable=False)
    frames = max(1, *map(history.num_frames, tf.nest.flatten(spec)))
    root.frame_stack = tf.Variable(frames, dtype=tf.int64, trainable=False)
    root.parameters = [v for function in signatures.values() for v in function.variables]
    tf.saved_model.save(root, os.fspath(path), signatures=signatures)
    return list(signatures)


def _checked(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """A loaded signature takes any shape, and broadcasting would turn some into actions."""
    leaf = tf.ensure_shape(leaf, spec.shape)
    if not leaf.dtype.is_floating:
        return leaf
    return tf.debugging.check_numerics(leaf, f"{spec.name} must be finite")


def _action(policy: Any, observation: Any) -> dict[str, tf.Tensor]:
    zeros = tf.zeros(tf.shape(tf.nest.flatten(observation)[0])[:1])
    time_step = policy.time_step_spec._replace(
        step_type=tf.cast(zeros, tf.int32),
        reward=zeros,
        discount=zeros + 1,
        observation=observation,
    )
    if isinstance(policy, GreedyPolicy):  # Its `action` may have been traced for any batch size.
        stored = policy._choose(time_step.step_type, observation)
        action = policy.model.actions.in_spec(stored, tf.shape(zeros))
    else:
        action = policy.action(time_step).action
    return {"action": tf.nest.flatten(action)[0]}


def _thompson_action(
    policy: ThompsonPolicy, observation: Any, state: tf.Tensor, seeds: _seeds.Stream
) -> dict[str, tf.Tensor]:
    action, state = policy._serve(observation, state, seeds())
    return {"action": tf.nest.flatten(action)[0], "policy_state": state}


def _moments(
    policy: GreedyPolicy | ThompsonPolicy, checks: bool, observation: Any, action: Any = None
) -> dict[str, tf.Tensor]:
    if action is None:
        values = policy.q_values(observation)
    elif checks:
        action = tf.ensure_shape(action, action.shape)
        values = policy.q_values(
            observation, tf.nest.pack_sequence_as(policy.action_spec, [action])
        )
    else:
        actions = policy.model.actions
        values = actions.at(policy._values(observation), actions.stored(action))
    mean = policy._mean(values)
    return {"mean": mean, "std": tf.sqrt(policy._mean(tf.square(values - mean)))}
