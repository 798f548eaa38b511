"""Scores and logs against bsuite's own analysis and logger."""

import importlib
import json
import shutil

import bsuite
import numpy as np
import pandas as pd
import pytest
from bsuite import sweep
from bsuite.logging import csv_load

from tfp_dprl import environments, experiments
from tfp_dprl.environments import names
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.reports import aggregates, results, scores
from tfp_dprl.experiments.run_folders import config, episode_log


def write_run(folder, name, rows, *, agent="dqn", seed=0):
    description = config.describe(experiments.RunConfig(agent, name, seed=seed))
    milestones = deep_sea.Milestones(description)
    for row in rows:
        milestones.add(row["totals"])
    summary = {"format_version": 1, "status": "finished", "episodes": len(rows)}
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(
        json.dumps({**summary, **milestones.reached, "config": description})
    )
    episode_log.EpisodeLog(folder, rows, None if name.startswith("gym:") else rows[0]["totals"])


def sea_rows(goals):
    return [
        {
            "steps": 10,
            "return": float(goal),
            "seconds": 0.01,
            "totals": {"total_bad_episodes": i + 1 - total, "denoised_return": total},
        }
        for i, (goal, total) in enumerate(zip(goals, np.cumsum(goals).tolist(), strict=True))
    ]


def made_up_log(family, rng, episodes=300):
    """Totals with bsuite's columns, from an agent of random skill."""
    skill = rng.random()
    good = rng.random(episodes) < skill
    if "deep_sea" in family:
        good = np.arange(episodes) > (rng.integers(20, 200) if skill > 0.4 else episodes)
    best = {"cartpole": 900, "mountain": -900, "discounting": 0.1}.get(family.split("_")[0], 1)
    returns = best * skill * good + (family == "discounting_chain")
    regret = (~good).cumsum()
    return pd.DataFrame(
        {
            "episode": np.arange(1, episodes + 1),
            "total_return": returns.cumsum(),
            "raw_return": 0.9 * returns.cumsum(),
            "best_episode": np.maximum.accumulate(returns),
            "total_regret": regret * (2 if "memory" in family else 0.8),
            "total_perfect": good.cumsum(),
            "total_bad_episodes": regret,
        }
    )


@pytest.mark.medium
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", list(names.CONSTRUCTORS))
def test_scores_equal_bsuites(family, monkeypatch):
    monkeypatch.setattr(pd.Series, "append", lambda a, b: pd.concat([a, b]), raising=False)
    rng = np.random.default_rng(0)
    ours, theirs = [], []
    for name in names.bsuite_ids(family):
        log = made_up_log(family, rng)
        summary = {"config": config.describe(experiments.RunConfig("dqn", name))}
        ours.append(results.Result(None, summary, log, log))
        theirs.append(scores.logged_rows(ours[-1]).assign(bsuite_id=name, **sweep.SETTINGS[name]))
    analysis = importlib.import_module(f"bsuite.experiments.{family}.analysis")
    expected = analysis.score(pd.concat(theirs, ignore_index=True))
    assert 0 < expected < 1
    assert scores.score(ours) == pytest.approx(expected)


def test_logs_equal_those_of_bsuites_logger(tmp_path):
    name = "deep_sea/0"
    original = bsuite.load_and_record_to_csv(name, str(tmp_path / "theirs"))
    env, rng, rows = environments.load_py(name), np.random.default_rng(0), []
    for _ in range(140):
        original.reset(), env.reset()
        actions = rng.integers(2, size=10)
        rewards = [(original.step(action), env.step(action))[1].reward for action in actions]
        total = np.sum(rewards, dtype=float)
        rows.append({"steps": 10, "return": total, "seconds": 0.0, "totals": env.bsuite_info()})
    write_run(tmp_path / "runs/a", name, rows)
    page = experiments.report(tmp_path / "runs")
    ours, theirs = (
        csv_load.load_bsuite(str(folder))[0].drop(columns=["results_dir", "agent_name"])
        for folder in (page.parent / "bsuite_csv/dqn/seed-0", tmp_path / "theirs")
    )
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


def test_the_report_counts_unsolved_runs_and_says_what_it_left_out(tmp_path):
    for seed, first_goal in enumerate([11, 31, 1000]):
        goals = np.arange(1, 121) >= first_goal
        write_run(tmp_path / f"{seed}", "deep_sea/0", sea_rows(goals), seed=seed)
    write_run(tmp_path / "larger", "deep_sea/1", sea_rows([0] * 60))
    np.savez(tmp_path / "larger/deep_sea.npz", visits=np.eye(12), uncertainty=np.ones((12, 12)))
    odd = [{"steps": 5, "return": 2.0, "seconds": 0.1, "totals": {}}]
    write_run(tmp_path / "odd", r"gym:a|$\frac$`<b>", odd)
    shutil.copytree(tmp_path / "0", tmp_path / "copy")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/summary.json").write_text("{")
    with (tmp_path / "1/episodes.csv").open("a") as file:
        file.write("121,1")

    page = experiments.report(tmp_path)
    text = page.read_text()
    row = next(line for line in text.splitlines() if "`deep_sea/0`" in line)
    cells = [cell.strip() for cell in row.split("|")]
    assert cells[3:6] == ["3", "120", "0.6333 +- 0.32"]
    assert cells[-3:-1] == ["2 of 3", "70"]
    assert r"`` gym:a\|$\frac$`<b> ``" in text
    assert "it repeats" in text
    assert "damaged" in text
    scored = pd.read_csv(page.parent / "scores.csv")
    assert list(scored["score"]) == [0.5, 1, 0]
    assert not scored["complete"].any()
    drawn = {path.name.split("_")[0] for path in (page.parent / "figures").iterdir()}
    assert drawn == {"curves", "maps", "scaling"}


def test_the_report_replaces_only_a_report(tmp_path):
    with pytest.raises(ValueError, match="no run"):
        experiments.report(tmp_path)
    write_run(tmp_path / "a", "deep_sea/0", sea_rows([0, 1]))
    with pytest.raises(ValueError, match="not a report"):
        experiments.report(tmp_path, out=tmp_path / "a")
    assert experiments.report(tmp_path) == experiments.report(tmp_path)


def test_the_interquartile_mean_and_its_interval():
    assert aggregates.interquartile_mean([[0, 1, 2, 3], [4, 5, 6, 1000]])[0] == 3.5
    assert np.isnan(aggregates.interquartile_mean([[1], [2]])[1])
    # Seeds are resampled within a task, so tasks that differ do not widen it.
    assert aggregates.interquartile_mean([[0, 0], [1, 1]]) == (0.5, 0.5, 0.5)
    samples = np.random.default_rng(0).normal(size=[100, 3, 10])
    found = np.array([aggregates.interquartile_mean(list(sample)) for sample in samples])
    assert 0.85 <= np.mean((found[:, 1] < 0) & (found[:, 2] > 0)) < 1
