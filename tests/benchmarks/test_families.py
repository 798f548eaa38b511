"""The computed values of the tabular tasks, and the families."""

import itertools

import numpy as np
import pytest
from scipy import optimize

from benchmarks.suite import mdp, runs
from benchmarks.suite.rows import ROWS, SETS
from benchmarks.suite.tasks import families
from benchmarks.suite.tasks.tabular import tables_of

TUNING = ["sparse-0", "chain-1", "queue-2", "stock-5"]


@pytest.mark.medium
@pytest.mark.parametrize(
    "name", [*TUNING, "river", "prices", "sea-14-dense-windy", "frozen-lake-slippery", "taxi"]
)
def test_exact_returns_agree_with_played_episodes(name):
    environment, rng = ROWS[name].make(3, training=True), np.random.default_rng(0)
    tables = tables_of(environment)
    best = mdp.optimal_actions(tables.mdp.transitions, tables.mdp.rewards)
    cases = [
        (lambda: best[tables.state], tables.mdp.best_return()),
        (lambda: rng.integers(environment.action_space.n), tables.mdp.random_return()),
    ]
    environment.reset(seed=0)
    for choose, expected in cases:
        totals, is_over, steps = [], True, 0
        while steps < 8000 or not is_over:
            if is_over:
                environment.reset()
                totals.append(0.0)
            _, shown, *ends, _ = environment.step(choose())
            totals[-1] += shown / tables.scale - tables.shift
            is_over, steps = any(ends), steps + 1
        # Random play may never meet a rare reward, and then shows no spread.
        error = max(np.std(totals) / np.sqrt(len(totals)), 0.001 * tables.mdp.best_return())
        assert abs(np.mean(totals) - expected) < 4 * error


@pytest.mark.parametrize("member", range(12))
def test_the_best_policy_has_the_values_of_a_linear_program(member):
    task = families.Member(member).mdp
    states = len(task.start)
    bellman = mdp.GAMMA * task.transitions - np.eye(states)[:, None]
    values = optimize.linprog(
        np.ones(states), bellman.reshape(-1, states), -task.rewards.ravel(), bounds=(None, None)
    ).x
    actions = mdp.optimal_actions(task.transitions, task.rewards)
    slack = (task.rewards + bellman @ values)[range(states), actions]
    np.testing.assert_allclose(slack, 0, atol=1e-5)


@pytest.mark.parametrize("member", range(12))
def test_a_members_shift_and_scale_keep_its_best_policy(member):
    task = families.Member(member)
    shown = task.scale * (task.mdp.rewards + task.shift)
    actions = mdp.optimal_actions(task.mdp.transitions, shown)
    achieved = task.mdp.mean_return(np.eye(shown.shape[1])[actions])
    assert achieved == pytest.approx(task.mdp.best_return())


def test_the_bound_is_that_of_the_best_plan():
    rng = np.random.default_rng(1)
    moves = rng.dirichlet([1, 1], (2, 2))
    task = mdp.Mdp(moves, rng.normal(size=(2, 2)), np.array([0.3, 0.7]), horizon=3)
    totals = []
    for plan in itertools.product(itertools.product([0, 1], repeat=2), repeat=3):
        chances, totals = task.start, [*totals, 0]
        for actions in plan:
            totals[-1] += chances @ task.rewards[[0, 1], actions]
            chances = chances @ moves[[0, 1], actions]
    assert task.return_bound() == pytest.approx(max(totals))


def test_members_repeat_vary_and_show_each_state_apart():
    members = [families.Member(number) for number in range(60)]
    assert {member.encoding for member in members} == set(families.ENCODINGS)
    assert {np.sign(member.shift) for member in members} == {-1, 0, 1}
    for member in members:
        seen = [member.observe(state) for state in range(len(member.mdp.start))]
        assert len(np.unique(seen, axis=0)) == len(seen)
        assert all(map(member.observation_space.contains, seen))
    np.testing.assert_array_equal(families.Member(7).mdp.transitions, members[7].mdp.transitions)


def test_no_reported_member_is_tuned_on():
    def members(name):
        return {row.arguments["member"] for row in SETS[name] if "member" in row.arguments}

    assert members("families") == set(range(1060, 1120))
    assert max(members("quick") | members("families-tuning")) < 1000


@pytest.mark.medium
def test_posterior_sampling_solves_nine_members_in_ten_within_their_budget():
    prepared = runs.prepare(runs.Contender("psrl"))
    outcomes = [runs.play(prepared, row, seed=0) for row in SETS["families-tuning"]]
    assert np.mean([outcome.steps is not None for outcome in outcomes]) >= 0.9
    assert 0 < np.mean([outcome.regret for outcome in outcomes]) < 0.25
