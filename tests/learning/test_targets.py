"""Targets, against sums worked out by hand and in plain loops."""

import numpy as np
import pytest
import tensorflow as tf

from tfp_dprl.learning import targets

MODES = pytest.mark.parametrize("jit", [None, True])


def returns(jit, *arrays, lookahead):
    function = tf.function(targets.lambda_returns, jit_compile=jit, autograph=False)
    return function(*(tf.constant(x, tf.float32)[:, None] for x in arrays), lookahead)[:, 0]


@MODES
@pytest.mark.parametrize(
    ("lookahead", "expected"), [(1, [11, 17, 24]), (2, [9.5, 14, 24]), (8, [8, 14, 24])]
)
def test_with_whole_traces_they_are_n_step_returns(jit, lookahead, expected):
    arrays = [10, 20, 30], [20, 30, 40], [1, 2, 4], [0.5] * 3, [1] * 3, [1] * 3
    np.testing.assert_allclose(returns(jit, *arrays, lookahead=lookahead), expected)


@pytest.mark.parametrize("seed", range(3))
def test_they_follow_the_recursion_through_terminations_and_breaks(seed):
    rng = np.random.default_rng(seed)
    taken, following, reward = rng.normal(size=[3, 8])
    discount, trace, is_step = 0.9 * (rng.random(8) > 0.2), rng.random(8), rng.random(8) > 0.2
    expected = reward + discount * following
    for t in reversed(range(7)):
        expected[t] += discount[t] * trace[t + 1] * is_step[t + 1] * (expected - taken)[t + 1]
    found = returns(None, taken, following, reward, discount, trace, is_step, lookahead=8)
    np.testing.assert_allclose(found[is_step], expected[is_step], atol=1e-5)


def test_a_trace_is_whole_at_the_best_action_and_cut_at_a_clearly_worse_one():
    found = targets.greedy_traces(tf.constant([-1e-6, 0.0, 2.0, 100.0]), 2.0, 0.9)
    np.testing.assert_allclose(found, [0.9, 0.9, 0.9 / np.e, 0], atol=1e-6)
