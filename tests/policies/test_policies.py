import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tests.support import FIRST, LAST, MID, specs, step_of
from tfp_dprl.learning.counts import PseudoCounts, Tally
from tfp_dprl.learning.optimism import Optimism
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.policies.episodes import Episodes
from tfp_dprl.values.action_spaces import DiscreteActions
from tfp_dprl.values.members import Members
from tfp_dprl.values.q_functions import Encoder, QFunction, QNetwork

STATES = np.eye(3, dtype=np.float32)


def constant(encoder, biases):
    """Linear members whose values are `biases`, whatever they observe."""
    head = tf.Variable(np.pad(np.float32(biases), [(0, 0), (9, 0)]))
    return QNetwork(
        QFunction(encoder, [], architecture="plain"), head, [], tf.Variable([0.0, 1.0, 0.0])
    )


def made(kind, biases, splitter=None, period=1000, counts=None, ahead=(0, 0, 0), **kwargs):
    """With `counts` of each action in every state, the policy has a prior whose price is 2."""
    step_spec, action_spec = specs((3,), 3, **kwargs)
    actions = DiscreteActions(action_spec, step_spec.observation, splitter)
    encoder, optimism = Encoder(actions, None, keeps_raw=False), None
    if counts is not None:
        tally = Tally(PseudoCounts(encoder.input_scale, 3, 64, tf.constant([0, 1])))
        for action, count in enumerate(counts):
            tally.add(tf.constant(STATES), tf.fill([3, 1], action), tf.fill([3], count))
        tally.publish(tf.constant([1, 2]))
        optimism = Optimism(tally.counts, constant(encoder, [ahead]), 1.0)
        optimism.price.assign(2.0)
    members = Members(encoder, len(biases), constant(encoder, biases))
    return kind(step_spec, action_spec, members, optimism, Episodes(period, optimism, seed=0))


def act(policy, step_type, observation=None):
    observation = STATES[[0] * 300] if observation is None else observation
    return policy.action(step_of(observation, step_type)).action.numpy()


def test_a_member_lasts_an_episode_without_policy_state_and_takes_up_what_it_learns():
    policy = made(ThompsonPolicy, np.eye(3))
    first, head = act(policy, FIRST), policy.members.network.head
    assert scipy.stats.chisquare(np.bincount(first)).pvalue > 1e-3
    for _ in range(3):
        np.testing.assert_array_equal(act(policy, MID), first)
    head.assign(head[::-1])
    np.testing.assert_array_equal(act(policy, MID), 2 - first)
    assert 0.5 < np.mean(act(policy, FIRST) != 2 - first) < 0.8


def test_only_the_environment_that_restarts_redraws():
    policy = made(ThompsonPolicy, np.eye(3))
    first, restarts = act(policy, FIRST), np.arange(300) % 2 == 0
    step = step_of(np.ones([300, 3], np.float32))._replace(step_type=np.where(restarts, FIRST, MID))
    changed = policy.action(step).action.numpy() != first
    assert changed[restarts].any() and not changed[~restarts].any()


def test_bandits_and_endless_episodes_redraw():
    policy = made(ThompsonPolicy, np.eye(3), period=3)
    actions = [act(policy, step_type) for step_type in [FIRST] + [MID] * 6 + [LAST] * 2]
    changes = [bool(np.any(a != b)) for a, b in itertools.pairwise(actions)]
    assert changes == [False, False, True, False, False, True, True, True]


@pytest.mark.parametrize(
    ("kinds", "finished"),
    [([FIRST, MID, LAST] * 3, 3), ([FIRST, MID] * 3, 2), ([FIRST] + [LAST] * 4, 4)],
    ids=["driver", "reset by hand", "bandit"],
)
def test_the_action_at_a_boundary_is_no_episode(kinds, finished):
    policy = made(ThompsonPolicy, np.eye(3))
    for kind in kinds:
        act(policy, kind, STATES[:1])
    assert policy.episodes.finished == finished


def test_ties_break_at_random_while_collecting():
    actions = act(made(ThompsonPolicy, [[1, 0, 1]]), FIRST)
    assert set(actions) == {0, 2}
    assert scipy.stats.binomtest(int(np.sum(actions == 0)), 300).pvalue > 1e-3


