"""The best action is checked against a search of every action, and values against closed forms."""

import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfp_dprl import _constants as constants
from tfp_dprl.values import action_spaces

OBSERVATION, SEED = tf.TensorSpec([1]), tf.constant([1, 2])
BOX = BoundedTensorSpec([2], tf.float32, [-2, 10], [2, 11])


def made(spec, observation=OBSERVATION, splitter=None, bins=5):
    return action_spaces.from_spec(spec, observation, splitter, bins)


def played(actions, stored):
    return actions.in_spec(stored, tf.shape(stored)[:1]).numpy()


def test_the_value_of_one_integer_for_each_member():
    values = tf.constant([[1.0, 4.0, 2.0], [-3.0, -1.0, 5.0]])
    actions = made(BoundedTensorSpec([], tf.int64, 5, 7))
    found = actions.at(tf.stack([values, -values]), actions.stored(tf.constant([7, 5])))
    np.testing.assert_array_equal(found, [[2, -3], [-2, 3]])


@pytest.mark.parametrize(("sizes", "parts"), [([2, 3, 2], 1), ([4, 2, 5], 3)])
@pytest.mark.parametrize("masked", [False, True])
def test_the_best_vector_of_integers_is_the_best_of_all_that_are_allowed(sizes, parts, masked):
    rng, low = np.random.default_rng(0), np.array([0, -1, 3])
    spec = BoundedTensorSpec([3], tf.int8, low, low + sizes - 1)
    splitter = (lambda mask: (mask, mask)) if masked else None
    actions = made(spec, tf.TensorSpec([sum(sizes)], tf.bool), splitter)
    masks = [rng.permuted(np.tile(np.arange(n) > 0, [50, 1]), axis=1) | (not masked) for n in sizes]
    observation = tf.constant(np.concatenate(masks, 1))
    values = tf.constant(rng.normal(size=[50, actions.count]), tf.float32)

    every = np.array(list(itertools.product(*map(range, sizes))), np.int32)
    worth = np.stack([actions.at(values, tf.constant([action] * 50)) for action in every], 1)
    allowed = np.all([mask[:, every[:, i]] for i, mask in enumerate(masks)], 0)
    best = every[np.where(allowed, worth, -np.inf).argmax(1)]
    assert actions.parts == parts and len(np.unique(worth[0])) == len(every)
    np.testing.assert_array_equal(played(actions, actions.best(values, observation)), best + low)
    for i, action in enumerate(every):
        found = actions.permits(observation, tf.constant([action] * 50))
        np.testing.assert_array_equal(found, allowed[:, i])


@pytest.mark.parametrize("bins", [3, 5, 8])
def test_a_parabola_is_valued_and_maximised_exactly_between_the_bins(bins):
    rng, actions = np.random.default_rng(0), made(BOX, bins=bins)
    peaks = rng.uniform([-3, 9.5], [3, 11.5], [200, 2])
    points = np.linspace(BOX.minimum, BOX.maximum, bins).T
    values = tf.constant(-((points - peaks[..., None]) ** 2).reshape(200, -1), tf.float32)
    asked = rng.uniform(BOX.minimum, BOX.maximum, [200, 2]).astype(np.float32)
    np.testing.assert_allclose(
        actions.at(values, tf.constant(asked)), -np.mean((asked - peaks) ** 2, 1), atol=1e-4
    )
    best = played(actions, actions.best(values, tf.zeros([200, 1])))
    np.testing.assert_allclose(best, np.clip(peaks, BOX.minimum, BOX.maximum), atol=1e-3)


def test_of_two_peaks_the_higher_is_taken_and_not_the_point_between():
    actions = made(BoundedTensorSpec([], tf.float32, -1, 1))
    values = tf.constant([[5.0, 1, 0, 1, 4], [0, 3, 0, 4, 0]])
    np.testing.assert_array_equal(
        played(actions, actions.best(values, tf.zeros([2, 1]))), [-1, 0.5]
    )


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32, tf.float64])
def test_any_values_give_an_action_within_bounds_that_float32_cannot_hold(dtype):
    spec = BoundedTensorSpec([2, 2], dtype, [[-0.1, 0.7], [0.3, 0.3]], [[0.1, 1.1], [0.3, 900.1]])
    actions, rng = made(spec), np.random.default_rng(0)
    values = tf.constant(rng.standard_cauchy([500, actions.count]).round(), tf.float32)
    stored = actions.best(values, tf.zeros([500, 1]), SEED)
    action = played(actions, stored)
    assert action.dtype == dtype.as_numpy_dtype and action.shape == (500, 2, 2)
    assert np.all((spec.minimum <= action) & (action <= spec.maximum))
    np.testing.assert_allclose([action.min(0), action.max(0)], [spec.minimum, spec.maximum])
    assert np.all(actions.in_bounds(actions.stored(tf.constant(action))))
    assert np.all(np.isfinite(actions.at(values, stored)))


