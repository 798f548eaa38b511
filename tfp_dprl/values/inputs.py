"""Observations as vectors whose entries vary by about 1, whatever their units."""

from typing import Any, TypeAlias

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import history, images
from tfp_dprl.replay.transitions import Remembered, flat_rows

_MAX_CATEGORIES = 4096  # Beyond it, an integer is more likely a quantity than a name.
_ROUNDING = 1e-6  # A float32 entry that varies by less than this share of its size is constant.
_RELUS = 128
_RIDGE = 0.01  # For each row.

Vectors: TypeAlias = tf.Tensor | OneHot


def written_out(vectors: Vectors, size: int) -> tf.Tensor:
    if not isinstance(vectors, OneHot):
        return vectors
    rest = tf.nest.flatten(vectors.rest)
    return tf.concat([tf.one_hot(vectors.position, size - sum(x.shape[1] for x in rest)), *rest], 1)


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
    """Centres each entry on its median, and divides it by its usual distance from there.

    Two extremes at each end are ignored. One-hot vectors stay as they are, and until `fit` it only
    flattens. With `coarse`, it first shrinks large images.

    Attributes:
      size: The length of a vector.
      to_ranges: Multiplies a scaled entry so that its whole range is 1. A network needs fine detail
        near the usual values, and counts need one scale for all that has been seen.
      restlessness: 1 for an entry that is new at every step and tells nothing of the next, down to
        0 for one that changes slowly or seldom, or does.
    """

    def __init__(self, spec: Any, *, coarse: bool = False) -> None:
        super().__init__()
        self._images = tuple(image if coarse else None for image in images.find(spec))
        self._specs = tuple(
            tf.TensorSpec([image.coarse_size]) if image else leaf
            for image, leaf in zip(self._images, tf.nest.flatten(spec), strict=True)
        )
        self.size = vector_size(self._specs)
        self.centre, self.scale, self.to_ranges, self.limit, self.restlessness = (
            tf.Variable(tf.fill([self.size], x), trainable=False)
            for x in (0.0, 1.0, 1.0, tf.float32.max, 0.0)
        )

    def __call__(self, observation: Any) -> Vectors:
        if (one_hot := self._as_one_hot(observation)) is not None:
            return one_hot
        scaled, limit = (self._flattened(observation) - self.centre) / self.scale, self.limit
        return tf.maximum(tf.minimum(scaled, limit), -limit)

    def in_ranges(self, vectors: Vectors) -> Vectors:
        return vectors if isinstance(vectors, OneHot) else vectors * self.to_ranges

    def is_wild(self, vectors: Vectors) -> tf.Tensor:
        """Whether each vector has an entry that was clipped."""
        if isinstance(vectors, OneHot):
            return tf.zeros_like(vectors.position, tf.bool)
        return tf.reduce_any(tf.abs(vectors) >= self.limit, 1)

    def fit(self, observation: Any, following: Any) -> None:
        """Takes the centres and scales from a sample of observations and the next."""
        if self._as_one_hot(observation) is not None:
            return
        entries, later = (tf.transpose(self._flattened(x)) for x in (observation, following))
        last = tf.shape(entries)[1] - 1

        def ends(skipped: tf.Tensor | int, values: tf.Tensor = entries) -> list[tf.Tensor]:
            return [_ranked(values, skipped), _ranked(values, last - skipped)]

        def width(*arguments: Any) -> tf.Tensor:
            low, high = ends(*arguments)
            return high - low

        centre, bulk = _ranked(entries, last // 2), width(last // 4)
        (low, high), least = ends(tf.minimum(2, last // 8)), _ROUNDING * tf.abs(centre)
        steps = width(last // 4, later - entries)

        # An entry that has shown only noise stays small beside its like that have shown a signal.
        tails = _quantile(((high - low) / bulk)[bulk > least], constants.TAIL_QUANTILE)
        span = _filled_in(tf.maximum(high - low, tails * tf.minimum(bulk, steps)), width(0), least)

        here, ahead = (
            (tf.clip_by_value(x, low[:, None], high[:, None]) - centre[:, None]) / span[:, None]
            for x in (entries, later)
        )
        away = tf.abs(here)
        usual = tf.math.divide_no_nan(tf.reduce_sum(away * away, 1), tf.reduce_sum(away, 1))
        # White noise never repeats, and its steps have twice its variance. It has no fine detail to
        # bring out, and beside other entries it should not make a state look new. A flag is none.
        ordered = tf.sort(entries)
        distinct = tf.reduce_sum(tf.sign(ordered[:, 1:] - ordered[:, :-1]), 1)
        moves = tf.reduce_mean(tf.square(ahead - here), 1)
        whiteness = tf.math.divide_no_nan(moves, 2 * tf.math.reduce_variance(here, 1))
        whiteness = tf.minimum(whiteness, 1.0)
        jumps = tf.math.divide_no_nan(tf.reduce_mean(tf.abs(ahead - here), 1), usual)
        unexplained = _unexplained(tf.transpose(here), tf.transpose(ahead))
        self.restlessness.assign((whiteness * unexplained * tf.minimum(2 * jumps, 1.0)) ** 2)
        whiteness *= tf.nn.relu(distinct - 1) / tf.cast(last + 1, tf.float32)
        share = tf.where(high - low > least, usual, 1.0) ** (constants.FINE_SCALE * (1 - whiteness))
        weight = tf.where(high - low > least, constants.NOISE_WEIGHT**whiteness, 0.0)
        weight = tf.where(weight > 0, weight / tf.reduce_max(weight), 1.0)
        self.centre.assign(centre)
        self.scale.assign(share * span)
        self.to_ranges.assign(share * weight)
        self.limit.assign(constants.INPUT_CLIP / share)

    def spare_confounders(self, vectors: Vectors, choices: tf.Tensor) -> None:
        """Lifts the penalty from each entry that, given the others, bears on these choices.

        Given the action, what a log's rule acted on seems to add little, and the lasso would drop
        it. This is the double selection of Belloni et al. (2014), by an analysis of variance.

        Args:
          choices: `[rows, parts]` integers.
        """
        if isinstance(vectors, OneHot):
            return
        own, explained, freedom = _residuals(vectors), 0.0, 0.0
        for part in tf.unstack(choices, axis=1):
            _, group, counts = tf.unique_with_counts(part)
            sums = tf.math.unsorted_segment_sum(own, group, tf.size(counts))
            explained += tf.reduce_sum(sums**2 / tf.cast(counts, tf.float32)[:, None], 0)
            freedom += tf.cast(tf.size(counts) - 1, tf.float32)
        chi_squared = tf.math.divide_no_nan(explained, tf.reduce_mean(own**2, 0))
        chance = tf.math.igammac(tf.maximum(freedom, 1.0) / 2, chi_squared / 2)
        is_spared = chance < constants.CONFOUNDER_LEVEL
        self.restlessness.assign(tf.where(is_spared, 0.0, self.restlessness))

    def present(self, vectors: Vectors) -> Vectors:
        """The entries of the observation itself."""
        return vectors

    def penalties(self) -> tf.Tensor:
        """How readily each entry is taken to be irrelevant."""
        return self.restlessness

    def is_spared(self, sizes: tf.Tensor) -> tf.Tensor:
        """Which entries the lasso leaves alone, given their weights' `[..., entries, 1]` sizes."""
        return tf.constant(False)

    def _as_one_hot(self, observation: Any) -> OneHot | None:
        if isinstance(observation, OneHot):
            return observation
        spec = self._specs[0]
        if len(self._specs) > 1 or not num_categories(spec) or spec.shape.rank:
            return None
        return OneHot(tf.cast(tf.nest.flatten(observation)[0], tf.int32) - int(spec.minimum))

    def _flattened(self, observation: Any) -> tf.Tensor:
        leaves = zip(self._images, tf.nest.flatten(observation), strict=True)
        return flattened([image.coarse(x) if image else x for image, x in leaves], self._specs)


class ScaleWithHistory(InputScale):
    """Of `Remembered` observations. The history comes last, and counts for less."""

    def __init__(self, spec: Any, history_size: int, *, coarse: bool) -> None:
        super().__init__(spec, coarse=coarse)
        self.history = InputScale(tf.TensorSpec([history_size]))
        self.size += history_size

    def __call__(self, observation: Remembered) -> Vectors:
        past = tf.scalar_mul(constants.HISTORY_GAIN, self.history(observation.history))
        return _joined(super().__call__(observation.observation), past)

    def in_ranges(self, vectors: Vectors) -> Vectors:
        weight = constants.HISTORY_WEIGHT / constants.HISTORY_GAIN
        past = weight * self.history.to_ranges * self.past(vectors)
        return _joined(super().in_ranges(self.present(vectors)), past)

    def is_wild(self, vectors: Vectors) -> tf.Tensor:
        return super().is_wild(self.present(vectors))

    def fit(self, observation: Remembered, following: Remembered) -> None:
        super().fit(observation.observation, following.observation)
        self.history.fit(observation.history, following.history)

    def present(self, vectors: Vectors) -> Vectors:
        if isinstance(vectors, OneHot):
            return OneHot(vectors.position)
        return vectors[:, : -self.history.size]

    def past(self, vectors: Vectors) -> tf.Tensor:
        """The other entries."""
        return vectors.rest if isinstance(vectors, OneHot) else vectors[:, -self.history.size :]

    def penalties(self) -> tf.Tensor:
        past = tf.fill([self.history.size], constants.HISTORY_LASSO)
        return tf.concat([self.restlessness, past], 0)

    def is_spared(self, sizes: tf.Tensor) -> tf.Tensor:
        # As a cue's weights shrink, later layers grow to make up for it, until one step of Adam
        # can undo the cue. A floor under every entry would keep the irrelevant ones too.
        present, past = tf.split(sizes, [-1, self.history.size], -2)
        is_strongest = past >= tf.reduce_max(past, -2, keepdims=True)
        is_spared = is_strongest & (past < constants.CUE_FLOOR)
        return tf.concat([tf.zeros_like(present, tf.bool), is_spared], -2)


def _joined(present: Vectors, past: tf.Tensor) -> Vectors:
    if isinstance(present, OneHot):
        return present._replace(rest=past)
    return tf.concat([present, past], 1)


def channel_scales(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each channel's median, and its range but for two pictures; of `[batch, ..., channels]`."""
    each = tf.transpose(tf.reshape(pixels, [tf.shape(pixels)[0], -1, pixels.shape[-1]]), [2, 0, 1])
    last, lows, highs = tf.shape(each)[1] - 1, tf.reduce_min(each, 2), tf.reduce_max(each, 2)
    centre = _ranked(_ranked(each, tf.shape(each)[2] // 2), last // 2)
    skipped, least = tf.minimum(2, last // 8), _ROUNDING * tf.abs(centre)
    scale = _ranked(highs, last - skipped) - _ranked(lows, skipped)
    return centre, _filled_in(scale, _ranked(highs, last) - _ranked(lows, 0), least)


def _unexplained(entries: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """The share of each entry's variance that `others` do not predict, leaving one row out.

    The model is a ridge regression on random ReLUs, so a code that only looks random has little.
    """
    shape = [others.shape[1], _RELUS]
    along = others @ tf.random.stateless_normal(shape, (0, 0))
    along = tf.math.divide_no_nan(along, tf.sqrt(tf.reduce_mean(tf.square(along))))
    features = tf.pad(tf.nn.relu(along), [[0, 0], [0, 1]], constant_values=1.0)
    gram = tf.matmul(features, features, transpose_a=True) + tf.eye(_RELUS + 1)
    solved = tf.linalg.solve(gram, tf.transpose(features))
    kept = 1 - tf.reduce_sum(features * tf.transpose(solved), 1, keepdims=True)
    errors = tf.math.divide_no_nan(entries - features @ (solved @ entries), kept)
    squares, variance = tf.reduce_mean(tf.square(errors), 0), tf.math.reduce_variance(entries, 0)
    return tf.minimum(tf.math.divide_no_nan(squares, variance), 1.0)


def _residuals(vectors: tf.Tensor) -> tf.Tensor:
    """In proportion to what a ridge regression on the other entries leaves of each."""
    centred = tf.cast(vectors - tf.reduce_mean(vectors, 0), tf.float64)  # Pixels are collinear.
    rows = tf.eye(tf.shape(vectors)[0], dtype=tf.float64)
    solved = tf.linalg.lstsq(centred, rows, _RIDGE * tf.reduce_sum(rows))
    return tf.cast(tf.transpose(solved), tf.float32)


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
