"""The actions that an agent chooses among, and which of them an observation allows."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfp_dprl.rl import transitions as tr

Splitter: TypeAlias = Callable[[Any], tuple[Any, tf.Tensor]]


class DiscreteActions:
    """One bounded integer, numbered from 0 inside the library, under an optional mask.

    Args:
      spec: The action spec.
      observation_spec: The spec of what `splitter` takes.
      splitter: Maps observations to the network's input and a mask of allowed actions.

    Attributes:
      count: The number of actions.
      input_spec: What the splitter leaves of an observation for the network.
    """

    def __init__(self, spec: Any, observation_spec: Any, splitter: Splitter | None = None) -> None:
        (leaf,) = tf.nest.flatten(spec)
        self._observation_spec, self._splitter = observation_spec, splitter
        self.count = int(leaf.maximum.item()) - int(leaf.minimum.item()) + 1
        self.input_spec = network_input_spec(observation_spec, self.count, splitter)

    @property
    def has_mask(self) -> bool:
        return self._splitter is not None

    def network_input(self, observation: Any) -> Any:
        observation = tr.dense(observation, self._observation_spec)
        return observation if self._splitter is None else self._splitter(observation)[0]

    def allowed(self, observation: Any) -> tf.Tensor:
        """Which actions may be taken, `[batch, actions]`."""
        if self._splitter is None:
            return tf.fill([tr.batch_size(observation), self.count], True)
        return tf.cast(self._splitter(tr.dense(observation, self._observation_spec))[1], tf.bool)

    def best(self, values: tf.Tensor, observation: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        """The allowed action of highest value in each row. With a seed, ties break at random."""
        if self.has_mask:
            values = tf.where(self.allowed(observation), values, -math.inf)
        if seed is not None:
            is_best = values == tf.reduce_max(values, 1, keepdims=True)
            values = tf.where(is_best, tf.random.stateless_uniform(tf.shape(values), seed), -1.0)
        return tf.argmax(values, 1, tf.int32)

    def sample(self, observation: Any, seed: tf.Tensor) -> tf.Tensor:
        """An allowed action for each observation, uniformly."""
        return self.best(tf.zeros([tr.batch_size(observation), self.count]), observation, seed)


def in_spec(index: tf.Tensor, spec: Any) -> Any:
    """Numbered actions as the environment takes them."""
    (leaf,) = tf.nest.flatten(spec)
    action = tf.cast(index + int(leaf.minimum.item()), leaf.dtype)
    return tf.nest.pack_sequence_as(spec, [action[(..., *[None] * leaf.shape.rank)]])


def network_input_spec(observation_spec: Any, num_actions: int, splitter: Splitter | None) -> Any:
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
    if not found["mask"].is_compatible_with([None, num_actions]):
        raise ValueError(
            f"observation_and_action_constraint_splitter gave a mask of shape {found['mask']}; "
            f"it must be [batch, {num_actions}], with one entry per action."
        )
    return found["spec"]