def test_greedy_takes_the_best_mean_in_the_specs_dtype_and_range():
    actions = act(made(GreedyPolicy, [[3, 2, 0], [0, 2, 3]], dtype=tf.int64, minimum=-4), MID)
    assert actions.dtype == np.int64 and set(actions) == {-3}


@pytest.mark.parametrize("counts", [None, [0, 9, 9]])
def test_a_masked_action_is_never_taken_and_never_ranks_first(counts):
    masks = np.float32([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    for kind in (GreedyPolicy, ThompsonPolicy):
        policy = made(kind, [[9, 2, 1], [9, 2, 1]], lambda o: (o, o), counts=counts)
        assert act(policy, FIRST, masks).tolist() == [1, 2, 0]
    np.testing.assert_array_equal(policy.q_values(masks)[0], np.where(masks, [9, 2, 1], -np.inf))
    np.testing.assert_array_equal(policy.q_values(masks, [0, 2, 0])[0], [-np.inf, 1, 9])


def test_observations_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match="Expected observations of shape"):
        made(GreedyPolicy, np.eye(3)).q_values(np.ones(3))
    with pytest.raises(ValueError, match="takes a TimeStep, not a ndarray"):
        made(GreedyPolicy, np.eye(3)).action(np.eye(3))


@pytest.mark.parametrize(
    ("values", "counts", "ahead", "tried"),
    [
        ([1, 0.5, 0], [100, 100, 0], [0, 0, 0], 2),
        ([1, 0.5, 0], [100, 100, 100], [0, 0.3, 0.4], 1),
        ([1, 0.5, -1.5], [100, 100, 0], [0, 0, 0], 0),
    ],
    ids=["untried", "mass ahead", "dearer than the price"],
)
def test_only_optimistic_episodes_pay_for_the_priors_mass(values, counts, ahead, tried):
    greedy, thompson = (
        made(kind, [values], counts=counts, ahead=ahead) for kind in (GreedyPolicy, ThompsonPolicy)
    )
    thompson.optimism.frontier.assign(0.6)
    np.testing.assert_allclose(greedy.q_values(STATES)[0], [values] * 3)
    assert act(greedy, FIRST, STATES).tolist() == [0] * 3
    share = float(thompson.optimism.chance())
    chances = thompson.distribution(step_of(STATES)).action.probs_parameter()
    np.testing.assert_allclose(chances, [(1 - share) * STATES[0] + share * STATES[tried]] * 3, 1e-5)
    assert set(act(thompson, FIRST)) == {0, tried}


@pytest.mark.medium
def test_optimism_lasts_while_it_finds_more_and_then_thins_out():
    shares = []
    for counts in ([100, 100, 0], [100, 100, 100]):
        policy = made(ThompsonPolicy, [[1, 0.5, 0]], counts=counts)
        for _ in range(30):
            act(policy, FIRST, STATES[[0] * 50])
        for policy.optimism.concentration in (1, 10):
            shares.append(float(policy.optimism.chance()))
    finding, _, idle, patient = shares
    assert finding > 0.85 and 0 < 2 * idle < patient < 0.5


@pytest.mark.parametrize("loop", [[0], [0, 1]], ids=["wall", "circle"])
def test_the_policy_leaves_a_loop_and_forgets_it_with_the_episode(loop):
    policy = made(ThompsonPolicy, [[1.0, 0.8, 0.0]], counts=[5, 1000, 1000])
    steps = zip([FIRST] + [MID] * 29, itertools.cycle(loop))
    taken = [act(policy, step_type, STATES[[state]]).item() for step_type, state in steps]
    assert taken[:2] == [0, 0] and taken[-1] == 1
    assert act(policy, FIRST, STATES[:1]).item() == 0


def test_members_are_drawn_and_averaged_by_weight():
    policy, greedy = made(ThompsonPolicy, np.eye(3)), made(GreedyPolicy, np.diag([1, 2, 9]))
    for one in (policy, greedy):
        one.members.log_weights.assign(tf.math.log([0.7, 0.3, 0.0]))
    counts = np.bincount(act(policy, FIRST), minlength=3)
    assert counts[2] == 0 and scipy.stats.binomtest(counts[0], 300, 0.7).pvalue > 1e-3
    assert set(act(greedy, MID)) == {0}
