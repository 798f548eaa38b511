"""A Gaussian process, as the infinitely wide network that the DP paper's figure compares with."""

import dataclasses
import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _seeds
from tfp_dprl._checks import check_count, check_size
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._architectures import KernelExpansion
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn.fit import Fit

MAX_ROWS = 2000
_FEATURES = 128
# Sample paths are evaluated in float32, which cannot interpolate much more finely than this.
_MIN_NOISE = 0.01


def fit_gp(
    x: Any,
    y: Any,
    *,
    noise: Any = None,
    num_members: int = 200,
    num_steps: int = 100,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> Fit:
    """Regression of one column on up to 2,000 rows, with a squared-exponential kernel.

    The amplitude, a length scale for each input and the noise maximise their posterior under
    log-normal priors. Members are whole functions with the posterior's mean and covariance:
    random cosines from the prior, corrected at the data (Matheron's rule).

    The arguments are those of `fit_dp`.
    """
    model, inputs, targets = prepare(x, y, Outcome("regression", noise), None, method="process")
    num_rows = len(inputs)
    if num_rows > MAX_ROWS or targets.shape[1] != 1:
        raise ValueError(
            f"fit_gp takes one column of y and up to {MAX_ROWS:,} rows, got {list(targets.shape)}. "
            "Use fit_dp or fit_smc."
        )
    inputs = tf.reshape(inputs, [num_rows, -1])
    num_inputs = inputs.shape[1]
    network = KernelExpansion(num_inputs, _FEATURES, num_rows)
    check_count("num_members", num_members)
    check_size(num_members, network.num_parameters, "parameters")
    model = dataclasses.replace(model, network=network)

    def settings(logs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        amplitude, excess, lengths = tf.split(tf.exp(logs), [1, 1, num_inputs])
        level = _MIN_NOISE + 0.3 * excess if model.noise is None else model.noise
        return amplitude[0], tf.maximum(level, _MIN_NOISE)[0], math.sqrt(num_inputs) * lengths

    def marginal(logs: tf.Tensor) -> tfd.Distribution:
        amplitude, level, lengths = (tf.cast(value, tf.float64) for value in settings(logs))
        kernel = tfp.math.psd_kernels.ExponentiatedQuadratic(amplitude)
        points = tf.cast(inputs, tf.float64) / lengths
        covariance = kernel.matrix(points, points) + level**2 * tf.eye(num_rows, dtype=tf.float64)
        return tfd.MultivariateNormalTriL(scale_tril=tf.linalg.cholesky(covariance))

    def loss(logs: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        log_evidence = marginal(logs).log_prob(tf.cast(targets[:, 0], tf.float64))
        return tf.nn.l2_loss(logs) - tf.cast(log_evidence, tf.float32)

    fit_seed, *seeds = _seeds.split(_seeds.as_pair(seed), 5)
    *_, (_, logs) = _descent.Descent(loss)(
        tf.zeros([2 + num_inputs]),
        num_steps=num_steps,
        learning_rate=0.15,
        seed=fit_seed,
        progress=progress,
    )
    amplitude, level, lengths = settings(logs)

    def normal(size: int, seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_normal([num_members, size], seed)

    without_heights = tf.concat(
        [
            tf.tile(lengths[None], [num_members, 1]),
            normal(num_inputs * _FEATURES, seeds[0]),
            tf.random.stateless_uniform([num_members, _FEATURES], seeds[1], 0, 2 * math.pi),
            normal(_FEATURES, seeds[2]) * amplitude * math.sqrt(2 / _FEATURES),
            tf.tile(tf.reshape(tf.transpose(inputs), [1, -1]), [num_members, 1]),
        ],
        -1,
    )
    prior = model.outputs_in_chunks(tf.pad(without_heights, [[0, 0], [0, num_rows]]), inputs)
    gaps = targets[:, 0] - prior[..., 0] - level * normal(num_rows, seeds[3])
    heights = tf.linalg.cholesky_solve(
        marginal(logs).scale_tril, tf.cast(tf.transpose(gaps), tf.float64)
    )
    heights = amplitude**2 * tf.cast(tf.transpose(heights), tf.float32)
    info = {
        "method": "gp",
        "amplitude": float(amplitude) * model.y.scale[0],
        "length_scales": (lengths.numpy().reshape(model.x.shape) * model.x.scale).tolist(),
    }
    members = tf.concat([without_heights, heights], -1), level[None]
    return Fit(model, *members, info, model.typical_noise(*members, inputs))
