"""Joint distributions with some parts replaced or pinned.

TFP has no public way to walk a joint model, so this file alone uses its private methods.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

Pinned: TypeAlias = tfp.experimental.distributions.JointDistributionPinned
# What to draw, or None for nothing, and the map from the draw to the value that the model gets.
StandIn: TypeAlias = tuple[tfd.Distribution | None, Callable[[Any], Any]]


def parts(joint: tfd.JointDistribution) -> list[tfd.Distribution]:
    """In the order in which they are drawn. Only their kinds and shapes mean anything."""
    return list(joint._get_single_sample_distributions())


def flatten(joint: tfd.JointDistribution, values: Any) -> list[Any]:
    return list(joint._model_flatten(values))


def unflatten(joint: tfd.JointDistribution, values: list[Any]) -> Any:
    return joint._model_unflatten(values)


def rewritten(
    joint: tfd.JointDistribution, stand_in: Callable[[int, tfd.Distribution], StandIn], like: Any
) -> tfd.JointDistribution:
    """`joint` with `stand_in(index, part)` for each part. Its samples have the structure `like`."""
    root = tfd.JointDistributionCoroutine.Root

    def model() -> Generator[Any, Any, None]:
        steps, value, has_drawn = joint._model_coroutine(), None, False
        for index in range(len(parts(joint))):
            step = steps.send(value)
            is_root = isinstance(step, root)
            part, to_value = stand_in(index, step.distribution if is_root else step)
            if part is None:
                value = to_value(None)
            else:
                value = to_value((yield root(part) if is_root or not has_drawn else part))
                has_drawn = True

    if not hasattr(joint, "batch_ndims") or joint.batch_ndims is None:
        return tfd.JointDistributionCoroutine(model, sample_dtype=like)
    return tfd.JointDistributionCoroutineAutoBatched(
        model,
        sample_dtype=like,
        batch_ndims=joint.batch_ndims,
        use_vectorized_map=joint.use_vectorized_map,
    )


def unpin(
    pinned: Pinned,
) -> tuple[tfd.JointDistribution, Callable[[Any], tf.Tensor], Callable[[list[Any]], Any]]:
    """A pinned model's prior, over a list; its log-likelihood; and the map that names a list."""
    joint, pins = pinned.distribution, pinned.pins
    names = joint._flat_resolve_names()

    def stand_in(index: int, part: tfd.Distribution) -> StandIn:
        if names[index] in pins:
            return None, lambda _: pins[names[index]]
        return part, lambda value: value

    def log_likelihood(values: Any) -> tf.Tensor:
        terms = pinned.unnormalized_log_prob_parts(values).pinned
        return sum(tf.nest.flatten(terms))

    like = [part.dtype for name, part in zip(names, parts(joint), strict=True) if name not in pins]
    if not like or not pins:
        raise ValueError("Pin the observed parts of the model, and leave the others to be sampled.")
    return rewritten(joint, stand_in, like), log_likelihood, pinned._model_unflatten
