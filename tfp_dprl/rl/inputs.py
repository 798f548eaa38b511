"""Observations as vectors whose entries vary by about 1, whatever their units."""

from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot, linear
from tfp_dprl.rl import history, images
from tfp_dprl.rl.transitions import flat_rows

_MAX_CATEGORIES = 4096  # Beyond it, an integer is more likely a quantity than a name.
CLIP = 5.0  # In ranges: a wild value looks new, and cannot swamp the other entries.
_ROUNDING = 1e-6  # A float32 entry that varies by less than this share of its size is constant.

# An entry's noise is scaled as if its tails were as long as this quantile of all entries' tails. So
# one that has shown only noise stays small beside its like, which have also shown a signal.
_TAIL_QUANTILE = 0.85


class Sparse(NamedTuple):
    """Vectors equal to `rest`, except that each has the entry of `peak` at its `position`."""

    position: tf.Tensor
    rest: tf.Tensor
    peak: tf.Tensor


Vectors: TypeAlias = tf.Tensor | Sparse


def product(vectors: Vectors, weights: tf.Tensor, *, shared: bool = True) -> tf.Tensor:
    """Multiplies by `[members, in, out]` weights, giving `[members, batch, out]`."""
    if not isinstance(vectors, Sparse):
        return linear(vectors, weights, shared=shared)
    rises = tf.gather(vectors.peak - vectors.rest, vectors.position)[..., None]
    return rises * linear(OneHot(vectors.position), weights) + linear(vectors.rest[None], weights)


def written_out(vectors: Vectors) -> tf.Tensor:
    if not isinstance(vectors, Sparse):
        return vectors
    is_peak = tf.range(vectors.rest.shape[0]) == vectors.position[:, None]
    return tf.where(is_peak, vectors.peak, vectors.rest)


def map_rows(function: Any, inputs: Any) -> Any:
    """Applies `function` to each tensor of `inputs` that has a row for each observation."""
    if isinstance(inputs, Sparse):
        return inputs._replace(position=function(inputs.position))
    return tf.nest.map_structure(function, inputs)


def num_categories(spec: tf.TensorSpec) -> int:
    """How many values a bounded integer scalar, or each of a stack, can take; otherwise 0."""
    is_scalar = spec.shape.rank == (history.num_frames(spec) > 0)
    if not is_scalar or not spec.dtype.is_integer or not hasattr(spec, "maximum"):
        return 0
    count = int(spec.maximum) - int(spec.minimum) + 1
    return count if count <= _MAX_CATEGORIES else 0


def vector_size(spec: Any) -> int:
    return sum((num_categories(s) or 1) * s.shape.num_elements() for s in tf.nest.flatten(spec))


def flattened(observation: Any, specs: Any) -> tf.Tensor:
    """`[batch, size]` floats. A bounded integer scalar names a state, and becomes one-hot."""
    columns = []
    for leaf, spec in zip(tf.nest.flatten(observation), specs, strict=True):
        if categories := num_categories(spec):
            leaf = tf.one_hot(tf.cast(leaf, tf.int64) - int(spec.minimum), categories)
        columns.append(flat_rows(tf.cast(leaf, tf.float32)))
    return tf.concat(columns, 1)


