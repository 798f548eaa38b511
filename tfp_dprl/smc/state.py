"""A weighted cloud of particles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl.smc import weights


class State(NamedTuple):
    """A weighted sample from some distribution.

    Attributes:
      particles: a tensor or a nest of tensors, with particles along the first axis.
      log_weights: `[particles]`. Normalised on the way out of `temper`; any scale on the way in.
      log_evidence: the log normalising constant, relative to where the sample began.
    """

    particles: Any
    log_weights: tf.Tensor
    log_evidence: tf.Tensor

    @classmethod
    def from_particles(cls, particles: Any, *, log_weights: Any = None) -> "State":
        """A state with log evidence 0, and equal weights unless they are given."""
        particles = tf.nest.map_structure(tf.convert_to_tensor, particles)
        count = count_particles(particles)
        dtype = float_dtype(particles)
        log_weights = tf.zeros([count], dtype) if log_weights is None else log_weights
        log_weights = tf.cast(tf.convert_to_tensor(log_weights, dtype_hint=dtype), dtype)
        return cls(particles, weights.normalise(log_weights), tf.zeros([], dtype))

    def expectation(self, fn: Callable[[Any], Any] = lambda particles: particles) -> Any:
        """The weighted mean of `fn(particles)`, which may be a nest; by default, of themselves."""
        return tf.nest.map_structure(
            lambda values: weights.mean(self.log_weights, values), fn(self.particles)
        )

    def stddev(self) -> Any:
        """The weighted standard deviation of each coordinate, in the particles' structure."""
        return tf.nest.map_structure(
            lambda part: weights.stddev(self.log_weights, part), self.particles
        )


def count_particles(particles: Any) -> int:
    """The static size of the first axis, which every part must share."""
    shapes = [part.shape for part in tf.nest.flatten(particles)]
    counts = {shape[0] if shape.rank else None for shape in shapes}
    if len(counts) != 1 or not all(counts):
        raise ValueError(
            "Every part of the particles needs the same static, non-zero size along its first "
            f"axis, got shapes {shapes[:8]}. A Python list counts as a nest of parts: "
            "wrap a list of numbers in tf.constant."
        )
    return counts.pop()


def float_dtype(particles: Any) -> tf.DType:
    """The dtype of the weights and temperatures that go with these particles."""
    wide = any(part.dtype == tf.float64 for part in tf.nest.flatten(particles))
    return tf.float64 if wide else tf.float32


def finite_particles(particles: Any) -> tf.Tensor:
    """`[particles]`: which have no NaN or infinite coordinate."""
    finite = tf.ones([count_particles(particles)], tf.bool)
    for part in tf.nest.flatten(particles):
        if part.dtype.is_floating:
            # A sum is not finite if any term is not, and is much quicker than testing each.
            finite &= tf.math.is_finite(tf.reduce_sum(part, list(range(1, part.shape.rank))))
    return finite


def gather(particles: Any, indices: tf.Tensor) -> Any:
    """The particles at `indices`."""
    return tf.nest.map_structure(lambda part: tf.gather(part, indices), particles)
