"""The measure, its totals and the command."""

import dataclasses
import types

import numpy as np
import pytest

from benchmarks.suite import cli, psrl, results, rows, runs, tables
from benchmarks.suite.evaluation import Evaluator
from benchmarks.suite.measure import Outcome, evaluation_steps, measure
from benchmarks.suite.results import Result
from benchmarks.suite.rows import ROWS


class Scripted:
    """On a river: trains upstream from one step on, and is greedy upstream from another."""

    def __init__(self, trains_from, knows_from):
        self.trains_from, self.knows_from, self.steps = trains_from, knows_from, 0

    def begin(self, observation):
        pass

    def act(self):
        return int(self.steps >= self.trains_from)

    def observe(self, *step):
        self.steps += 1

    def greedy(self, observations, _):
        return np.full(len(observations), int(self.steps >= self.knows_from))


def scripted(trains_from, knows_from, **limits):
    return measure(ROWS["river"], 0, lambda *_: Scripted(trains_from, knows_from), **limits)


def test_steps_follow_the_greedy_policy_and_regret_the_training():
    knowing, doing = scripted(4000, 100), scripted(2000, 5000)
    assert (knowing.steps, knowing.episodes, knowing.played) == (120, 3, 4000)
    # The near bank pays 0.2 an episode, against 18.64 for the best policy and 0.053 for random.
    assert knowing.regret == pytest.approx((18.64 - 0.2) / (18.64 - 0.053), abs=1e-3)
    assert knowing.final == pytest.approx(1)
    assert (doing.status, doing.steps) == ("finished", None)
    assert doing.regret == pytest.approx(0.5, abs=0.08)  # Four standard errors of 50 episodes.


def test_a_run_that_is_cut_short_has_no_regret():
    stopped, capped = scripted(0, 100, stop_at_goal=True), scripted(0, 100, cpu_cap=1e-9)
    assert (stopped.status, stopped.played, stopped.regret) == ("stopped", 120, None)
    assert (capped.status, capped.steps, capped.regret) == ("capped", None, None)


def test_evaluations_start_after_an_outlier_and_end_with_the_budget():
    steps = list(evaluation_steps(ROWS["reach-reward"]))
    assert (steps[:3], steps[-1]) == ([1000, 1100, 1210], 3000)


def walk(observations, _):
    x = np.array(observations)[:, 0]
    return 1 - (np.sign(x) * (abs(x) > 0.1)).astype(int)


def test_evaluation_has_no_outlier_and_plays_every_episode():
    row = dataclasses.replace(ROWS["reach-observation"], episodes=130)
    seen = []
    with Evaluator(row, 0) as evaluator:
        mean = evaluator.mean_return(lambda x, _: seen.extend(x) or walk(x, _))
        assert not any(copy.unwrapped.bad_observation_at > 0 for copy in evaluator._copies)
    assert len(seen) == 130 * 20
    assert mean == pytest.approx(18.8, abs=0.45)  # Four standard errors.
    assert row.make(0, training=True).unwrapped.bad_observation_at == 500


def test_one_lucky_evaluation_does_not_meet_a_goal():
    calls = []

    def good_at_first(observations, _):
        calls.append(len(observations))
        return walk(observations, _) * (len(calls) <= 20)

    with Evaluator(ROWS["reach-reward"], 0) as evaluator:
        assert evaluator.is_met(walk)
        assert not evaluator.is_met(good_at_first)
    assert calls == [25] * 20 + [100] * 20


def test_a_policy_that_follows_a_noisy_sensor_is_scored_as_random():
    with Evaluator(ROWS["sea-14-sensor"], 0) as evaluator:
        right = evaluator._tables.right.ravel()

        def swayed(observations, _):
            x = np.array(observations)
            return right[x[:, :-1].argmax(1)] ^ (x[:, -1] > 1)

        # It strays once in six steps, so it gets through all 14 in one episode of eleven.
        assert 0.03 < np.mean([evaluator.mean_return(swayed) for _ in range(10)]) < 0.16


def run(label, row, steps, regret=None, budget=1000, seed=0, status="finished"):
    return Result(label, "dp-dqn", row, seed, budget, Outcome(status, steps, regret=regret))


def test_totals_weigh_rows_alike_and_count_a_miss_as_twice_the_budget():
    first = [run("a", "x", 100, 0.1), run("a", "x", 400, 0.3)]
    total = tables.totals([first, [run("a", "y", None, 0.6, budget=1600)]])
    assert dataclasses.astuple(total) == pytest.approx((800, 0.5, 0.4))


def test_a_comparison_takes_only_what_both_sides_have():
    ours = {n: [run("a", n, s, r)] for n, s, r in [("x", 100, 0.1), ("y", 50, 0.9), ("z", 7, 0)]}
    theirs = {"x": [run("b", "x", 200, 0.4)], "y": [run("b", "y", 400, status="stopped")]}
    page = " ".join(tables.comparison(ours, theirs).split())
    assert "| Steps, on 2 rows | 71 | 283 | 0.25 |" in page
    assert "| Regret, on 1 rows | 0.100 | 0.400 | 0.25 |" in page


