"""Policies as SavedModels that need TensorFlow alone, and as TFLite models."""

import functools
import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _signatures
from tfp_dprl._checks import check_number
from tfp_dprl._graph import require
from tfp_dprl.networks import resources
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.replay import history
from tfp_dprl.replay import transitions as tr

__all__ = ["argument_names", "save_policy", "save_tflite"]

FORMAT_VERSION = 1


def save_policy(policy: Any, path: str | os.PathLike[str], *, epsilon: float = 0.0) -> None:
    """Writes a SavedModel that `tf.saved_model.load` opens without this library.

    It holds the networks and their scales, not the agent's data. Its signatures take any
    batch size. A nested observation comes in as one argument per leaf, named by its path:
    `observation_image`, `observation_0`. A space, or any other character that a name cannot have,
    becomes "_"; `argument_names` gives them all.

    | Signature | Arguments | Results |
    |---|---|---|
    | `action` | `observation` | `action` |
    | `action`, Thompson | `observation`, `policy_state`, `seed` | `action`, `policy_state` |
    | `q_values` | `observation` | `mean` and `std` over the members, `[batch, actions]` |
    | `q_values`, of a float or a vector | `observation`, `action` | `mean` and `std`, `[batch]` |
    | `q_draws` | As for `q_values` | `draws`, with the members after the batch axis |
    | `action_probabilities`, Thompson | `observation` | `probabilities`, `[batch, actions]` |
    | The same, of a vector of integers | `observation`, `action` | `probabilities`, `[batch]` |

    `policy_state` is int32 `[batch]`: pass 0 at the start of an episode, and after that
    what the last call returned. `seed` is int32 `[batch]`: give each decision a new one. The model
    has no state of its own, so a row's answer does not depend on its batch, thread or server.
    The probabilities are those of `action` with `policy_state` 0.

    The loaded model's `frame_stack` is how many observations it takes at once. Above 1, stack
    them after the batch axis as `environments.stack_frames` does.

    Args:
      policy: An agent's `policy` or `collect_policy`. Any other stateless `TFPolicy` that
        acts on the observation alone gets the `action` signature.
      path: The folder to write.
      epsilon: The share of a Thompson policy's decisions that are uniformly random. Above 0, every
        allowed action has a chance, so its log can score any other policy.
    """
    check_number("epsilon", epsilon, low=0, high=1)
    if epsilon and not isinstance(policy, ThompsonPolicy):
        raise ValueError("epsilon is for the policy that explores; pass agent.collect_policy.")
    _write(policy, _signatures_of(policy, None, epsilon), path)


def save_tflite(policy: Any, path: str | os.PathLike[str]) -> None:
    """Writes a greedy policy as a TFLite file, with `action` and `q_values` at batch size 1."""
    if isinstance(policy, ThompsonPolicy):
        raise ValueError("Only the greedy policy converts to TFLite; pass agent.policy.")
    with tempfile.TemporaryDirectory() as folder:
        signatures = _signatures_of(policy, batch_size=1)
        if tables := resources.used_by(signatures.values(), policy):
            with resources.as_constants(tables):
                signatures = _signatures_of(policy, batch_size=1)
        _write(policy, signatures, folder)
        names = list(signatures)
        model = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=names).convert()
    pathlib.Path(path).write_bytes(model)


def argument_names(observation_spec: Any) -> Any:
    """The name under which an export takes each leaf of an observation, nested like the spec."""
    names = _signatures.input_names(tr.leaf_names(observation_spec))
    return tf.nest.pack_sequence_as(observation_spec, names)


def _signatures_of(policy: Any, batch_size: int | None, epsilon: float = 0.0) -> dict[str, Any]:
    if hasattr(policy, "collect_policy"):
        raise ValueError("Got an agent; pass agent.policy, or agent.collect_policy to explore.")
    if not hasattr(policy, "policy_state_spec") or tf.nest.flatten(policy.policy_state_spec):
        raise ValueError(
            "Expected a TFPolicy without a state, such as agent.policy or agent.collect_policy; "
            f"got {type(policy).__name__}."
        )
    spec = policy.time_step_spec.observation
    specs = tf.nest.flatten(spec)
    inputs = [
        tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype, name)
        for name, leaf in zip(tf.nest.flatten(argument_names(spec)), specs, strict=True)
    ]

    def signature(function: Callable[..., Any], *more: tf.TensorSpec, acts: bool = True) -> Any:
        def flat(*arguments: tf.Tensor) -> Any:
            leaves = arguments[: len(inputs)]
            if batch_size is None:  # TFLite checks shapes itself, and has no assertions.
                leaves = tuple(map(_checked, leaves, inputs, specs))
            observation = tf.nest.pack_sequence_as(spec, leaves)
            if batch_size is None and acts:
                observation = _with_a_choice(policy, observation)
            return function(observation, *arguments[len(inputs) :])

        return tf.function(flat, autograph=False).get_concrete_function(*inputs, *more)

    signatures = {}
    if isinstance(policy, ThompsonPolicy):
        signatures["action"] = signature(
            functools.partial(_thompson_action, policy, epsilon),
            *(tf.TensorSpec([batch_size], tf.int32, name) for name in ("policy_state", "seed")),
        )
    else:
        signatures["action"] = signature(lambda observation: _action(policy, observation))
    if isinstance(policy, GreedyPolicy | ThompsonPolicy):
        (leaf,) = tf.nest.flatten(policy.action_spec)
        asked = tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype, "action")
        more = [asked] * (not policy._lists_actions)
        policy.members.refresh()
        moments = functools.partial(_moments, policy, batch_size is None)
        signatures["q_values"] = signature(moments, *more, acts=False)
        if batch_size is None:
            signatures["q_draws"] = signature(functools.partial(_draws, policy), *more, acts=False)
        if isinstance(policy, ThompsonPolicy) and leaf.dtype.is_integer:
            chances = functools.partial(_probabilities, policy, epsilon)
            signatures["action_probabilities"] = signature(chances, *more)
    return signatures


