import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import _constants as constants
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.values import inputs

SAMPLE = np.random.default_rng(0).uniform(size=[200, 3]).astype(np.float32)


def fitted(sample):
    scale = inputs.InputScale(tf.TensorSpec(sample.shape[1:]))
    scale.fit(tf.constant(sample), tf.roll(sample, -1, 0))
    return scale


@pytest.mark.parametrize("wild", [1e6, -1e6])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_two_wild_values_are_ignored_and_a_third_is_believed(count, wild):
    sample = SAMPLE.copy()
    sample[:count, 0] = wild
    scale = fitted(sample)
    ranges = scale.scale * scale.limit / constants.INPUT_CLIP
    np.testing.assert_allclose(ranges, [1e6 if count == 3 else 1, 1, 1], rtol=0.25)
    np.testing.assert_allclose(scale.centre, 0.5, atol=0.1)
    assert np.abs(scale(tf.constant(sample)) * scale.to_ranges).max() <= 10


def test_the_shift_and_unit_of_each_entry_do_not_matter():
    sample = np.c_[SAMPLE, np.arange(200) < 5, np.arange(200) < 1].astype(np.float32)
    unit = np.float32([1e-6, 1, 1e6, 0.5, 255])
    other = (sample + np.float32([3, -10, 0, 1, -2])) * unit
    first, second = fitted(sample), fitted(other)
    np.testing.assert_allclose(second.scale, unit * first.scale, rtol=1e-4)
    np.testing.assert_allclose(second(other), first(sample), atol=1e-4)


def test_beside_long_tails_noise_is_kept_small_and_what_drifts_is_not():
    rng = np.random.default_rng(0)
    spiky = rng.normal(size=[1000, 4]) + 100 * (rng.random([1000, 4]) < 0.02)
    sample = np.float32(np.c_[spiky, rng.normal(size=1000), np.sin(np.arange(1000) / 300)])
    scale = fitted(sample)
    *_, noise, drift = np.ptp(scale(tf.constant(sample)) * scale.to_ranges, 0)
    assert noise < 0.1 and drift == pytest.approx(1, abs=0.05)


def test_a_sample_without_variation_leaves_vectors_finite():
    scale = fitted(np.full([4, 3], 7, np.float32))
    np.testing.assert_allclose(scale(tf.constant([[7.0, 8.0, 6.0]])), [[0, 1, -1]])


def test_what_moves_smoothly_is_scaled_by_its_usual_distance_and_white_noise_by_its_range():
    white = np.random.default_rng(0).uniform(size=1000)
    scale = fitted(np.float32(np.c_[np.sort(white), white]))
    np.testing.assert_allclose(scale.scale, [1 / 3, 1], rtol=0.2)


def test_positions_and_bounded_integers_stay_one_hot():
    states = np.int32([0] * 30 + [1] * 10 + [2])
    plain = inputs.InputScale(tf.TensorSpec([4]))
    named = inputs.InputScale(tensor_spec.BoundedTensorSpec([], tf.int32, 5, 8))
    plain.fit(OneHot(states), OneHot(states))
    named.fit(tf.constant(states + 5), tf.roll(states + 5, -1, 0))
    for vectors in (plain(tf.eye(4)), plain(OneHot(tf.range(4))), named(tf.range(5, 9))):
        np.testing.assert_array_equal(inputs.written_out(vectors, 4), np.eye(4))


def test_only_an_entry_that_is_noise_is_restless():
    rng = np.random.default_rng(0)
    codes = rng.normal(size=(30, 8))[np.arange(1001) % 30]
    slow = np.sin(np.arange(1001) / 30)
    noise = rng.integers(2, size=1001), rng.normal(size=1001)
    seen = np.column_stack([*noise, slow, rng.random(1001) < 0.02, codes]).astype(np.float32)
    scale = inputs.InputScale(tf.TensorSpec([12]))
    scale.fit(seen[:-1], seen[1:])
    assert np.min(scale.restlessness[:2]) > 0.7
    assert np.max(scale.restlessness[2:]) < 0.2


@pytest.mark.parametrize("parts", [1, 2])
def test_just_the_entries_that_a_logs_rule_reads_are_spared(parts):
    """The rule reads the sum of the first two, of which the first alone says nothing."""
    rng = np.random.default_rng(0)
    first, total, noise, other = rng.normal(size=[4, 2000])
    sample = np.float32([first, total - first, noise, other]).T
    choices = rng.integers(4, size=[2000, parts], dtype=np.int32)
    choices[:, -1] = np.digitize(total, [-1, 0, 1])
    scale = fitted(sample)
    assert np.all(scale.penalties() > 0.5)
    scale.spare_confounders(scale(tf.constant(sample)), tf.constant(choices))
    np.testing.assert_array_equal(scale.penalties() == 0, [True, True, False, False])
