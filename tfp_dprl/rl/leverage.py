"""How little is known about a state and action, for any kind of observation.

Fit a linear model to the transitions that took one action. The leverage of a state is the
variance of that model's prediction there, for unit noise. On a table it is 1 / count, so its
inverse serves as the count everywhere.

The model's features are random ReLUs of the whole vector, and the square of each entry. The
leverage under all of them together is at least that under any part, and the larger of two cheap
parts stands for it: the ReLUs, which see any code of up to their number of states, and the best
single square, which is exact on a table of any size.
"""

import math

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.rl._loops import repeat
from tfp_dprl.rl.inputs import Sparse, Vectors, product

_FEATURES = 256  # A factorisation costs their cube; this many take under a millisecond.
_MAX_GRAM_ENTRIES = 2**22  # Over all actions: with more than 64, each gets fewer features.
_RIDGE = 1e-3  # The count of what has never been seen.
_JITTER = 1e-12  # Of the trace, so that rounding cannot make a Gram matrix indefinite.


class Leverage(tf.Module):
    """Counts states and actions, and estimates leverage from a few random directions.

    Args:
      size: The length of a vector.
      num_actions: Each has counts of its own.
      num_directions: The estimate is the leverage times a chi-square over its degrees of
        freedom, which are this many.
      seed: For the features.

    Attributes:
      shape: Of one set of directions.
    """

    def __init__(self, size: int, num_actions: int, num_directions: int, seed: tf.Tensor) -> None:
        super().__init__()
        width = min(_FEATURES, math.isqrt(_MAX_GRAM_ENTRIES // num_actions))
        self.shape = (width, num_actions, num_directions)
        slopes_seed, places_seed = _seeds.split(seed)
        self.slopes = tf.Variable(
            tf.random.stateless_normal([1, size, width], slopes_seed), trainable=False
        )
        self.places = tf.Variable(
            tf.random.stateless_uniform([width], places_seed), trainable=False
        )
        self.gains = tf.Variable(tf.zeros([width]), trainable=False)
        self.kinks = tf.Variable(tf.zeros([width]), trainable=False)
        self.gram = tf.Variable(tf.zeros([num_actions, width, width], tf.float64), trainable=False)
        self.squares = tf.Variable(tf.zeros([size, num_actions], tf.float64), trainable=False)
        self.inverse_squares = tf.Variable(tf.zeros([size, num_actions]), trainable=False)

    def restart(self, sample: Vectors, radius: tf.Tensor) -> None:
        """Forgets all counts, and puts the ReLUs' kinks among a sample of this radius."""
        width = self.shape[0]
        gain = 2 / math.sqrt(width) / tf.where(radius > 0, radius, 1.0)
        along = gain * product(sample, self.slopes)[0]
        count = tf.shape(along)[0]
        rows = tf.range(width) * count // width
        at_a_state = tf.gather(tf.transpose(along), rows, batch_dims=1)
        low, high = tf.reduce_min(along, 0), tf.reduce_max(along, 0)
        kinks = (at_a_state + low + self.places * (high - low)) / 2
        is_constant = tf.range(width) == 0
        self.gains.assign(tf.where(is_constant, 0.0, gain))
        self.kinks.assign(tf.where(is_constant, -1.0, kinks))
        self.fade(0.0)

    def fade(self, keep: tf.Tensor | float) -> None:
        """Multiplies all counts by `keep`."""
        for variable in (self.gram, self.squares):
            variable.assign(tf.cast(keep, tf.float64) * variable)

    def add(self, vectors: Vectors, actions: tf.Tensor, counts: tf.Tensor) -> None:
        """Counts each state `counts` times for each of its `[batch, parts]` actions.

        It shows from the next `directions`.
        """
        num_actions, counts = self.shape[1], tf.cast(counts, tf.float64)
        features = tf.cast(self._features(vectors), tf.float64) * tf.sqrt(counts)[:, None]
        states = tf.range(tf.size(actions)) // actions.shape[1]
        actions = tf.reshape(actions, [-1])
        present, _ = tf.unique(actions)

        def add_action(i: tf.Tensor) -> None:
            rows = tf.gather(features, states[actions == present[i]])
            self.gram.scatter_nd_add([[present[i]]], tf.matmul(rows, rows, transpose_a=True)[None])

        repeat(tf.size(present), add_action)
        if isinstance(vectors, Sparse):
            places = tf.stack([tf.gather(vectors.position, states), actions], 1)
            visits = tf.scatter_nd(places, tf.gather(counts, states), self.squares.shape)
            rest, peak = (_fourth(tf.cast(x, tf.float64))[:, None] for x in vectors[1:])
            added = peak * visits + rest * (tf.reduce_sum(visits, 0) - visits)
        else:
            each = tf.gather(_fourth(tf.cast(vectors, tf.float64)) * counts[:, None], states)
            added = tf.transpose(tf.math.unsorted_segment_sum(each, actions, num_actions))
        self.squares.assign_add(added)

    def directions(self, seed: tf.Tensor, factor: tf.Tensor | float = 1.0) -> tf.Tensor:
        """Normal draws whose precision is the Gram matrix, with all counts times `factor`."""
        width, num_actions, num_directions = self.shape
        factor = tf.cast(factor, tf.float64)
        self.inverse_squares.assign(tf.cast(1 / (factor * self.squares + _RIDGE), tf.float32))
        gram = factor * self.gram
        diagonal = tf.linalg.diag_part(gram)
        diagonal += _RIDGE + _JITTER * tf.reduce_sum(diagonal, 1, keepdims=True)
        root = tf.linalg.cholesky(tf.linalg.set_diag(gram, diagonal))
        noise = tf.random.stateless_normal([num_actions, width, num_directions], seed)
        drawn = tf.linalg.triangular_solve(root, tf.cast(noise, tf.float64), adjoint=True)
        return tf.transpose(tf.cast(drawn, tf.float32), [1, 0, 2])

    def project(self, vectors: Vectors, directions: tf.Tensor, *, shared: bool = True) -> tf.Tensor:
        """`[members, batch, actions, directions]`, from each member's `directions`.

        Unless `shared`, member i sees only vector i, and the batch size is 1.
        """
        width, num_actions, num_directions = self.shape
        features = self._features(vectors)
        flat = tf.reshape(directions, [-1, width, num_actions * num_directions])
        along = product(features if shared else features[:, None], flat, shared=shared)
        return tf.reshape(along, [tf.shape(flat)[0], -1, num_actions, num_directions])

    def __call__(self, vectors: Vectors, projected: tf.Tensor, *, shared: bool = True) -> tf.Tensor:
        """The leverage of each action, `[members, batch, actions]`, given `project`'s result."""
        single = self._of_best_entry(vectors)
        return tf.maximum(
            tf.reduce_mean(tf.square(projected), -1), single if shared else single[:, None]
        )

    def _features(self, vectors: Vectors) -> tf.Tensor:
        return tf.nn.relu(self.gains * product(vectors, self.slopes)[0] - self.kinks)

    def _of_best_entry(self, vectors: Vectors) -> tf.Tensor:
        inverse = self.inverse_squares.read_value()
        if not isinstance(vectors, Sparse):
            return tf.reduce_max(_fourth(vectors)[:, None] * tf.transpose(inverse), 2)
        at_peak = tf.gather(_fourth(vectors.peak)[:, None] * inverse, vectors.position)
        at_rest = _fourth(vectors.rest)[:, None] * inverse
        first = tf.argmax(at_rest, 0, tf.int32)
        others = tf.where(tf.range(inverse.shape[0])[:, None] == first, 0.0, at_rest)
        elsewhere = tf.where(
            vectors.position[:, None] == first, tf.reduce_max(others, 0), tf.reduce_max(at_rest, 0)
        )
        return tf.maximum(at_peak, elsewhere)


def _fourth(x: tf.Tensor) -> tf.Tensor:
    return tf.square(tf.square(x))
