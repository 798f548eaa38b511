"""The posterior over values, against closed forms and tables that are known."""

import numpy as np
import pytest
import scipy.stats

from benchmarks.decisions import known
from tfp_dprl.intervals.departures import spread_of_gains
from tfp_dprl.intervals.model import Model
from tfp_dprl.intervals.rows import Rows, distinct


def model_of(states, here, action, ahead, reward, discount, choices=2, weight=1.0, **more):
    each = (np.broadcast_to(x, len(here)) for x in (reward, discount, weight))
    rows = Rows.of(states, np.array(here), np.eye(choices)[action], np.array(ahead), *each)
    return Model(rows, 400, np.random.default_rng(0), **more)


def draws_of(model, policy):
    """`[states, choices, draws]`."""
    values = model.values(policy)
    weights = values.mean[:, None] + values.errors
    return np.einsum("sf,fc,fd->scd", model.at_states, model.basis.gates, weights, optimize=True)


def test_distinct_rows_are_numbered_as_they_come():
    first, kinds = distinct(np.array([[2.0, 0.0], [1.0, 0.0], [2.0, -0.0], [0.0, 1.0]]))
    assert first.tolist() == [0, 1, 3] and kinds.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize("weight", [1.0, 0.25])
def test_an_error_counts_each_time_that_it_is_met(weight):
    """A state that loops is worth r / (1 - gamma), so its deviation is that many times r's."""
    rewards, zeros = np.random.default_rng(0).normal(3, size=400), [0] * 400
    model = model_of(np.ones([1, 1]), zeros, zeros, zeros, rewards, 0.9, 1, weight)
    draws = draws_of(model, np.ones([1, 1]))
    assert draws.mean() == pytest.approx(rewards.mean() / 0.1)
    assert draws.std() == pytest.approx(scipy.stats.sem(rewards) / 0.1 / weight**0.5, rel=0.12)


def on_river(seed, scale=1.0, shift=0.0):
    task = known.river()
    here, action, reward, _, ahead = task.log(0.7 * task.best + 0.3 * task.random, 2000, seed)
    model = model_of(np.eye(12), here, action, ahead, scale * reward + shift, 0.99)
    return draws_of(model, task.best), task.q_values(task.best)


def test_intervals_cover_a_tables_values_as_often_as_they_say():
    errors = []
    for seed in range(40):
        draws, truth = on_river(seed)
        errors.append((draws.mean(2) - truth) / draws.std(2))
    assert 0.75 < np.sqrt(np.mean(np.square(errors))) < 1.25 and abs(np.mean(errors)) < 0.4


def test_restating_the_rewards_restates_the_draws():
    plain, restated = on_river(0)[0], on_river(0, 1e-3, 5.0)[0]
    np.testing.assert_allclose((restated - 5.0 / 0.01) / 1e-3, plain, atol=0.05)


def test_what_was_never_tried_is_the_least_sure_and_the_logged_action_is_no_risk():
    rng = np.random.default_rng(0)
    here = rng.integers(3, size=300)
    model = model_of(np.eye(4), here, 0 * here, here, here + rng.normal(size=300), 0.0)
    policy = np.eye(2)[[0] * 4]
    spread = draws_of(model, policy).std(2)
    assert spread[:3, 0] == pytest.approx(np.bincount(here) ** -0.5, rel=0.25)
    assert min(spread[3, 0], *spread[:, 1]) > 5 * spread[:3, 0].max()
    risks = spread_of_gains(model, policy, np.ones([4, 2], bool), 1)[:3]
    assert np.all(risks[:, 0] < 0.02 * risks[:, 1])


def test_a_guess_supplies_what_the_kernels_have_no_room_for():
    """A chain of 1,500 unrelated states, whose values no 512 kernels can hold."""
    rng, here = np.random.default_rng(0), np.arange(1500)
    truth = rng.normal(size=[1501, 1])
    rewards = truth[:-1, 0] - 0.9 * truth[1:, 0]
    arguments = rng.normal(size=[1501, 64]), here, 0 * here, here + 1, rewards, 0.9, 1
    model = model_of(*arguments, guess=truth)
    found = model.trust * truth + draws_of(model, np.ones([1501, 1])).mean(2)
    assert np.std(found - truth) < 0.35
    assert np.std(draws_of(model_of(*arguments), np.ones([1501, 1])).mean(2) - truth) > 0.7


def test_values_stay_within_what_the_rewards_allow():
    """From a few rows, a policy that takes untried actions extrapolates from its extrapolations."""
    for seed in range(40):
        rng, here = np.random.default_rng(seed), np.arange(30)
        states, taken = rng.normal(size=[31, 2]).cumsum(0), rng.integers(2, size=30)
        model = model_of(states, here, taken, here + 1, np.sin(states[:30, 0]), 0.99)
        draws = draws_of(model, np.eye(2)[rng.integers(2, size=31)])
        assert abs(draws.mean()) < 150 and draws.mean((0, 1)).std() < 200
