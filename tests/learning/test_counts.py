import numpy as np
import pytest
import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.learning import deviations
from tfp_dprl.learning.counts import PseudoCounts, Tally, project
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.values.inputs import InputScale

SEED, DRAW = tf.constant([0, 1]), tf.constant([2, 3])
PROBES = 2000
TOLERANCE = 5 * (2 / PROBES) ** 0.5  # Five standard errors of a mean of squared normals.


def counted(sample, rows, actions, counts, probes=PROBES):
    """Scales by a written-out `sample`, and counts `rows` under two actions."""
    scale = InputScale(tf.TensorSpec(sample.shape[1:]))
    scale.fit(tf.constant(sample), tf.roll(sample, -1, 0))
    tally = Tally(PseudoCounts(scale, 2, probes, SEED))
    tally.add(scale(rows), tf.constant(actions, tf.int32)[:, None], tf.constant(counts))
    return tally, scale


def at(tally, vectors, factor=1.0):
    tally.publish(DRAW, factor)
    return tally.counts(vectors).leverage.numpy()


def cloud(size=60):
    rng = np.random.default_rng(0)
    points, probes = (rng.normal(size=[n, 3]).astype(np.float32) for n in (size, 20))
    return points, rng.integers(2, size=size), rng.integers(1, 5, size=size), probes


@pytest.mark.parametrize("size", [12, constants.FEATURES + 100])
def test_on_a_table_the_leverage_is_one_over_the_count(size):
    table = np.eye(size, dtype=np.float32)
    counts = np.random.default_rng(0).choice([0, 1, 2, 7, 100], [size, 2])
    tally, scale = counted(table, np.repeat(table, 2, 0), [0, 1] * size, counts.ravel())
    ratios = at(tally, scale(table)) * (counts + constants.RIDGE)
    assert ratios.min() == pytest.approx(1, abs=1e-4)
    assert ratios[counts > 0].max() < 1 + TOLERANCE


def test_the_mean_over_probes_is_the_hat_matrixs_diagonal():
    points, actions, counts, probes = cloud()
    tally, scale = counted(points, points, actions, counts)
    both = scale(np.r_[points, probes])
    features = np.float64(tally.counts.features(both))
    squares, found = np.float64(tally.counts.input_scale.in_ranges(both)) ** 2, at(tally, both)
    for action in range(2):
        weights = np.r_[counts * (actions == action), np.zeros(len(probes))]
        gram = features.T * weights @ features + constants.RIDGE * np.eye(features.shape[1])
        hat = np.diag(features @ np.linalg.solve(gram, features.T))
        single = squares.max(1) / (weights @ squares + constants.RIDGE)[squares.argmax(1)]
        assert np.mean(hat > single) > 0.5
        np.testing.assert_allclose(found[:, action], np.maximum(hat, single), rtol=TOLERANCE)


def test_the_shift_and_unit_of_each_entry_do_not_matter():
    points, actions, counts, probes = cloud()
    found = []
    for shift, unit in ((0, 1), (np.float32([5, 0, -2]), np.float32([1e-4, 3, 1e5]))):
        moved = (points + shift) * unit
        tally, scale = counted(moved, moved, actions, counts, 8)
        found.append(at(tally, scale((probes + shift) * unit)))
    np.testing.assert_allclose(*found, rtol=0.01)


def test_a_count_is_as_many_repeated_rows_and_so_is_a_factor_or_a_fade():
    points, actions, counts, probes = cloud()
    merged, scale = counted(points, points, actions, counts, 8)
    rows = np.repeat(np.arange(len(points)), 2 * counts)
    doubled, _ = counted(points, points[rows], actions[rows], np.ones(len(rows)), 8)
    np.testing.assert_allclose(at(doubled, scale(probes)), at(merged, scale(probes), 2.0), 1e-3)
    doubled.fade(0.5)
    np.testing.assert_allclose(at(doubled, scale(probes)), at(merged, scale(probes)), 1e-3)


def test_positions_give_what_their_one_hot_vectors_give():
    states = np.int32([0, 0, 0, 1, 1, 2, 3, 3, 3, 4])
    table, actions = np.eye(6, dtype=np.float32), np.arange(10) % 2
    dense, scale = counted(table[states], table[states], actions, np.ones(10), 8)
    sparse, _ = counted(table[states], OneHot(tf.constant(states)), actions, np.ones(10), 8)
    np.testing.assert_allclose(at(sparse, OneHot(tf.range(6))), at(dense, scale(table)), rtol=1e-3)


def test_on_a_table_a_deviation_is_what_the_weights_do_to_each_pairs_mean():
    rng, table = np.random.default_rng(0), np.eye(3, dtype=np.float32)
    states, actions, noise = rng.integers(3, size=90), rng.integers(2, size=90), rng.normal(size=90)
    tally, scale = counted(table, table[states], actions, np.ones(90), 8)
    features = tally.counts.features(scale(table))
    rows = tf.gather(features, states), tf.one_hot(actions, 2), np.float32(noise[:, None])
    found = project(features, deviations.solved(tally.publish(DRAW), deviations.pulls(*rows)))
    pairs = 2 * states + actions
    np.testing.assert_allclose(
        np.ravel(found), np.bincount(pairs, noise) / np.bincount(pairs), atol=2e-3
    )
