"""Bayesian linear regression of TD errors, with a model for each action."""

from collections.abc import Callable

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.learning.counts import ridged_root


class LinearPosterior:
    """The Gaussian posterior over weights, which are counted in the prior's deviations.

    *Weights* are `[actions, features, members]` float64. *Points* are `[members, actions *
    features]` float32, in coordinates where the posterior is a standard normal.

    Args:
      gram: `[actions, features, features]`, the sum over rows of the features' products.
      pull: `[actions, features]`, that of the features times the error.
      noise: `[actions]`, the errors' deviation.
      spread: The prior's deviation of a weight, in the errors' units.
    """

    def __init__(
        self, gram: tf.Tensor, pull: tf.Tensor, noise: tf.Tensor, spread: tf.Tensor
    ) -> None:
        self._spread = spread = tf.cast(spread, tf.float64)
        noise = tf.maximum(tf.cast(noise, tf.float64), spread / constants.SHARPEST)
        sharpness = tf.square(tf.math.divide_no_nan(spread, noise))[:, None, None]
        self._root = ridged_root(sharpness * gram, 1.0)
        pull = tf.math.divide_no_nan(tf.cast(pull, tf.float64)[..., None], spread)
        self.mean = tf.linalg.cholesky_solve(self._root, sharpness * pull)

    def whiten(self, weights: tf.Tensor) -> tf.Tensor:
        return self.flat(tf.matmul(self._root, weights - self.mean, transpose_a=True))

    def restore(self, points: tf.Tensor) -> tf.Tensor:
        white = self.by_action(points, tf.float64)
        return self.mean + tf.linalg.triangular_solve(self._root, white, adjoint=True)

    def log_prob_in(self, other: "LinearPosterior") -> Callable[[tf.Tensor], tf.Tensor]:
        """This density, up to a constant, at points in the coordinates of another."""
        turn = tf.cast(tf.linalg.triangular_solve(other._root, self._root), tf.float32)
        offset = self.by_action(self.whiten(other.mean))

        def log_prob(points: tf.Tensor) -> tf.Tensor:
            own = tf.matmul(turn, self.by_action(points), transpose_a=True) + offset
            return -0.5 * tf.reduce_sum(tf.square(own), [0, 1])

        return log_prob

    def shifts(self, weights: tf.Tensor) -> tf.Tensor:
        """`[features, actions, members]`, in the errors' units."""
        return tf.transpose(tf.cast(self._spread * weights, tf.float32), [1, 0, 2])

    @staticmethod
    def flat(weights: tf.Tensor) -> tf.Tensor:
        """In the shape and dtype of points."""
        return tf.transpose(tf.reshape(tf.cast(weights, tf.float32), [-1, weights.shape[2]]))

    def by_action(self, points: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """In the shape of weights."""
        shape = [*self._root.shape[:2], points.shape[0]]
        return tf.reshape(tf.transpose(tf.cast(points, dtype)), shape)


def noise_by_action(
    errors: tf.Tensor, choices: tf.Tensor, counts: tf.Tensor, leverage: tf.Tensor, guess: tf.Tensor
) -> tf.Tensor:
    """The deviation of the errors of each action, drawn towards that of all, and that to `guess`.

    Args:
      errors: Of a fit, on rows that stand for `counts` transitions each.
      choices: `[rows, actions]`, 1 for those taken.
      leverage: The share of each row's noise that the fit has absorbed.
    """
    errors, choices, counts, leverage, guess = (
        tf.cast(x, tf.float64) for x in (errors, choices, counts, leverage, guess)
    )
    squares, free = counts * tf.square(errors), counts * (1 - leverage)
    worth = constants.NOISE_PRIOR_ROWS
    pooled = (tf.reduce_sum(squares) + worth * guess**2) / (tf.reduce_sum(free) + worth)
    own, rows = (tf.linalg.matvec(choices, x, transpose_a=True) for x in (squares, free))
    return tf.sqrt((own + worth * pooled) / (rows + worth))
