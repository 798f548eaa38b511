import numpy as np
import pytest
import tensorflow as tf
from scipy import signal

from tests.support import episode, in_a_row
from tfp_dprl.rl import Transition
from tfp_dprl.rl.frames import Frames
from tfp_dprl.rl.returns import Extreme, ReturnScale
from tfp_dprl.rl.scales import Scales


def frames_of(*lanes):
    """Each lane is a list of episodes' rewards."""
    rows = [in_a_row([episode(np.zeros(len(r) + 1), [0] * len(r), r) for r in x]) for x in lanes]
    return Frames(*(tf.concat([getattr(row, name) for row in rows], 0) for name in Frames._fields))


def after(episodes, gamma=0.5):
    scale = ReturnScale(gamma)
    scale.observe_frames(frames_of(episodes))
    return scale


@pytest.mark.parametrize("wild", [1e6, -1e6])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_two_wild_rewards_are_ignored_and_a_third_is_believed(count, wild):
    scale = after([[2, 2, 2]] * 30 + [[wild]] * count)
    if count < 3:
        assert (scale.value(), scale.largest_reward()) == (3.5, 2)
    else:
        assert scale.largest_reward() == 1e6
        assert scale.value() >= max(wild, 1000)


def test_a_rare_reward_counts_where_all_others_are_zero():
    assert after([[0, 0]] * 30).value() == 1
    assert after([[0, 0]] * 30 + [[0, 40]]).value() == 40
    assert after([[0, 0]] * 30 + [[0, 40], [1e6]]).value() == 40


@pytest.mark.parametrize("mean", [-3, 0, 3])
def test_the_scale_is_proportional_to_the_unit(mean):
    rewards = np.random.default_rng(0).normal(mean, size=[30, 6])
    values = [after(unit * rewards, 0.9).value() / unit for unit in (1, 1e-6, 1e6)]
    np.testing.assert_allclose(values[1:], values[0], rtol=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 0.8, 1.0])
@pytest.mark.parametrize("cuts", [[], [1, 2, 4, 9, 10, 17]])
def test_returns_are_those_of_a_plain_loop_in_any_chunks(gamma, cuts):
    rng = np.random.default_rng(0)
    lanes = [[rng.normal(size=n) for n in lengths] for lengths in ([3, 5, 7, 1], [9, 1, 1, 5])]
    frames, scale = frames_of(*lanes), ReturnScale(gamma)
    scale.rewards.add(tf.constant([1.0]), tf.constant([100.0]))  # Rewards up to 1 are believed.
    lanes = [[np.minimum(x, 1) for x in lane] for lane in lanes]
    frames = frames._replace(reward=tf.minimum(frames.reward, 1))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        scale.observe_frames(Frames(*(x[:, start:end] for x in frames)))
    episodes = [x for lane in lanes for x in lane]
    returns = np.array([sum(gamma**t * r for t, r in enumerate(x)) for x in episodes])
    peaks = [
        max(signal.lfilter([1], [1, -gamma], x[first:]).max() for first in range(len(x)))
        for x in episodes
    ]
    for extreme, expected in [(scale.gains, np.r_[returns, peaks]), (scale.costs, -returns)]:
        found, expected = extreme.values.numpy(), expected[expected > 0]
        distances = np.abs(found[found > 0, None] - expected)
        assert distances.min(0).max() < 1e-4 and distances.min(1).max() < 1e-4
    assert scale.costs.total == 8


def test_one_stretch_of_believed_rewards_counts_at_once_and_a_wild_one_in_it_does_not():
    earlier = [[0, 2]] * 30
    assert after([*earlier, [2] * 10], gamma=1).value() == 20
    assert after([*earlier, [2] * 9 + [1e6]], gamma=1).value() == 20


def test_rewards_far_from_the_start_count_in_full():
    assert float(after([[0] * 50 + [2, 2, 2]] * 30).value()) == 3.5


def test_an_endless_episode_still_gives_returns():
    frames, scale = frames_of([np.ones(3000)]), ReturnScale(0.9)
    for start in range(0, 2500, 500):
        scale.observe_frames(Frames(*(x[:, start : start + 500] for x in frames)))
    assert float(scale.value()) == pytest.approx(10, rel=1e-4)


def test_values_that_have_faded_make_room_for_smaller_ones():
    extreme = Extreme()
    extreme.add(tf.range(100.0, 200.0), tf.ones(100))
    assert extreme.value() == 197
    for _ in range(20):
        extreme.add(tf.constant([1.0]), tf.constant([20.0]), keep=0.5)
    assert extreme.value() == 1


