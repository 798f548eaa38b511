"""Each kind of policy that can be evaluated, as a function of a batch of observations."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _signatures
from tfp_dprl.policies import ThompsonPolicy
from tfp_dprl.replay import transitions as tr

_HAS_A_STATE = (
    "This policy's actions depend on its episode so far, which a row of a log does not show. "
    "Pass agent.policy, or its export, of an agent without memory."
)


def as_function(policy: Any) -> Callable[[Any], Any]:
    if isinstance(policy, str | os.PathLike):
        policy = tf.saved_model.load(os.fspath(policy))
    if isinstance(policy, tf_policy.TFPolicy):
        if isinstance(policy, ThompsonPolicy) or tf.nest.flatten(policy.policy_state_spec):
            raise ValueError(_HAS_A_STATE)
        return lambda seen: _of_policy(policy, seen)
    if "action" in getattr(policy, "signatures", ()):
        return lambda seen: _of_export(policy, seen)
    if not callable(policy):
        raise ValueError(
            "policy must be a TFPolicy such as agent.policy, an export or its folder, or a "
            f"function from a batch of observations to actions; got {type(policy).__name__}."
        )
    return policy


def _of_policy(policy: Any, seen: Any) -> Any:
    spec = policy.time_step_spec.observation
    leaves = _fitted(seen, dict(zip(tr.leaf_names(spec), tf.nest.flatten(spec), strict=True)))
    observation = tf.nest.pack_sequence_as(spec, list(leaves.values()))
    step = ts.restart(observation, int(tr.batch_size(observation)))
    return tf.nest.flatten(policy.action(step).action)[0]


def _of_export(model: Any, seen: Any) -> Any:
    signature = model.signatures["action"]
    specs = signature.structured_input_signature[1]
    if "policy_state" in specs:
        raise ValueError(_HAS_A_STATE)
    each = {name: tf.TensorSpec(spec.shape[1:], spec.dtype) for name, spec in specs.items()}
    return signature(**_fitted(seen, each))["action"]


def _fitted(seen: Any, specs: dict[str, Any]) -> dict[str, tf.Tensor]:
    """The leaves of `seen`, in the order, shapes and dtypes of these specs."""

    def plain(names: Any) -> list[str]:
        return list(map(_signatures.as_identifier, _signatures.input_names(names)))

    given = dict(zip(plain(tr.leaf_names(seen)), tf.nest.flatten(seen), strict=True))
    wanted = dict(zip(plain(specs), specs.values(), strict=True))
    sizes = {name: np.size(x[0]) for name, x in given.items()}
    if sizes != (taken := {name: spec.shape.num_elements() for name, spec in wanted.items()}):
        raise ValueError(
            f"The policy takes so many numbers, {taken}, and the log's observations have {sizes}. "
            "Give the observations as the policy sees them."
        )
    return {
        key: tf.reshape(tf.cast(given[name], spec.dtype), [-1, *spec.shape])
        for key, (name, spec) in zip(specs, wanted.items(), strict=True)
    }