def test_a_miss_beside_the_peer_counts_by_the_peers_budget():
    peer = tables.by_row(tables.peer_results(), "sb3", [row.name for row in rows.SETS["peer"]])
    assert len(peer) == 6
    assert tables.totals([peer["lunar-lander"]]).steps == pytest.approx(
        (55 * 200 * 25e9) ** (1 / 3)
    )
    page = tables.comparison({"box-pendulum": [run("a", "box-pendulum", None)]}, peer)
    assert "| 40,000 | 3,500 |" in " ".join(page.split())


def test_results_read_back_and_the_last_line_counts(tmp_path):
    path, failed = tmp_path / "results.csv", Outcome("failed", error='A "b", c')
    kept = [Result("0.2.0", "dqn a=[1,2]", "taxi", 1, 9, failed), run("a", "x", 5, 0.25)]
    for result in [kept[0], run("a", "x", None), kept[1]]:
        results.append(path, result)
    assert list(results.read(path).values()) == kept
    path.write_text("agent,row\ndqn,taxi\n")
    with pytest.raises(ValueError, match="columns must be label"):
        results.read(path)


@pytest.mark.parametrize(
    ("outcome", "stop_at_goal", "cap", "is_due"),
    [
        (Outcome("finished"), False, 99, False),
        (Outcome("failed"), False, 99, True),
        (Outcome("stopped", 5), True, 99, False),
        (Outcome("stopped", 5), False, 99, True),
        (Outcome("capped", cpu_seconds=10), False, 10, False),
        (Outcome("capped", cpu_seconds=10), False, 20, True),
        (Outcome("capped", 5, cpu_seconds=10), True, 20, False),
    ],
)
def test_which_runs_are_played_again(outcome, stop_at_goal, cap, is_due):
    earlier = Result("a", "dqn", "river", 0, ROWS["river"].budget, outcome)
    assert cli.is_due(earlier, ROWS["river"], stop_at_goal, cap) == is_due


def test_rows_are_chosen_by_set_by_name_and_by_start():
    names = [row.name for row in rows.select(["deep"], ["digits", "sea-14-half", "deep-sea-50"])]
    assert names == ["deep-sea-50", "deep-sea-100", "digits-raw", "digits-scaled", "sea-14-half"]
    assert [len(rows.SETS[name]) for name in ("seas", "classic")] == [54, 34]
    with pytest.raises(ValueError, match="No row is named 'digit'"):
        rows.select([], ["digit"])


def test_the_command_resumes_patches_and_compares(tmp_path, capsys):
    path = tmp_path / "results.csv"
    common = ["--agent", "psrl", "--rows", "chain-1", "--workers", "1", "--results", str(path)]
    assert cli.main([*common, "--seeds", "0"]) == cli.main([*common, "--seeds", "0-1"]) == 0
    assert len(path.read_text().splitlines()) == 3
    # So firm a prior never learns where an action leads.
    patch = ["--constant", "benchmarks.suite.psrl._PSEUDO_COUNT=1e12", "--seeds", "0"]
    assert cli.main([*common, *patch, "--label", "firm", "--against", "psrl"]) == 0
    assert "| Solved | 0% | 100% |" in " ".join(capsys.readouterr().out.split())
    for wrong, message in [
        (["--label", "firm"], "belongs to psrl benchmarks"),
        (["--constant", f"{psrl.__name__}.NONE_SUCH=1"], "NONE_SUCH"),
        (["--against", "nobody"], "'nobody' has no results"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            cli.main([*common, *wrong])
        assert message in capsys.readouterr().err


def test_an_error_in_a_run_is_a_failed_outcome():
    outcome = runs.play(runs.prepare(runs.Contender("psrl")), ROWS["cartpole"], 0)
    assert (outcome.status, "only tabular rows" in outcome.error) == ("failed", True)


@pytest.mark.medium
@pytest.mark.parametrize("name", ["inventory", "frozen-lake-firm", "box-pendulum"])
def test_an_agent_gets_the_frames_that_a_run_would_give_it(name):
    import tensorflow as tf
    from tf_agents.policies.fixed_policy import FixedPolicy
    from tf_agents.specs import tensor_spec

    from benchmarks.suite.agent_player import AgentPlayer
    from tfp_dprl import environments
    from tfp_dprl.experiments.loops.python_collector import PythonCollector

    def seeded_alike(environment):
        reset = environment.reset
        environment.reset = lambda seed=None: reset(seed=0)
        return environment

    row, ours = dataclasses.replace(ROWS[name], budget=250, episodes=1), []
    adapted = environments.from_gym(seeded_alike(row.make(0, training=True)), seed=0)
    specs = tensor_spec.from_spec((adapted.time_step_spec(), adapted.action_spec()))
    policy = FixedPolicy(tf.ones(specs[1].shape, specs[1].dtype), *specs)
    agent = types.SimpleNamespace(
        policy=policy,
        collect_policy=policy,
        train=ours.append,
        settings=types.SimpleNamespace(refit_period=16),
    )
    outcome = measure(row, 0, lambda _, size: AgentPlayer(agent, size), wrap=seeded_alike)
    assert outcome.played == 250
    assert sum(int(np.sum(~chunk.is_boundary())) for chunk in ours) > 250 - 16
    collector = PythonCollector([adapted], policy, holds_back=False)
    for chunk in ours:
        expected = collector.collect(16)[0]
        for pair in zip(tf.nest.flatten(chunk), tf.nest.flatten(expected), strict=True):
            np.testing.assert_array_equal(*(leaf.numpy() for leaf in pair), strict=True)
