"""Pseudo-counts of states and actions, for any kind of observation.

Fit a linear model to the transitions that took one action. The *leverage* of a state is the
variance of that model's prediction there, for unit noise. On a table it is 1 / visits, so its
inverse serves as the count everywhere.

The model's features are random ReLUs of the whole vector, and each entry by itself. The leverage
under all of them together is at least that under any part, and the larger of two cheap parts stands
for it: the ReLUs, which see any code of up to their number of states, and the largest single entry,
which is exact on a table of any size.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.networks.mlp import OneHot, linear, product
from tfp_dprl.values.inputs import InputScale, Vectors

_MAX_GRAM_ENTRIES = 2**22  # Over all actions: with more than 64, each gets fewer features.
_JITTER = 1e-12  # Of the trace, so that rounding cannot make a Gram matrix indefinite.


class Reading(NamedTuple):
    """What the counts say of a batch.

    Attributes:
      features: `[batch, features]`, of length 1.
      errors: `[batch, actions, probes]`, draws of the linear model's error for unit noise.
      leverage: `[batch, actions]`.
    """

    features: tf.Tensor
    errors: tf.Tensor
    leverage: tf.Tensor


class PseudoCounts(tf.Module):
    """Reads leverages from a few random probes, which a `Tally` keeps up to date.

    An estimate is the leverage times a chi-square over its degrees of freedom, `num_probes`.
    """

    def __init__(
        self, input_scale: InputScale, num_actions: int, num_probes: int, seed: tf.Tensor
    ) -> None:
        super().__init__()
        self.input_scale, size = input_scale, input_scale.size
        width = min(constants.FEATURES, math.isqrt(_MAX_GRAM_ENTRIES // num_actions))
        self.slopes, self.biases = (
            tf.Variable(tf.random.stateless_normal(shape, own), trainable=False)
            for shape, own in zip([[1, size, width], [width]], _seeds.split(seed), strict=True)
        )
        self.probes = tf.Variable(tf.zeros([width, num_actions, num_probes]), trainable=False)
        self.inverse_squares = tf.Variable(
            tf.fill([*input_scale.centre.shape, num_actions], 1 / constants.RIDGE), trainable=False
        )

    def features(self, vectors: Vectors) -> tf.Tensor:
        along = tf.squeeze(linear(self.input_scale.in_ranges(vectors), self.slopes), 0)
        return tf.math.l2_normalize(tf.nn.relu(constants.FEATURE_GAIN * along + self.biases), -1)

    def __call__(self, vectors: Vectors) -> Reading:
        features = self.features(vectors)
        errors = project(features, self.probes)
        probed = tf.reduce_mean(errors**2, -1)
        return Reading(features, errors, tf.maximum(probed, self.of_largest_entry(vectors)))

    def entries(self, vectors: Vectors) -> Vectors:
        """Those that are counted one by one."""
        return self.input_scale.present(self.input_scale.in_ranges(vectors))

    def of_largest_entry(self, vectors: Vectors) -> tf.Tensor:
        """The leverage under a model of that entry alone."""
        if isinstance(entries := self.entries(vectors), OneHot):
            return tf.gather(self.inverse_squares, entries.position)
        squares = tf.square(entries)
        single = tf.gather(self.inverse_squares, tf.argmax(squares, 1, tf.int32))
        return single * tf.reduce_max(squares, 1, keepdims=True)


def project(features: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
    """`[batch, actions, draws]`, from `[features, actions, draws]`."""
    width, *rest = directions.shape
    return tf.reshape(product(features, tf.reshape(directions, [width, -1])), [-1, *rest])


def products_by_choice(
    left: tf.Tensor, right: tf.Tensor, places: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The choices among `[rows, parts]` places, and for each the sum of its rows' products."""
    present, _ = tf.unique(tf.reshape(places, [-1]))

    def of_choice(choice: tf.Tensor) -> tf.Tensor:
        rows = tf.where(places == choice)[:, 0]
        return tf.matmul(tf.gather(left, rows), tf.gather(right, rows), transpose_a=True)

    each = tf.TensorSpec([left.shape[1], right.shape[1]], left.dtype)
    return present, tf.map_fn(of_choice, present, fn_output_signature=each, parallel_iterations=1)


