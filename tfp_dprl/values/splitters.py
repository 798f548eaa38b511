"""A user's function that parts an observation into the network's input and a mask of actions."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

Splitter: TypeAlias = Callable[[Any], tuple[Any, tf.Tensor]]


def network_input_spec(observation_spec: Any, mask_size: int, splitter: Splitter | None) -> Any:
    """Traces the splitter, to check it and to learn what it leaves for the network."""
    if splitter is None:
        return observation_spec
    specs = tf.nest.flatten(observation_spec)
    found = {}

    def split(*leaves: tf.Tensor) -> None:
        inputs, mask = splitter(tf.nest.pack_sequence_as(observation_spec, leaves))
        # A leaf that is handed on untouched keeps its bounds.
        untouched = {id(leaf): spec for leaf, spec in zip(leaves, specs, strict=True)}
        found["mask"] = tf.convert_to_tensor(mask).shape
        found["spec"] = tf.nest.map_structure(
            lambda x: untouched.get(id(x), tf.TensorSpec(x.shape[1:], x.dtype)), inputs
        )

    try:
        tf.function(split, autograph=False).get_concrete_function(
            *(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in specs)
        )
    except Exception as error:
        raise ValueError(
            "observation_and_action_constraint_splitter cannot be traced, and the agent runs it "
            "in a graph. It must map a batch of observations to (network input, mask) with "
            f"TensorFlow operations alone: no NumPy, no Python `if` on values. Cause: {error}"
        ) from error
    if not found["mask"].is_compatible_with([None, mask_size]):
        raise ValueError(
            f"observation_and_action_constraint_splitter gave a mask of shape {found['mask']}; "
            f"it must be [batch, {mask_size}], with one entry per action, "
            "or for a vector of actions one per value of each entry."
        )
    return found["spec"]