def test_samples_are_uniform_over_the_bounds():
    drawn = made(BOX).sample(tf.zeros([2000, 1]), SEED).numpy()
    for column, low, high in zip(drawn.T, BOX.minimum, BOX.maximum, strict=True):
        assert scipy.stats.kstest(column, "uniform", (low, high - low)).pvalue > 1e-3


@pytest.mark.parametrize(("dtype", "values"), [(tf.float32, 5), (tf.int32, 2)])
def test_the_number_of_values_is_linear_in_the_entries(dtype, values):
    assert made(BoundedTensorSpec([100], dtype, 0, 1)).count == 100 * values


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (tf.TensorSpec([2]), "finite bounds"),
        (BoundedTensorSpec([2], tf.float32, 0, [1, np.inf]), "finite bounds"),
        (BoundedTensorSpec([], tf.float32, tf.float32.min, tf.float32.max), "finite bounds"),
        (BoundedTensorSpec([2], tf.int32, 0, 2**31 - 1), "1 to 65,536"),
        ({"a": BOX, "b": BOX}, "one array"),
        (tf.TensorSpec([], tf.string), "integers or floats"),
    ],
)
def test_a_spec_that_cannot_be_used_is_refused_with_the_mend(spec, reason):
    with pytest.raises(ValueError, match=reason):
        made(spec)


def test_a_mask_on_continuous_actions_is_refused():
    with pytest.raises(ValueError, match="A mask needs integer actions"):
        made(BOX, splitter=lambda x: (x, x))


def test_the_parts_share_one_low_gain_on_their_advantages():
    actions = made(BoundedTensorSpec([7], tf.int32, 0, 2))
    outputs = np.random.default_rng(0).normal(size=[1, 21]).astype(np.float32)
    before, after = (
        actions.at(actions.values_of(outputs), tf.constant([[first, 1, 1, 1, 1, 1, 1]]))
        for first in (0, 2)
    )
    expected = constants.PART_GAIN / 7 * (outputs[:, 2] - outputs[:, 0])
    np.testing.assert_allclose(after - before, expected, rtol=1e-4)


def test_an_entry_is_shifted_by_its_own_choices_error_within_bounds():
    errors = tf.constant([[9, 9, 0.01, 9, 9, -9, -9, -9, -9, 9], [-9] * 9 + [-1e9]])
    shifted = made(BOX).shifted(tf.constant([[0.0, 11.0], [-2.0, 11.0]]), errors, 0.0, (0, 0))
    np.testing.assert_allclose(shifted, [[0.004, 11], [-2, 10.9]], atol=1e-5)


def test_noise_is_a_share_of_each_entrys_range():
    middle = tf.fill([4000, 1], 0.5) * (BOX.minimum + BOX.maximum)
    shifted = made(BOX).shifted(middle, tf.zeros([4000, 10]), 0.1, (0, 0))
    np.testing.assert_allclose(np.std(shifted, 0), 0.1 * (BOX.maximum - BOX.minimum), rtol=0.05)


def test_true_values_from_widened_ones_with_a_mask_and_with_several_parts():
    one, two = (made(BoundedTensorSpec(shape, tf.int32, 0, 5)) for shape in ([], [2]))
    values = tf.constant([[9.0, 4, 2, 0, 0, 0]])
    allowed = values < 9
    np.testing.assert_array_equal(one.narrowed(values, allowed, 0.5)[:, 1:], [[4, 3, 2, 2, 2]])
    assert one.highest(values, allowed) == 4 and one.highest(values, values > 9) == 0
    both = tf.concat([values, values - 2], 1)
    expected = [[8, 5.5, 4.5, 3.5, 3.5, 3.5] * 2]
    np.testing.assert_array_equal(two.narrowed(both, both < 99, 0.5), expected)


def test_the_highest_value_of_a_range_lies_between_its_bins():
    values = tf.constant([-((np.linspace(0, 4, 5, dtype=np.float32) - 1.3) ** 2) + 2])
    actions = made(BoundedTensorSpec([], tf.float32, 0, 4))
    np.testing.assert_allclose(actions.highest(values, values < 9), [2], rtol=1e-5)
