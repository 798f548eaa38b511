"""Drawing atoms from a base distribution, whatever its batch shape and structure."""

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd
from tensorflow_probability.python.internal.parameter_properties import NO_EVENT_NDIMS

from tfp_dprl.distributions._arguments import Nest


def batch_shape(base: tfd.Distribution) -> tf.TensorShape:
    """The one batch shape that all parts of `base` share."""
    if not isinstance(base, tfd.Distribution):
        raise TypeError(f"base_distribution must be a TFP distribution, got {type(base).__name__}.")
    first, *others = shapes = tf.nest.flatten(base.batch_shape)
    if first.rank is None or not all(first.is_compatible_with(other) for other in others):
        raise ValueError(
            f"base_distribution needs one batch shape of known rank, got {shapes}. "
            "Wrap vector-valued parts in tfd.Independent."
        )
    return first


def properties() -> tfp.util.ParameterProperties:
    """Slicing passes over a base without batch axes: most joint ones cannot be sliced."""
    return tfp.util.BatchedComponentProperties(
        event_ndims=lambda self: 0 if batch_shape(self.base_distribution).rank else NO_EVENT_NDIMS
    )


def sample(base: tfd.Distribution, shape: tf.Tensor, count: tf.Tensor, seed: tf.Tensor) -> Nest:
    """Independent atoms `shape + [count] + event`; the base's batch broadcasts to `shape`."""
    rank = batch_shape(base).rank
    if rank == 0:
        return base.sample(tf.concat([shape, [count]], 0), seed=seed)
    # Along an axis where the base has size 1, the members come from repeated sampling.
    own = tf.nest.flatten(base.batch_shape_tensor())[0]
    outer = shape.shape[0] - rank
    repeats = shape[outer:] // own
    atoms = base.sample(tf.concat([shape[:outer], [count], repeats], 0), seed=seed)

    def arrange(part: tf.Tensor) -> tf.Tensor:
        event_start = outer + 1 + 2 * rank
        paired = [outer + 1 + axis + offset for axis in range(rank) for offset in (0, rank)]
        order = [*range(outer), *paired, outer, *range(event_start, part.shape.rank)]
        final = tf.concat([shape, [count], tf.shape(part)[event_start:]], 0)
        return tf.reshape(tf.transpose(part, order), final)

    return tf.nest.map_structure(arrange, atoms)