def ridged_root(gram: tf.Tensor, ridge: float) -> tf.Tensor:
    """The Cholesky factors of `[actions, features, features]` matrices, plus a ridge."""
    diagonal = tf.linalg.diag_part(gram)
    diagonal += ridge + _JITTER * tf.reduce_sum(diagonal, 1, keepdims=True)
    return tf.linalg.cholesky(tf.linalg.set_diag(gram, diagonal))


class Tally(tf.Module):
    """The sums behind `counts`: a Gram matrix for each action, and each entry's squares.

    Attributes:
      factor: That of the last `publish`.
    """

    def __init__(self, counts: PseudoCounts) -> None:
        super().__init__()
        self.counts, (width, num_actions, _) = counts, counts.probes.shape
        self.gram = tf.Variable(tf.zeros([num_actions, width, width], tf.float64), trainable=False)
        self.factor = tf.Variable(1.0, dtype=tf.float64, trainable=False)
        self.squares = tf.Variable(tf.zeros_like(counts.inverse_squares, tf.float64), False)

    def fade(self, keep: tf.Tensor | float) -> None:
        """Multiplies all counts by `keep`."""
        for variable in (self.gram, self.squares):
            variable.assign(tf.cast(keep, tf.float64) * variable)

    def add(self, vectors: Vectors, places: tf.Tensor, weights: tf.Tensor) -> None:
        """Counts each state `weights` times for each of its `[batch, parts]` choices.

        It shows from the next `publish`.
        """
        weights = tf.cast(weights, tf.float64)
        features = tf.cast(self.counts.features(vectors), tf.float64) * tf.sqrt(weights)[:, None]
        present, products = products_by_choice(features, features, places)
        self.gram.scatter_nd_add(present[:, None], products)
        states, choices = tf.range(tf.size(places)) // places.shape[1], tf.reshape(places, [-1])
        if isinstance(entries := self.counts.entries(vectors), OneHot):
            pairs = tf.stack([tf.gather(entries.position, states), choices], 1)
            self.squares.scatter_nd_add(pairs, tf.gather(weights, states))
        else:
            each = tf.gather(tf.cast(entries, tf.float64) ** 2 * weights[:, None], states)
            sums = tf.math.unsorted_segment_sum(each, choices, self.gram.shape[0])
            self.squares.assign_add(tf.transpose(sums))

    def publish(self, seed: tf.Tensor, factor: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Draws the probes, with all counts times `factor`. Returns the Gram matrices' roots."""
        counts, factor = self.counts, self.factor.assign(tf.cast(factor, tf.float64))
        squares = factor * self.squares + constants.RIDGE
        counts.inverse_squares.assign(tf.cast(1 / squares, tf.float32))
        root = ridged_root(factor * self.gram, constants.RIDGE)
        noise = tf.random.stateless_normal([*root.shape[:2], counts.probes.shape[2]], seed)
        drawn = tf.linalg.triangular_solve(root, tf.cast(noise, tf.float64), adjoint=True)
        counts.probes.assign(tf.transpose(tf.cast(drawn, tf.float32), [1, 0, 2]))
        return root

    def visits(self, vectors: Vectors) -> tf.Tensor:
        """`[batch, actions]` counts, from the Gram matrices themselves and not from probes."""
        root = ridged_root(self.factor * self.gram, constants.RIDGE)
        features = tf.transpose(tf.cast(self.counts.features(vectors), tf.float64))
        each = tf.reduce_sum(tf.linalg.triangular_solve(root, features) ** 2, 1)
        single = self.counts.of_largest_entry(vectors)
        if not isinstance(vectors, OneHot):
            single = tf.maximum(tf.cast(tf.transpose(each), tf.float32), single)
        return tf.nn.relu(1 / single - constants.RIDGE)
