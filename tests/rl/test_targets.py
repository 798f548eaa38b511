"""Each expected value is worked by hand."""

import numpy as np
import tensorflow as tf

from tfp_dprl.rl import targets

VALUES = tf.constant([[1.0, 4.0, 2.0], [-3.0, -1.0, 5.0]])
ALLOWED = tf.constant([[True, True, True], [True, True, False]])


def test_shortfalls_are_from_the_best_allowed_action():
    np.testing.assert_array_equal(targets.shortfalls(VALUES, ALLOWED), [[3, 0, 2], [2, 0, 0]])


def test_narrowing_undoes_advantage_learning():
    """With a gap of 3/4, the fixed point's shortfalls are 4 times the true ones."""
    learnt = tf.constant([[-8.0, 4.0, -4.0], [-9.0, -1.0, 5.0]])
    np.testing.assert_array_equal(targets.narrowed(learnt, ALLOWED, 0.75), VALUES)


def test_mixing_is_a_mean_at_the_given_odds():
    found = targets.mixed(tf.constant(2.0), tf.constant([0.0, 1.0, 3.0, 1e12]), tf.constant(10.0))
    np.testing.assert_allclose(found, [2, 6, 8, 10])


def test_networks_that_agree_give_the_best_allowed_value_or_zero():
    np.testing.assert_array_equal(targets.next_value(VALUES, VALUES, ALLOWED), [4, -1])
    np.testing.assert_array_equal(targets.next_value(VALUES, VALUES, ALLOWED & False), [0, 0])


def test_an_action_that_only_the_lagged_network_overrates_does_not_raise_the_next_value():
    lagged = VALUES + tf.constant([100.0, 0.0, 0.0])
    np.testing.assert_array_equal(targets.next_value(VALUES, lagged, ALLOWED), [4, -1])


def test_caution_lets_a_fall_through_while_a_rise_waits_for_the_lagged_network():
    lagged = VALUES + tf.constant([[2.0], [-2.0]])
    np.testing.assert_array_equal(targets.next_value(VALUES, lagged, ALLOWED, 0.5), [5, -3])


def test_each_part_has_its_own_best_choice_and_an_action_their_mean():
    values, allowed = tf.reshape(VALUES, [1, 6]), tf.reshape(ALLOWED, [1, 6])
    two = targets.Layout(2)
    np.testing.assert_array_equal(targets.shortfalls(values, allowed, two), [[3, 0, 2, 2, 0, 0]])
    np.testing.assert_array_equal(targets.next_value(values, values, allowed, layout=two), [1.5])
    narrowed = targets.narrowed(values, allowed, 0.5, two)
    np.testing.assert_array_equal(narrowed[0, :5], [0, 1.5, 0.5, 0.5, 1.5])


def test_a_continuous_part_is_worth_the_peak_between_its_points():
    values, allowed = 3 - (tf.range(4.0)[None] - 1.5) ** 2, tf.fill([1, 4], True)
    layout = targets.Layout(1, continuous=True)
    np.testing.assert_allclose(targets.next_value(values, values, allowed, layout=layout), [3])
    np.testing.assert_allclose(targets.shortfalls(values, allowed, layout), 3 - values)
