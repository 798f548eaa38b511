"""Metropolis proposals from a mixture of normals fitted to the particles (after Chopin, 2002).

A jump needs no gradient, forgets its start at once, and may land in another mode. It is seldom
accepted where the mixture fits badly, and then a stage leaves the work to its kernel.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.smc.whitening import Whitening

_MOST_PARTS, _PARTICLES_PER_NUMBER = 12, 4
_ROUNDS = 8  # Of expectation-maximisation.
_MOST_JUMPS = 16
_LEFT = 0.15  # Jumps end when only this share of the particles has yet to make one.
_LEAST_GAIN = 0.1  # Or when less than this share of those has just done so.
_RIDGE, _FLOOR = 0.01, 1e-12  # The second is in units of the whole cloud's variance.
_REACH = 6.0
_PARTICLES_PER_COORDINATE, _FEWEST_PARTICLES = 20, 100


class _Mixtures(NamedTuple):
    """One for each half of the cloud: the first two axes are `[2, parts]`."""

    log_shares: tf.Tensor
    means: tf.Tensor
    roots: tf.Tensor

    @classmethod
    def fitted(cls, points: tf.Tensor, weights: tf.Tensor) -> "_Mixtures":
        """To `[2, rows, size]` points, with `[2, parts, rows]` weights."""
        size, totals = points.shape[-1], tf.reduce_sum(weights, -1, keepdims=True) + 1e-100
        shares = weights / totals
        means = shares @ points
        gaps = points[:, None] - means[:, :, None]
        scatter = tf.matmul(gaps * shares[..., None], gaps, transpose_a=True)
        # A part of few particles would be flat in some direction.
        doubt = tf.reduce_sum(shares**2, -1)[..., None, None]
        scatter += (_RIDGE * doubt * scatter + _FLOOR) * np.eye(size)
        roots = tf.linalg.cholesky(_shrunk(scatter, doubt) if weights.shape[1] == 1 else scatter)
        return cls(tf.nn.log_softmax(tf.math.log(totals[..., 0])), means, roots)

    def terms(self, points: tf.Tensor) -> tf.Tensor:
        """`[2, parts, rows]`: the logs of the parts' weighted densities, up to a constant."""
        gaps = tf.linalg.matrix_transpose(points[:, None] - self.means[:, :, None])
        squares = tf.reduce_sum(tf.square(tf.linalg.triangular_solve(self.roots, gaps)), -2)
        log_sizes = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(self.roots)), -1)
        return (self.log_shares - log_sizes)[..., None] - squares / 2

    def sample(self, rows: int, seed: tf.Tensor) -> tf.Tensor:
        part_seed, seed = _seeds.split(seed)
        shape = [2, rows, self.means.shape[-1]]
        white = tf.cast(tf.random.stateless_normal(shape, seed, alg="philox"), tf.float64)
        each = self.means[:, :, None] + tf.matmul(white[:, None], self.roots, transpose_b=True)
        parts = tf.random.stateless_categorical(self.log_shares, rows, part_seed)
        is_chosen = tf.one_hot(parts, self.means.shape[1], axis=1, dtype=tf.float64)
        return tf.reduce_sum(is_chosen[..., None] * each, 1)


def _shrunk(scatter: tf.Tensor, doubt: tf.Tensor) -> tf.Tensor:
    """Evens out those eigenvalues of the correlations that chance alone could have parted.

    With `1 / doubt` particles, chance gives their logs the variance `size * doubt`.
    """
    deviations, chance = tf.sqrt(tf.linalg.diag_part(scatter)), scatter.shape[-1] * doubt
    scales = deviations[..., None] * deviations[..., None, :]
    values, vectors = tf.linalg.eigh(scatter / scales)
    logs = tf.math.log(tf.maximum(values, _FLOOR))[..., None, :]
    nearness = tf.nn.softmax(
        -tf.square(logs - tf.linalg.matrix_transpose(logs)) / (_REACH * chance)
    )
    values = tf.exp(tf.reduce_sum(nearness * logs + nearness * chance / 2, -1))
    return scales * tf.matmul(vectors * values[..., None, :], vectors, transpose_b=True)


