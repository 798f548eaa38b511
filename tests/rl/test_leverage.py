import numpy as np
import pytest
import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl.inputs import InputScale, written_out
from tfp_dprl.rl.leverage import _FEATURES, _RIDGE, Leverage

SEED, DRAW = tf.constant([0, 1]), tf.constant([2, 3])
DIRECTIONS = 2000
TOLERANCE = 5 * (2 / DIRECTIONS) ** 0.5  # Five standard errors of a mean of squared normals.


def counted(sample, rows, actions, counts, directions=DIRECTIONS):
    """Scales by a written-out `sample`, and counts `rows` under two actions."""
    scale = InputScale(tf.TensorSpec(sample.shape[1:]))
    scale.fit(tf.constant(sample), tf.roll(sample, -1, 0))
    scale.measure(tf.constant(sample))
    leverage = Leverage(scale.size, 2, directions, SEED)
    leverage.restart(scale(sample), scale.radius)
    leverage.add(scale(rows), tf.constant(actions, tf.int32)[:, None], tf.constant(counts))
    return leverage, scale


def at(leverage, vectors, factor=1.0):
    return leverage(vectors, leverage.project(vectors, leverage.directions(DRAW, factor)))[0]


def cloud(size=60):
    rng = np.random.default_rng(0)
    points, probes = (rng.normal(size=[n, 3]).astype(np.float32) for n in (size, 20))
    return points, rng.integers(2, size=size), rng.integers(1, 5, size=size), probes


@pytest.mark.parametrize("size", [12, _FEATURES + 100])
def test_on_a_table_it_is_one_over_the_count(size):
    table = np.eye(size, dtype=np.float32)
    counts = np.random.default_rng(0).choice([0, 1, 2, 7, 100], [size, 2])
    rows, actions = np.repeat(table, 2, 0), [0, 1] * size
    leverage, scale = counted(table, rows, actions, counts.ravel())
    ratios = at(leverage, scale(table)).numpy() * (counts + _RIDGE)
    assert ratios.min() == pytest.approx(1, abs=1e-4)
    assert ratios[counts > 0].max() < 1 + TOLERANCE


def test_the_mean_over_draws_is_the_hat_matrixs_diagonal():
    points, actions, counts, probes = cloud()
    leverage, scale = counted(points, points, actions, counts)
    both = scale(np.r_[points, probes])
    features, squares = np.float64(leverage._features(both)), np.float64(both) ** 2
    found = at(leverage, both)
    for action in range(2):
        weights = np.r_[counts * (actions == action), np.zeros(len(probes))]
        gram = features.T * weights @ features + _RIDGE * np.eye(features.shape[1])
        hat = np.diag(features @ np.linalg.solve(gram, features.T))
        single = np.max(squares**2 / (weights @ squares**2 + _RIDGE), 1)
        assert np.mean(hat > single) > 0.5
        np.testing.assert_allclose(found[:, action], np.maximum(hat, single), rtol=TOLERANCE)


def test_the_shift_and_unit_of_each_entry_do_not_matter():
    points, actions, counts, probes = cloud()
    found = []
    for shift, unit in ((0, 1), (np.float32([5, 0, -2]), np.float32([1e-4, 3, 1e5]))):
        moved = (points + shift) * unit
        leverage, scale = counted(moved, moved, actions, counts, 8)
        found.append(at(leverage, scale((probes + shift) * unit)))
    np.testing.assert_allclose(*found, rtol=0.01)


def test_a_count_is_as_many_repeated_rows_and_so_is_a_factor_or_a_fade():
    points, actions, counts, probes = cloud()
    merged, scale = counted(points, points, actions, counts, 8)
    rows = np.repeat(np.arange(len(points)), 2 * counts)
    doubled, _ = counted(points, points[rows], actions[rows], np.ones(len(rows)), 8)
    np.testing.assert_allclose(at(doubled, scale(probes)), at(merged, scale(probes), 2.0), 1e-3)
    doubled.fade(0.5)
    np.testing.assert_allclose(at(doubled, scale(probes)), at(merged, scale(probes)), 1e-3)


def test_the_sparse_path_gives_what_the_dense_one_gives():
    """State 0 is the median, so the other states differ from it in two entries."""
    states = np.int32([0] * 12 + [1, 1, 2, 3, 3, 3, 4])
    rows, actions = np.eye(6, dtype=np.float32)[states], np.arange(19) % 2
    dense, scale = counted(rows, rows, actions, np.ones(19), 8)
    sparse, _ = counted(rows, OneHot(tf.constant(states)), actions, np.ones(19), 8)
    vectors = scale(OneHot(tf.range(6)))
    np.testing.assert_allclose(at(sparse, vectors), at(dense, written_out(vectors)), rtol=1e-3)
    nothing = tf.zeros([1, 6, 2, 8])  # Leaves only the single entries' part.
    np.testing.assert_allclose(sparse(vectors, nothing), dense(written_out(vectors), nothing), 1e-5)


def test_each_member_alone_sees_what_it_sees_among_all():
    points, actions, counts, probes = cloud()
    leverage, scale = counted(points, points, actions, counts, 8)
    drawn, vectors = tf.stack([leverage.directions(DRAW + i) for i in range(3)]), scale(probes[:3])
    every, own = (
        leverage(vectors, leverage.project(vectors, drawn, shared=shared), shared=shared).numpy()
        for shared in (True, False)
    )
    np.testing.assert_allclose(own[:, 0], every[range(3), range(3)], rtol=1e-3)