def test_replay_samples_give_the_mean_reward_times_the_horizon_despite_a_wild_one():
    rewards, ones, scale = tf.constant([2.0] * 63 + [1e6]), tf.ones(64), ReturnScale(0.9)
    for _ in range(30):
        scale.observe_sample(Transition(ones, ones, rewards, ones, ones), ones / 8, 7 / 8)
    assert float(scale.value()) == pytest.approx(20, rel=1e-4)


def test_an_episode_cut_by_a_time_limit_counts_as_going_on():
    cut = in_a_row([episode(np.zeros(4), [0] * 3, [2, 2, 2], last_discount=1.0)] * 30)
    scale = ReturnScale(0.9)
    scale.observe_frames(Frames(*(tf.constant(getattr(cut, name)) for name in Frames._fields)))
    assert float(scale.value()) == pytest.approx(2 / (1 - 0.9), rel=1e-4)


def test_only_costs_that_could_be_avoided_raise_the_scale():
    assert after([[-1] * 10] * 30, gamma=1).value() == 1
    assert after([[-1] * 10, [0] * 10] * 15, gamma=1).value() == 30


def test_a_small_reward_adds_to_the_scale_of_costs_and_one_that_repays_them_replaces_it():
    earlier = [[-1] * 10, [0] * 10] * 15
    share = 3 / 303
    expected = 1 + 30 / (1 + (share / 0.03) ** 2)
    assert float(after(earlier + [[1]] * 3, gamma=1).value()) == pytest.approx(expected)
    assert after(earlier + [[5]] * 3, gamma=1).value() == 5


def test_costs_leave_the_scale_where_rewards_are_common():
    assert after([[-1] * 10, [0] * 9 + [1], [1, 0] * 5] * 15, gamma=1).value() < 6


def test_a_cost_of_next_to_nothing_counts_as_avoiding_it():
    assert after([[-1] * 10, [-0.001] * 10] * 15, gamma=1).value() == 30


@pytest.mark.parametrize(
    ("wait", "sightings", "limit"), [(499, 2, 6 / 1.0427), (1, 2, 2), (1, 3, 1e6)]
)
def test_a_reward_is_cut_until_it_is_believed_and_further_where_rewards_are_common(
    wait, sightings, limit
):
    scales, zeros = Scales(0.99, None, normalize=True, steps=1), tf.zeros(3)
    scales.returns.observe_frames(frames_of([[0] * wait + [2]] * 30 + [[1e6]] * sightings))
    batch = Transition(zeros, zeros, tf.constant([-1e6, 1, 1e6]), zeros, zeros)
    np.testing.assert_allclose(scales.limited(batch).reward, [-limit, 1, limit], rtol=1e-3)


NOISE = np.random.default_rng(0).uniform(size=[100, 20])


@pytest.mark.parametrize(
    ("rewards", "is_graded"),
    [(-1 - NOISE, True), (NOISE - 0.5, True), (-1 + 0 * NOISE, False), (-(NOISE**4), False)],
    ids=["a distance", "gains and losses", "a fixed price", "effort"],
)
def test_costs_guide_the_agent_unless_they_are_fixed_or_idling_avoids_them(rewards, is_graded):
    assert float(after(rewards.tolist()).graded()) == pytest.approx(int(is_graded), abs=0.06)


def test_where_costs_are_graded_values_stay_near_the_returns_seen():
    episodes = (NOISE - 0.5).tolist()
    estimated, given = (Scales(0.999, x, normalize=True, steps=1) for x in (None, 1.0))
    for scales in (estimated, given):
        scales.returns.observe_frames(frames_of(episodes))
    (low, high), totals = estimated.value_range(), np.sum(episodes, 1)
    assert -30 < low < totals.min() and totals.max() < high < 30
    assert np.all(np.abs(given.value_range()) > 490)


def test_only_rewards_after_which_an_episode_goes_on_can_add_up():
    tops = []
    for rewards in ([0, 0, 20], [0, 20, 0]):
        scales = Scales(0.99, None, normalize=True, steps=1)
        scales.returns.observe_frames(frames_of([rewards] * 30))
        tops.append(float(scales.value_range()[1]))
    np.testing.assert_allclose(tops, [20 + 60, 20 / 0.01 + 60], rtol=1e-5)