def can_jump(chain: Any) -> bool:
    """Whether there are enough particles to fit one normal."""
    parts = tf.nest.flatten(chain)
    size = sum(part.shape[1:].num_elements() for part in parts)
    return parts[0].shape[0] >= max(_PARTICLES_PER_COORDINATE * size, _FEWEST_PARTICLES)


def jump(
    chain: Any, log_prob_fn: Any, cloud: Any, log_weights: tf.Tensor, seed: tf.Tensor
) -> tuple[Any, tf.Tensor, tf.Tensor]:
    """Each half of `chain` jumps under a fit to the other half of the weighted `cloud`.

    A particle that helped to shape its own proposal would bias the evidence.

    Returns:
      The chain, its log densities before the jumps, and the share of it that made any.
    """
    units, count = Whitening(cloud, log_weights, correlated=False), log_weights.shape[0]
    rows, dtype = -(-count // 2), tf.nest.flatten(chain)[0].dtype

    def halves(values: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.stack([values[:rows], values[-rows:]]), tf.float64)

    def whole(values: tf.Tensor) -> tf.Tensor:
        return tf.concat([values[0], values[1, 2 * rows - count :]], 0)

    fit_seed, seed = _seeds.split(seed)
    mixtures = _fit(halves(units.whiten(cloud))[::-1], halves(log_weights)[::-1], fit_seed)

    def step(index: Any, white: Any, score: Any, first: Any, stayed: Any, _: Any) -> Any:
        """The first round only scores the present points, so that the density is traced once."""
        draw_seed, test_seed = _seeds.split(_seeds.fold_in(seed, index))
        new = tf.where(index > 0, tf.cast(whole(mixtures.sample(rows, draw_seed)), dtype), white)
        log_prob = tf.cast(log_prob_fn(*tf.nest.flatten(units.restore(new))), tf.float64)
        new_score = log_prob - whole(tf.reduce_logsumexp(mixtures.terms(halves(new)), 1))
        needed = tf.math.log(tf.random.stateless_uniform([count], test_seed, alg="philox"))
        goes = (new_score - score > tf.cast(needed, tf.float64)) & tf.math.is_finite(new_score)
        return (
            index + 1,
            tf.where(goes[:, None], new, white),
            tf.where(goes | (index == 0), new_score, score),
            tf.where(index > 0, first, log_prob),
            tf.where(goes & (index > 0), 0.0, stayed),
            tf.reduce_mean(stayed),
        )

    def goes_on(index: Any, _: Any, __: Any, ___: Any, stayed: Any, before: Any) -> tf.Tensor:
        left = tf.reduce_mean(stayed)
        is_worth_it = (left > _LEFT) & (left < (1 - _LEAST_GAIN) * before)
        return (index < 2) | (is_worth_it & (index <= _MOST_JUMPS))

    zeros = tf.zeros([count], tf.float64)
    start = tf.constant(0), units.whiten(chain), zeros, zeros, tf.ones([count]), 1.0
    _, white, _, first, stayed, _ = tf.while_loop(goes_on, step, start, parallel_iterations=1)
    return units.restore(white), first, 1 - tf.reduce_mean(stayed)


def _fit(points: tf.Tensor, log_weights: tf.Tensor, seed: tf.Tensor) -> _Mixtures:
    """With as many parts as the points can pay for, starting from the cells around some."""
    _, rows, size = points.shape
    log_weights = tf.maximum(log_weights, -1e30)
    weights = tf.nn.softmax(log_weights)[:, None]
    count = min(rows // (_PARTICLES_PER_NUMBER * size * (size + 3) // 2), _MOST_PARTS)
    if count < 2:
        return _Mixtures.fitted(points, weights)
    picks = tf.random.stateless_categorical(log_weights, count, seed)
    centres = tf.gather(points, picks, batch_dims=1)
    distances = tf.reduce_sum(tf.square(points[:, None] - centres[:, :, None]), -1)
    _, shares = tf.while_loop(
        lambda index, _: index < _ROUNDS,
        lambda index, shares: (
            index + 1,
            tf.nn.softmax(_Mixtures.fitted(points, weights * shares).terms(points), 1),
        ),
        (0, tf.one_hot(tf.argmin(distances, 1), count, axis=1, dtype=tf.float64)),
    )
    return _Mixtures.fitted(points, weights * shares)
