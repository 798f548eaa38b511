import itertools

import numpy as np
import scipy.stats
import tensorflow as tf
from tfp_dprl.agents._smc.policies import SmcGreedyPolicy, SmcThompsonPolicy
from tfp_dprl.agents._smc.q_function import QFunction

from tests.support import FIRST, LAST, MID, specs, step_of
from tfp_dprl.rl import Transition


def parts(biases, splitter=None, **kwargs):
    """Members whose action values are `biases`, whatever they observe."""
    step_spec, action_spec = specs((3,), 3, **kwargs)
    q = QFunction(step_spec.observation, 3, q_network=None, hidden_sizes=[], splitter=splitter)
    return step_spec, action_spec, q, tf.Variable(np.pad(np.float32(biases), [(0, 0), (9, 0)]))


def thompson(arguments, period=1000):
    return SmcThompsonPolicy(*arguments, redraw_period=period, seed=0)


def act(policy, step_type, observation=None):
    observation = np.ones([300, 3], np.float32) if observation is None else observation
    return policy.action(step_of(observation, step_type)).action.numpy()


def test_a_member_lasts_an_episode_without_policy_state_even_through_training():
    arguments = parts(np.eye(3))
    policy = thompson(arguments)
    first = act(policy, FIRST)
    assert scipy.stats.chisquare(np.bincount(first)).pvalue > 1e-3
    arguments[-1].assign(arguments[-1][::-1])
    for _ in range(3):
        np.testing.assert_array_equal(act(policy, MID), first)
    assert 0.5 < np.mean(act(policy, FIRST) != first) < 0.8


def test_only_the_environment_that_restarts_redraws():
    policy = thompson(parts(np.eye(3)))
    first, restarts = act(policy, FIRST), np.arange(300) % 2 == 0
    step = step_of(np.ones([300, 3], np.float32))._replace(step_type=np.where(restarts, FIRST, MID))
    changed = policy.action(step).action.numpy() != first
    assert changed[restarts].any() and not changed[~restarts].any()


def test_bandits_and_endless_episodes_redraw():
    policy = thompson(parts(np.eye(3)), period=3)
    actions = [act(policy, step_type) for step_type in [FIRST] + [MID] * 6 + [LAST] * 2]
    changes = [bool(np.any(a != b)) for a, b in itertools.pairwise(actions)]
    assert changes == [False, False, True, False, False, True, True, True]


def test_ties_break_at_random_while_collecting():
    actions = act(thompson(parts([[1, 0, 1]])), FIRST)
    assert set(actions) == {0, 2}
    assert scipy.stats.binomtest(int(np.sum(actions == 0)), 300).pvalue > 1e-3


def test_greedy_takes_the_best_mean_in_the_specs_dtype_and_range():
    actions = act(SmcGreedyPolicy(*parts([[3, 2, 0], [0, 2, 3]], dtype=tf.int64, minimum=-4)), MID)
    assert actions.dtype == np.int64 and set(actions) == {-3}


def test_a_masked_action_is_never_taken_and_enters_no_target():
    arguments = parts([[9, 2, 1], [9, 2, 1]], splitter=lambda o: (o, o))
    masks = np.float32([[0, 1, 1], [0, 0, 1], [1, 1, 1]])
    for policy in (SmcGreedyPolicy(*arguments), thompson(arguments)):
        assert act(policy, FIRST, masks).tolist() == [1, 2, 0]
    after = tf.concat([masks, [[0, 0, 0]]], 0)
    batch = Transition(after, tf.zeros(4, tf.int32), tf.ones(4), tf.ones(4), after)
    np.testing.assert_allclose(arguments[2].targets(arguments[3], batch, 0.5)[0], [2, 1.5, 5.5, 1])