class InputScale(tf.Module):
    """Centres each entry on its median, and divides it by a range that ignores two extremes.

    Until `fit` it only flattens. With `coarse`, it first shrinks large images.

    Attributes:
      size: The length of a vector.
      radius: The root mean square distance of the fitted vectors from their mean.
    """

    def __init__(self, spec: Any, *, coarse: bool = False) -> None:
        super().__init__()
        self._images = tuple(image if coarse else None for image in images.find(spec))
        self._specs = tuple(
            tf.TensorSpec([image.coarse_size]) if image else leaf
            for image, leaf in zip(self._images, tf.nest.flatten(spec), strict=True)
        )
        self.size = vector_size(self._specs)
        self.centre = tf.Variable(tf.zeros([self.size]), trainable=False)
        self.scale = tf.Variable(tf.ones([self.size]), trainable=False)
        self.limit = tf.Variable(tf.float32.max, trainable=False)
        self.radius = tf.Variable(0.0, trainable=False)

    def __call__(self, observation: Any) -> Vectors:
        spec = self._specs[0]
        if isinstance(observation, OneHot):
            position = observation.position
        elif len(self._specs) == 1 and num_categories(spec) and not spec.shape.rank:
            position = tf.cast(tf.nest.flatten(observation)[0], tf.int32) - int(spec.minimum)
        else:
            return self._scaled(self._flattened(observation))
        return Sparse(position, self._scaled(0.0), self._scaled(1.0))

    def fit(self, observation: Any, following: Any) -> None:
        """Takes the centres and scales from a sample of observations and the next, written out."""
        entries, later = (tf.transpose(self._flattened(x)) for x in (observation, following))
        last = tf.shape(entries)[1] - 1

        def width(skipped: tf.Tensor | int, values: tf.Tensor = entries) -> tf.Tensor:
            return _ranked(values, last - skipped) - _ranked(values, skipped)

        centre, bulk = _ranked(entries, last // 2), width(last // 4)
        scale, least = width(tf.minimum(2, last // 8)), _ROUNDING * tf.abs(centre)
        tails = _quantile((scale / bulk)[bulk > least], _TAIL_QUANTILE)
        noise = tf.minimum(bulk, width(last // 4, later - entries))  # What drifts is not noise.
        self.scale.assign(_filled_in(tf.maximum(scale, noise * tails), width(0), least))
        self.centre.assign(centre)
        self.limit.assign(CLIP)

    def measure(self, observation: Any) -> None:
        """Takes `radius` from a sample of observations."""
        variances = tf.math.reduce_variance(written_out(self(observation)), 0)
        self.radius.assign(tf.sqrt(tf.reduce_sum(variances)))

    def stride(self, observation: Any, following: Any) -> tf.Tensor:
        """The median length, in radii, of the steps between these that move at all; or else 1."""
        steps = written_out(self(following)) - written_out(self(observation))
        lengths = tf.math.divide_no_nan(tf.norm(steps, axis=1), self.radius)
        return _quantile(lengths[lengths > 0], 0.5)

    def _flattened(self, observation: Any) -> tf.Tensor:
        leaves = zip(self._images, tf.nest.flatten(observation), strict=True)
        return flattened([image.coarse(x) if image else x for image, x in leaves], self._specs)

    def _scaled(self, values: tf.Tensor | float) -> tf.Tensor:
        return tf.maximum(tf.minimum((values - self.centre) / self.scale, self.limit), -self.limit)


def channel_scales(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each channel's median, and its range but for two pictures; of `[batch, ..., channels]`."""
    each = tf.transpose(tf.reshape(pixels, [tf.shape(pixels)[0], -1, pixels.shape[-1]]), [2, 0, 1])
    last, lows, highs = tf.shape(each)[1] - 1, tf.reduce_min(each, 2), tf.reduce_max(each, 2)
    centre = _ranked(_ranked(each, tf.shape(each)[2] // 2), last // 2)
    skipped, least = tf.minimum(2, last // 8), _ROUNDING * tf.abs(centre)
    scale = _ranked(highs, last - skipped) - _ranked(lows, skipped)
    return centre, _filled_in(scale, _ranked(highs, last) - _ranked(lows, 0), least)


def _filled_in(scale: tf.Tensor, full_range: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
    """An entry that has changed once or twice has that change; a constant one, the usual."""
    scale = tf.where(scale > least, scale, full_range)
    return tf.where(scale > least, scale, _quantile(scale[scale > least], 0.5))


def _ranked(values: tf.Tensor, rank: tf.Tensor | int) -> tf.Tensor:
    return tf.raw_ops.NthElement(input=values, n=rank)


def _quantile(values: tf.Tensor, share: float) -> tf.Tensor:
    """Of a vector, rounding the rank down; 1 if it is empty."""
    rank = tf.cast(share * tf.cast(tf.size(values) - 1, tf.float32), tf.int32)
    return tf.cond(tf.size(values) > 0, lambda: _ranked(values, rank), lambda: 1.0)
