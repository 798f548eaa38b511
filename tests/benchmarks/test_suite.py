import dataclasses
import math
import types

import numpy as np
import pytest
import suite
import suite_results
import suite_rows
import suite_runs
import suite_table
import tasks
from suite_criteria import DeepSeaSolvedWithin, Progress, Result, ReturnBy
from suite_rows import ROWS, Row

from tfp_dprl import environments
from tfp_dprl.experiments import RunConfig, config


def first_reached(name, returns, length=10):
    progress = Progress()
    for total in returns:
        progress.returns.append(total)
        progress.steps += length
        if reached := ROWS[name].criterion.reached(progress):
            return reached
    return None


def test_a_return_needs_a_full_window():
    assert first_reached("cartpole", [500] * 19) is None
    assert first_reached("cartpole", [500] * 30) == 200
    assert first_reached("taxi", [8] * 60) == 500
    # 49 of 50 is exactly 0.98, and 48 is not.
    assert first_reached("frozen-lake-firm", [0] * 10 + [1] * 60) == 59


def test_a_sea_is_solved_by_40_goals_in_50_episodes():
    assert first_reached("sea-14-half", [0] * 90 + [0.99] * 60) == 130
    assert first_reached("sea-14-half", [0.99] * 60) == 50
    assert first_reached("sea-14-half", [0.99, 0.99, 0.99, -0.01] * 100) is None
    assert ROWS["sea-14-half"].criterion.budget == {"episodes": 600}


def test_final_figures_by_hand():
    assert ROWS["swingup"].criterion.value(Progress(list(range(1, 1001)))) == 950.5
    assert ROWS["digits-raw"].criterion.value(Progress([1, 0, 0, 1, 0])) == 3
    assert first_reached("reach-reward", [20] * 300) is None


def done(**fields):
    return {"status": "finished", **fields}


def capped(**fields):
    return {"status": "capped", **fields}


def results(name, runs):
    return [Result("dqn", name, seed, **fields) for seed, fields in enumerate(runs)]


@pytest.mark.parametrize(
    ("name", "runs", "verdict"),
    [
        ("deep-sea-20", [done(reached=100), done(reached=180), done()], "met"),
        ("deep-sea-20", [done(reached=100), done(reached=181), done()], "missed"),
        ("deep-sea-20", [done(reached=100), {"status": "failed"}, done()], "missed"),
        ("deep-sea-20", [done(reached=100), capped(episodes=179), done()], "undecided"),
        ("deep-sea-20", [done(reached=100), capped(episodes=180), done()], "missed"),
        ("deep-sea-100", [done(reached=100)], ""),
        ("swingup", [done(value=0), done(value=600), done(value=700)], "met"),
        ("swingup", [done(value=0), done(value=599), done(value=700)], "missed"),
        ("swingup", [capped(value=700)], "undecided"),
        ("digits-raw", [done(value=420)], "met"),
        ("digits-raw", [capped(value=100)], "undecided"),
        ("digits-raw", [capped(value=421)], "missed"),
        ("inventory", [done(reached=200, q_ratio=0.8)], "met"),
        ("inventory", [done(reached=200, q_ratio=1.3)], "missed on Q"),
        ("inventory", [done(reached=200, q_ratio=math.nan)], "missed on Q"),
        ("inventory", [done(q_ratio=1.0)], "missed"),
    ],
)
def test_verdicts(name, runs, verdict):
    assert suite_table.verdict(ROWS[name], results(name, runs)) == verdict


def test_the_table_is_redrawn_from_the_file(tmp_path, capsys):
    runs = [
        done(reached=12_000, cpu_seconds=9.0),
        capped(steps=5000, value=-250.5),
        {"status": "failed", "error": 'a "quote", and a comma'},
        done(reached=20_000),
        done(reached=15_000),
    ]
    path = tmp_path / "results.csv"
    suite_results.write(path, results("taxi", runs))
    assert list(suite_results.read(path).values()) == results("taxi", runs)
    assert suite.main(["--redraw", str(path)]) == 0
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| `taxi` | return 5 by 60,000 steps | `dqn` | 20,000 steps | 0: 12,000 steps; "
        "1: capped at 5,000 steps (return -250.5); 2: failed; 3: 20,000 steps; 4: 15,000 steps "
        "| met | 2 |"
    ]


