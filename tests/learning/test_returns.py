import numpy as np
import pytest
import tensorflow as tf

from tfp_dprl.learning.returns import ReturnScale, moved_moments

REWARDS = np.random.default_rng(0).integers(2, size=100).astype(np.float32)


def observed(rewards, discounts=1.0, gamma=0.9):
    scale, ones = ReturnScale(gamma), np.ones(len(rewards), np.float32)
    for part in np.array_split(np.stack([rewards, ones * discounts, ones], 1), 3):
        scale.observe(*tf.unstack(tf.constant(part, tf.float32), axis=1))
    return scale


@pytest.mark.parametrize(
    ("discounts", "gamma", "horizon"),
    [(1.0, 0.9, 10), (0.0, 0.9, 1), (np.arange(100) % 5 > 0, 1.0, 5), (1.0, 1.0, 1e4)],
)
def test_the_horizon_follows_gamma_and_terminations(discounts, gamma, horizon):
    assert float(observed(REWARDS, discounts, gamma).horizon) == pytest.approx(horizon, rel=1e-5)


@pytest.mark.parametrize("wild", [1e6, -1e6])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_two_wild_rewards_are_cut_and_a_third_is_believed(count, wild):
    scale = observed(np.r_[REWARDS, [wild] * count])
    cut = scale.limited(tf.constant([0.0, 1.0, wild]), 0.0)
    np.testing.assert_array_equal(cut, [0, 1, wild if count == 3 else np.clip(wild, -1, 2)])


def test_an_unconfirmed_reward_keeps_more_where_less_is_known():
    cut = observed(np.r_[REWARDS, 1e6]).limited(tf.fill([2], 1e6), tf.constant([0.01, 1.0]))
    np.testing.assert_allclose(cut, [2.1, 1002], rtol=1e-5)


def test_the_first_reward_unlike_all_others_is_not_cut():
    assert observed(np.r_[np.full(50, -1), 7]).limited(tf.constant(7.0), 0.0) == 7


def test_the_cut_moves_with_the_rewards_zero_and_unit():
    rewards = np.float32(np.r_[REWARDS, 500])
    plain, moved = (observed(x).limited(x, 0.1) for x in (rewards, 8 * rewards - 3))
    np.testing.assert_allclose(moved, 8 * plain - 3, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_a_whole_step_gives_the_samples_weighted_moments(unit):
    values, weights = np.float32([1, 2, 6]) * unit, np.float32([2, 1, 1])
    found = moved_moments(5.0 * unit, 9.0 * unit, values, weights, 1.0)
    np.testing.assert_allclose(found, np.array([2.5, np.std([1, 1, 2, 6])]) * unit, rtol=1e-5)