def _write(policy: Any, signatures: dict[str, Any], path: str | os.PathLike[str]) -> None:
    root = tf.Module()
    root.format_version = tf.Variable(FORMAT_VERSION, trainable=False)
    frames = max(1, *map(history.num_frames, tf.nest.flatten(policy.time_step_spec.observation)))
    root.frame_stack = tf.Variable(frames, dtype=tf.int64, trainable=False)
    root.parameters = [v for function in signatures.values() for v in function.variables]
    root.resources = resources.used_by(signatures.values(), policy)
    signatures = signatures | {"serving_default": signatures["action"]}
    tf.saved_model.save(root, os.fspath(path), signatures=signatures)


def _checked(leaf: tf.Tensor, argument: tf.TensorSpec, spec: Any) -> tf.Tensor:
    """A loaded signature takes any shape, and broadcasting would turn some into actions."""
    leaf = tf.ensure_shape(leaf, argument.shape)
    if leaf.dtype.is_floating:
        return tf.debugging.check_numerics(leaf, f"{argument.name} must be finite")
    if not leaf.dtype.is_integer or not hasattr(spec, "maximum"):
        return leaf
    bounds = f"{np.min(spec.minimum)} to {np.max(spec.maximum)}"
    is_inside = (leaf >= spec.minimum) & (leaf <= spec.maximum)
    with require(is_inside, f"{argument.name} is outside its spec's range, {bounds}."):
        return tf.identity(leaf)


def _with_a_choice(policy: Any, observation: Any) -> Any:
    """Lets observations through if their masks, if any, allow an action."""
    inner = getattr(policy, "wrapped_policy", policy)
    if isinstance(policy, GreedyPolicy | ThompsonPolicy) and policy.actions.has_mask:
        is_open = policy.actions.allows_any(observation)
    elif split := getattr(inner, "observation_and_action_constraint_splitter", None):
        is_open = tf.reduce_any(tf.cast(split(observation)[1], tf.bool), -1)
    else:
        return observation
    with require(is_open, "A mask allows no action. Set at least one of its entries to 1."):
        return tf.nest.map_structure(tf.identity, observation)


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
        action = policy.actions.in_spec(stored, tf.shape(zeros))
    else:
        action = policy.action(time_step).action
    return {"action": tf.nest.flatten(action)[0]}


def _thompson_action(
    policy: ThompsonPolicy, epsilon: float, observation: Any, state: tf.Tensor, seed: tf.Tensor
) -> dict[str, tf.Tensor]:
    state, seed = (tf.ensure_shape(x, [None]) for x in (state, seed))
    is_even = tf.stack([tf.size(state), tf.size(seed)]) == tr.batch_size(observation)
    with require(is_even, "Give one policy_state and one seed for each observation."):
        state, seed = tf.identity(state), tf.identity(seed)
    action, state = policy._serve(observation, state, seed, epsilon)
    return {"action": tf.nest.flatten(action)[0], "policy_state": state}


def _probabilities(
    policy: ThompsonPolicy, epsilon: float, observation: Any, action: Any = None
) -> dict[str, tf.Tensor]:
    if action is not None:
        action = policy._stored(tf.ensure_shape(action, action.shape), observation)
    return {"probabilities": policy._probabilities(observation, action, epsilon)}


def _values(policy: Any, checks: bool, observation: Any, action: Any) -> tf.Tensor:
    if action is None:
        stored = None
    elif checks:
        stored = policy._stored(tf.ensure_shape(action, action.shape), observation)
    else:
        stored = policy.actions.stored(action)
    return policy._values(observation, stored)


def _draws(policy: Any, observation: Any, action: Any = None) -> dict[str, tf.Tensor]:
    """A server joins and splits requests along the first axis."""
    values = _values(policy, True, observation, action)
    return {"draws": tf.transpose(values, [1, 0, 2][: values.shape.rank])}


def _moments(
    policy: Any, checks: bool, observation: Any, action: Any = None
) -> dict[str, tf.Tensor]:
    values = _values(policy, checks, observation, action)
    weights = policy.members.q_weights()[(..., *[None] * (values.shape.rank - 1))]
    is_allowed = values[0] != -np.inf
    values = tf.where(is_allowed, values, 0.0)
    mean = tf.reduce_sum(weights * values, 0)
    deviation = tf.sqrt(tf.reduce_sum(weights * tf.square(values - mean), 0))
    return {"mean": tf.where(is_allowed, mean, -np.inf), "std": deviation}
