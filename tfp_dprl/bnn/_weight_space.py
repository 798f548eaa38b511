"""The Bayesian model over weights that SMC, HMC and variational inference share."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl.bnn._model import MIN_NOISE, Model
from tfp_dprl.bnn.fit import Fit

# The prior on the log of the noise, which is in standard deviations of y.
_LOG_NOISE_MEAN = -1.0
_LOG_NOISE_STDDEV = 1.0
_MAX_LOG_NOISE = 10.0


class WeightSpace:
    """Points `[members, size]` are standard normal under the prior.

    A point holds the network's parameters and, if it is to be estimated, the noise.
    """

    def __init__(self, model: Model, prior_scale: float) -> None:
        check_number("prior_scale", prior_scale, positive=True)
        self.model = model
        self._scales = model.network.scales(weight=prior_scale, bias=prior_scale)
        self.num_noises = model.y.size if model.estimates_noise else 0
        self.size = model.network.num_parameters + self.num_noises

    def decode(self, points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The parameters and the noise."""
        noise = self.model.noise
        if self.num_noises:
            points, tail = tf.split(points, [self.size - self.num_noises, self.num_noises], -1)
            log_noise = _LOG_NOISE_MEAN + _LOG_NOISE_STDDEV * tail
            noise = MIN_NOISE + tf.exp(tf.minimum(log_noise, _MAX_LOG_NOISE))
        return self.model.network.center + self._scales * points, noise

    def fit(self, points: tf.Tensor, info: dict[str, Any], inputs: tf.Tensor) -> Fit:
        members = self.decode(points)
        return Fit(self.model, *members, info, self.model.typical_noise(*members, inputs))

    def log_prior(self, points: tf.Tensor) -> tf.Tensor:
        """Up to a constant."""
        return -0.5 * tf.reduce_sum(tf.square(points), -1)

    def log_likelihood(
        self, points: tf.Tensor, data: tuple[tf.Tensor, tf.Tensor], evenly: Any = False
    ) -> tf.Tensor:
        """`[members, rows]`. The data are shared, or have a leading axis of members.

        Where the noise varies, a network may call the rows that it has yet to learn noisy, and so
        never learn them. `evenly` is for a burn-in: it weighs rows so that all pull on the mean
        alike, as in Seitzer et al.'s (2022) beta-NLL at 1.
        """
        parameters, noise = self.decode(points)
        outputs = self.model.outputs(parameters, data[0], shared=data[1].shape.rank == 2)
        return self._emphasis(outputs, evenly) * self.model.log_likelihood(outputs, data[1], noise)

    def _emphasis(self, outputs: tf.Tensor, evenly: Any) -> Any:
        if evenly is False or not self.model.varies:
            return 1.0
        variances = tf.exp(2 * tf.reduce_mean(self.model.split(outputs)[1], -1))
        shares = variances / tf.reduce_mean(variances, -1, keepdims=True)
        return tf.stop_gradient(tf.where(evenly, shares, 1.0))

    def curvature(
        self,
        points: tf.Tensor,
        data: tuple[tf.Tensor, tf.Tensor],
        weights: tf.Tensor,
        seed: tf.Tensor,
        evenly: Any = False,
    ) -> tf.Tensor:
        """Roughly the diagonal curvature of the rows' weighted log-likelihood, like `points`.

        It averages two sums of squared row gradients. That for targets which the model makes up
        is the Fisher information. That for the real targets is larger where the fit is poor,
        as is the curvature in the noise. It is left out if the noise is given: errors may then be
        thousands of times the noise while the curvature stays the same.
        """
        target_seed, sign_seed = _seeds.split(seed)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(points)
            parameters, noise = self.decode(points)
            outputs = self.model.outputs(parameters, data[0])
            if noise is None:
                made_up = tfd.OneHotCategorical(outputs, dtype=tf.float32).sample(seed=target_seed)
            else:
                made_up = self.model.y.likelihood.sample(
                    *self.model.normals(outputs, noise), target_seed
                )
            weights *= self._emphasis(outputs, evenly)
            # Under random signs, the square of a sum is on average the sum of the squares.
            factors = tf.sqrt(weights) * tfp.random.rademacher(outputs.shape[:2], seed=sign_seed)
            targets = [] if made_up is None else [tf.stop_gradient(made_up)]
            targets += [data[1]] * (self.model.noise is None or not targets)
            totals = [factors * self.model.log_likelihood(outputs, y, noise) for y in targets]
        return tf.add_n([tf.square(tape.gradient(total, points)) for total in totals]) / len(totals)
