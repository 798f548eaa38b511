"""Policies as SavedModels that need TensorFlow alone, and as TFLite models."""

import functools
import os
import pathlib
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _signatures
from tfp_dprl._checks import check_number
from tfp_dprl._graph import require
from tfp_dprl.networks import resources
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.policies.base import one_each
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

    With `memory`, every signature takes a `policy_state`, and `action` returns the next. It is then
    float32 `[batch, state_size]`, and zeros start an episode. The loaded model has `state_size`.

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
    is_ours = isinstance(policy, GreedyPolicy | ThompsonPolicy)
    is_stateless = hasattr(policy, "policy_state_spec") and not tf.nest.flatten(
        policy.policy_state_spec
    )
    if not is_ours and not is_stateless:
        raise ValueError(
            "Expected agent.policy, agent.collect_policy, or another TFPolicy without a state; "
            f"got {type(policy).__name__}."
        )
    spec = policy.time_step_spec.observation
    specs = tf.nest.flatten(spec)
    inputs = [
        tf.TensorSpec([batch_size, *leaf.shape], leaf.dtype, name)
        for name, leaf in zip(tf.nest.flatten(argument_names(spec)), specs, strict=True)
    ]

    size = _state_size(policy)
    states = [tf.TensorSpec([batch_size, size], tf.float32, "policy_state")] if size else []

    def signature(function: Callable[..., Any], *more: tf.TensorSpec, acts: bool = True) -> Any:
        """`function` takes the observations, with any memory, then the state, and then `more`."""

        def flat(*arguments: tf.Tensor) -> Any:
            leaves, rest, state = arguments[: len(inputs)], arguments[len(inputs) :], None
            if batch_size is None:  # TFLite checks shapes itself, and has no assertions.
                leaves = tuple(map(_checked, leaves, inputs, specs))
            observation = tf.nest.pack_sequence_as(spec, leaves)
            if batch_size is None and acts:
                observation = _with_a_choice(policy, observation)
            if states:
                state, rest = rest[0], rest[1:]
                if batch_size is None:
                    state = one_each(_checked(state, states[0], None), tr.batch_size(observation))
                observation = policy.memory.recalled(observation, state[:, : policy.memory.size])
            return function(observation, state, *rest)

        return tf.function(flat, autograph=False).get_concrete_function(*inputs, *states, *more)

    signatures = {}
    if isinstance(policy, ThompsonPolicy):
        integers = ["seed"] if states else ["policy_state", "seed"]
        signatures["action"] = signature(
            functools.partial(_thompson_action, policy, epsilon),
            *(tf.TensorSpec([batch_size], tf.int32, name) for name in integers),
        )
    else:
        signatures["action"] = signature(functools.partial(_action, policy))
    if is_ours:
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


def _state_size(policy: Any) -> int:
    """0 without memory. A Thompson policy's state ends in 1 + the episode's draw."""
    if not isinstance(policy, GreedyPolicy | ThompsonPolicy) or policy.memory is None:
        return 0
    return policy.memory.size + isinstance(policy, ThompsonPolicy)


def _write(policy: Any, signatures: dict[str, Any], path: str | os.PathLike[str]) -> None:
    root = tf.Module()
    root.format_version = tf.Variable(FORMAT_VERSION, trainable=False)
    frames = max(1, *map(history.num_frames, tf.nest.flatten(policy.time_step_spec.observation)))
    root.frame_stack = tf.Variable(frames, dtype=tf.int64, trainable=False)
    root.state_size = tf.Variable(_state_size(policy), dtype=tf.int64, trainable=False)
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


def _action(policy: Any, observation: Any, state: tf.Tensor | None) -> dict[str, tf.Tensor]:
    zeros = tf.zeros(tf.shape(tf.nest.flatten(observation)[0])[:1])
    if not isinstance(policy, GreedyPolicy):
        time_step = ts.TimeStep(tf.cast(zeros, tf.int32), zeros, zeros + 1, observation)
        return {"action": tf.nest.flatten(policy.action(time_step).action)[0]}
    # Its `action` may have been traced for any batch size.
    stored = policy._choose(tf.cast(zeros, tf.int32), observation)
    results = {"action": tf.nest.flatten(policy.actions.in_spec(stored, tf.shape(zeros)))[0]}
    if state is not None:
        results["policy_state"] = policy._after(observation, state, stored)
    return results


def _thompson_action(
    policy: ThompsonPolicy, epsilon: float, observation: Any, state: Any, *integers: tf.Tensor
) -> dict[str, tf.Tensor]:
    if state is not None:
        integers = tf.cast(state[:, -1], tf.int32), *integers
    draw, seed = (tf.ensure_shape(x, [None]) for x in integers)
    is_even = tf.stack([tf.size(draw), tf.size(seed)]) == tr.batch_size(observation)
    with require(is_even, "Give one policy_state and one seed for each observation."):
        draw, seed = tf.identity(draw), tf.identity(seed)
    action, after = policy._serve(observation, draw, seed, epsilon)
    if state is not None:
        kept = policy._after(observation, state[:, :-1], policy.actions.stored(action))
        after = tf.concat([kept, tf.cast(after, tf.float32)[:, None]], 1)
    return {"action": tf.nest.flatten(action)[0], "policy_state": after}


def _probabilities(
    policy: ThompsonPolicy, epsilon: float, observation: Any, _: Any, action: Any = None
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


def _draws(policy: Any, observation: Any, _: Any, action: Any = None) -> dict[str, tf.Tensor]:
    """A server joins and splits requests along the first axis."""
    values = _values(policy, True, observation, action)
    return {"draws": tf.transpose(values, [1, 0, 2][: values.shape.rank])}


def _moments(
    policy: Any, checks: bool, observation: Any, _: Any, action: Any = None
) -> dict[str, tf.Tensor]:
    values = _values(policy, checks, observation, action)
    weights = policy.members.q_weights()[(..., *[None] * (values.shape.rank - 1))]
    is_allowed = values[0] != -np.inf
    values = tf.where(is_allowed, values, 0.0)
    mean = tf.reduce_sum(weights * values, 0)
    deviation = tf.sqrt(tf.reduce_sum(weights * tf.square(values - mean), 0))
    return {"mean": tf.where(is_allowed, mean, -np.inf), "std": deviation}
