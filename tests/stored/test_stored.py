"""What each release stored still opens whole."""

import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.stored import make, support
from tfp_dprl import __version__, _format, bnn, experiments, export

RELEASES = sorted(path.parent for path in pathlib.Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def assert_expected(stored, name, actual, key=None):
    expected = json.loads((stored / "expected.json").read_bytes())[name]
    np.testing.assert_allclose(actual, expected[key] if key else expected, rtol=1e-4, atol=1e-5)


def test_this_release_has_left_its_fixtures():
    assert {"0.1.0", __version__} <= {path.name for path in RELEASES}


@pytest.mark.medium
@pytest.mark.filterwarnings("ignore:Migrated a|Dropped the")
@pytest.mark.parametrize(
    "agent",
    [pytest.param(a, marks=() if a == "boot-dqn" else pytest.mark.slow) for a in make.RUNS],
)
def test_a_run_serves_and_resumes(stored, agent):
    run = stored / agent
    for key, values in make.served(run).items():
        assert_expected(stored, agent, values, key)
    before = pd.read_csv(run / "episodes.csv")

    score = experiments.evaluate(run, episodes=3)
    assert len(score["returns"]) == 3
    loaded = experiments.load_agent(run)
    shutil.rmtree(run / "policy")
    export.save_policy(loaded.policy, run / "policy")
    served, old = make.served(run), support.prefix_of(run)
    if agent == "dqn" or _format.NAME in support.saved_agent(old):
        for key, values in served.items():
            assert_expected(stored, agent, values, key)
    else:
        assert loaded.store.num_transitions == loaded.data.seen == before["steps"].sum()
        assert loaded.train_step_counter == support.saved_agent(old)["_train_step_counter"]
        # Four hidden units cannot hold SMC-DQN's old values; test_migration.py gives it more.
        support.assert_agrees(loaded, old, tolerance=1 if agent == "smc-dqn" else support.TOLERANCE)

    # Opened and not trained, the checkpoint must give the same policy again.
    shutil.rmtree(run / "policy")
    experiments.run(make.config(agent, make.EPISODES), run, resume=True)
    for key, values in make.served(run).items():
        np.testing.assert_allclose(values, served[key], rtol=1e-4, atol=1e-5)

    summary = experiments.run(make.config(agent, make.EPISODES + 2), run, resume=True)
    assert summary["episodes"] == make.EPISODES + 2
    pd.testing.assert_frame_equal(pd.read_csv(run / "episodes.csv")[: make.EPISODES], before)


def test_runs_are_reported(stored):
    table = pd.read_csv(experiments.report(stored).with_name("runs.csv"))
    assert list(table["episodes"]) == [make.EPISODES] * len(make.RUNS)


def test_fits_predict(stored):
    classes, smc = bnn.load(stored / "classes.npz"), bnn.load(stored / "smc.npz")
    assert list(classes.classes) == ["high", "low"]
    assert_expected(stored, "classes.npz", classes.functions(make.X))
    assert_expected(stored, "smc.npz", smc.functions(make.X))


@pytest.mark.slow
def test_an_smc_fit_takes_more_data(stored):
    fit = bnn.load(stored / "smc.npz")
    updated = fit.update([2.0], [6.0], seed=0, progress=False)
    assert not np.allclose(updated.functions([2.0]), fit.functions([2.0]))