def test_rows_without_a_target_are_played_only_on_request():
    def names(*words, untargeted=False):
        return [row.name for row in suite_rows.select(words, untargeted=untargeted)]

    assert len(names()) == 34
    assert len(names(untargeted=True)) == 42
    assert len(names("sea")) == len(names("sea-24")) == 6
    assert names("deep-sea-100", "digits") == ["digits-raw", "digits-scaled", "deep-sea-100"]
    with pytest.raises(ValueError, match="No row is named 'deep-sea-10'"):
        names("deep-sea-10")


@pytest.mark.parametrize("name", ROWS)
def test_every_rows_task_starts(name):
    extras = {"lunar": "Box2D", "minatar": "minatar", "door": "minigrid"}
    for word, module in (extras | {"box-swingup": "shimmy"}).items():
        if word in name:
            pytest.importorskip(module)
    assert environments.load_py(ROWS[name].environment).reset().is_first()


def test_a_capped_run_is_played_again_only_under_a_higher_cap():
    (earlier,) = results("taxi", [capped(cpu_seconds=60.0)])
    assert [suite.is_due(earlier, cap) for cap in (60, 120, math.inf)] == [False, True, True]
    assert suite.is_due(dataclasses.replace(earlier, status="failed"), 60)
    assert not suite.is_due(dataclasses.replace(earlier, status="finished"), 120)


def play(environment, criterion, cap=math.inf):
    wanted = RunConfig("dqn", environment, **criterion.budget)
    return suite_runs.play(Row("row", environment, criterion), config.describe(wanted), cap)


def test_a_run_stops_at_its_threshold_its_budget_or_its_cap():
    # Every episode of this car is cut off at 10 steps, with a return of -10.
    car = "gym:MountainCar-v0,max_episode_steps=10"
    met = play(car, ReturnBy(-10, 95, "steps", window=3))
    assert (met.status, met.reached, met.steps) == ("finished", 30, 30)
    missed = play(car, ReturnBy(-9, 95, "steps", window=3))
    assert (missed.reached, missed.episodes, missed.steps, missed.value) == (None, 14, 142, -10)
    assert play(car, ReturnBy(-9, 95, "steps"), cap=0).status == "capped"


def test_deep_sea_stops_once_it_is_solved():
    result = play("deep_sea:size=2", DeepSeaSolvedWithin(300))
    assert result.reached == result.episodes < 600
    assert result.value > 0.75


def test_a_run_that_raises_is_recorded():
    result = play("gym:tasks:Sea-v0,view=none_such", ReturnBy(1, 10, "steps"))
    assert result.status == "failed"
    assert "no view 'none_such'" in result.error


def test_the_start_states_q_is_the_best_of_the_members_means():
    def q_values(observation):
        assert observation["stock"].tolist() == [[10]]
        return np.array([[[0.0, 90.0, 0.0]], [[100.0, 70.0, 0.0]]])

    agent, description = types.SimpleNamespace(q_values=q_values), {"settings": {"gamma": 0.9}}
    ratio = suite_runs._q_ratio(agent, ROWS["inventory"], description)
    assert ratio == pytest.approx(80 / tasks.inventory_value(0.9))


@pytest.mark.slow
def test_the_command_plays_only_what_is_missing(tmp_path, capsys):
    command = ["--agents", "dqn", "--rows", "frozen-lake-firm", "--out", str(tmp_path)]
    assert suite.main([*command, "--seeds", "0", "--workers", "1"]) == 0
    capsys.readouterr()
    assert suite.main([*command, "--seeds", "0-1", "--workers", "1"]) == 0
    printed = capsys.readouterr()
    assert printed.err.startswith("[1/1] dqn on frozen-lake-firm, seed 1")
    assert printed.out == (tmp_path / "table.md").read_text()
    assert len(suite_results.read(tmp_path / "results.csv")) == 2
    with pytest.raises(SystemExit):
        suite.main([*command, "--set", "epsilom=1"])
    assert "Did you mean 'epsilon'" in capsys.readouterr().err
