import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tests.support import FIRST, LAST, MID, specs, step_of
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.rl.actions import DiscreteActions
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior
from tfp_dprl.rl.values import Member, ValueModel

STATES = np.eye(3, dtype=np.float32)


def members_of(biases, drawn=None):
    """Linear members whose fitted values are `biases`, whatever they observe."""
    zeros, trained = tf.zeros([len(biases), 1]), np.pad(np.float32(biases), [(0, 0), (9, 0)])
    drawn = zeros[:, :0] if drawn is None else drawn
    return tf.Variable(Member(zeros, zeros + 1, zeros, trained, drawn).flat())


def parts(biases, splitter=None, **kwargs):
    step_spec, action_spec = specs((3,), 3, **kwargs)
    actions = DiscreteActions(action_spec, step_spec.observation, splitter)
    return step_spec, action_spec, ValueModel(actions, None, [], plain=True), members_of(biases)


def parts_with_prior(biases, counts):
    """One member with a prior worth 2, who has taken each action that often in every state."""
    step_spec, action_spec = specs((3,), 3)
    actions, seed = DiscreteActions(action_spec, step_spec.observation), tf.constant([0, 1])
    model = ValuesWithLocalPrior(
        actions, None, [], plain=True, num_directions=64, confined=False, seed=seed
    )
    model.concentration.assign(0.3)
    model.prior_value.assign(2.0)
    model.leverage.restart(tf.constant(STATES), 1.0)
    for action, count in enumerate(counts):
        model.leverage.add(tf.constant(STATES), tf.fill([3, 1], action), tf.fill([3], count))
    drawn = tf.reshape(model.leverage.directions(seed + 1), [1, -1])
    return step_spec, action_spec, model, members_of([biases], drawn)


def thompson(arguments, period=1000, refit_period=None, **more):
    fits = tf.Variable(0, dtype=tf.int64)
    return ThompsonPolicy(
        *arguments, fits=fits, refit_period=refit_period, redraw_period=period, seed=0, **more
    )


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
    actions = act(GreedyPolicy(*parts([[3, 2, 0], [0, 2, 3]], dtype=tf.int64, minimum=-4)), MID)
    assert actions.dtype == np.int64 and set(actions) == {-3}


def test_a_masked_action_is_never_taken():
    arguments = parts([[9, 2, 1], [9, 2, 1]], splitter=lambda o: (o, o))
    masks = np.float32([[0, 1, 1], [0, 0, 1], [1, 1, 1]])
    for policy in (GreedyPolicy(*arguments), thompson(arguments)):
        assert act(policy, FIRST, masks).tolist() == [1, 2, 0]


def test_observations_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match="Expected observations of shape"):
        GreedyPolicy(*parts(np.eye(3))).q_values(np.ones(3))


def test_a_newer_fit_is_taken_up_only_at_the_refit_period():
    arguments = parts(np.eye(3)[:1])
    policy, taken = thompson(arguments, refit_period=3), []
    for step, step_type in enumerate([FIRST] + [MID] * 7):
        taken += act(policy, step_type, STATES[:1]).tolist()
        if step in (0, 3):
            arguments[-1].assign(members_of(np.eye(3)[[1 + step // 3]]))
            policy.fits.assign_add(1)
    assert taken == [0, 0, 0, 1, 1, 1, 2, 2]


def test_fits_are_handed_out_newest_first_and_held_while_there_is_no_newer():
    policy = thompson(parts(np.eye(3)), refit_period=2)
    step_types = [FIRST, MID, MID, MID, LAST, FIRST, MID, MID]
    taken = [act(policy, step_type, STATES[:1]).item() for step_type in step_types]
    assert taken[:4] == [0] * 4 and taken[5:] == [1] * 3
    policy.fits.assign_add(1)
    assert act(policy, FIRST, STATES[:2]).tolist() == [0, 1]


@pytest.mark.parametrize("loop", [[0], [0, 1]], ids=["wall", "circle"])
def test_the_policy_leaves_a_loop_and_forgets_it_with_the_episode(loop):
    policy = thompson(parts_with_prior([1.0, 0.8, 0.0], [5, 1000, 1000]))
    steps = zip([FIRST] + [MID] * 29, itertools.cycle(loop))
    taken = [act(policy, step_type, STATES[[state]]).item() for step_type, state in steps]
    assert taken[:2] == [0, 0] and taken[-1] == 1
    assert act(policy, FIRST, STATES[:1]).item() == 0


def test_only_the_collect_policy_tries_an_action_for_being_unknown():
    arguments = parts_with_prior([1.0, 0.5, 0.0], [100, 100, 0])
    greedy = GreedyPolicy(*arguments)
    np.testing.assert_allclose(greedy.q_values(STATES)[0], [[1, 0.5, 2]] * 3, atol=0.01)
    assert act(greedy, FIRST, STATES).tolist() == [0] * 3
    assert act(thompson(arguments), FIRST, STATES).tolist() == [2] * 3


def test_members_are_drawn_and_averaged_by_weight():
    chances = np.array([0.7, 0.3, 0.0])
    log_weights = tf.Variable(tf.math.log(np.float32(chances)))
    policy = thompson(parts(np.eye(3)), log_weights=log_weights)
    counts = np.bincount(act(policy, FIRST), minlength=3)
    assert counts[2] == 0 and scipy.stats.binomtest(counts[0], 300, 0.7).pvalue > 1e-3
    assert set(act(GreedyPolicy(*parts(np.diag([1, 2, 9])), log_weights), MID)) == {0}


def test_a_weighted_member_is_kept_through_a_refit_with_its_new_parameters():
    arguments = parts(np.eye(3))
    policy = thompson(arguments, refit_period=1, log_weights=tf.Variable(tf.zeros([3])))
    first = act(policy, FIRST)
    arguments[-1].assign(arguments[-1][::-1])
    policy.fits.assign_add(1)
    np.testing.assert_array_equal(act(policy, MID), 2 - first)
