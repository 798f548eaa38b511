import concurrent.futures
import dataclasses
import os
import signal
import time

import distributed
import pandas as pd
import pytest

from tfp_dprl import cli, experiments
from tfp_dprl.experiments import RunConfig, local_worker, remote_worker

GOOD = RunConfig("dqn", "catch/0", episodes=30)
BAD = RunConfig("dqn", "gym:Pendulum-v1")


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    experiments.run(GOOD, folder)
    return episodes(folder)


def test_an_executor_gets_the_checkpoint_and_returns_the_folder(reference, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        short = dataclasses.replace(GOOD, episodes=15)
        outcomes = experiments.sweep([BAD, short, short], tmp_path, executor=executor)
        assert [outcome.status for outcome in outcomes] == ["failed", "finished"]
        assert "continuous" in outcomes[0].error
        assert not outcomes[0].folder.exists()
        earlier = (outcomes[1].folder / "episodes.csv").read_text()

        (longer,) = experiments.sweep([GOOD], tmp_path, executor=executor)
    # The times are kept too, so those episodes were not played again.
    assert (longer.folder / "episodes.csv").read_text().startswith(earlier)
    pd.testing.assert_frame_equal(episodes(longer.folder), reference)
    assert (longer.folder / "policy/saved_model.pb").exists()
    # The executor is shut down, so anything but skipping would fail.
    assert experiments.sweep([GOOD], tmp_path, executor=executor)[0].status == "skipped"


def test_even_the_shortest_stretch_makes_progress(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        two = dataclasses.replace(GOOD, episodes=2)
        submit, stretches = executor.submit, []
        executor.submit = lambda *job: stretches.append(job) or submit(*job)
        (outcome,) = experiments.sweep([two], tmp_path, executor=executor, stretch_seconds=0)
    assert outcome.status == "finished"
    assert len(stretches) == 2


def test_a_worker_cannot_write_outside_its_run(tmp_path):
    with pytest.raises(ValueError, match="outside"):
        remote_worker._unpack({"../x": b""}, tmp_path / "run")


@pytest.mark.slow
def test_local_processes_carry_on_past_a_refusal_and_a_crash(reference, tmp_path, monkeypatch):
    popen, started = local_worker.subprocess.Popen, []

    def kill_the_first(*args, **kwargs):
        started.append(popen(*args, **kwargs))
        if len(started) == 1:
            started[0].kill()
        return started[-1]

    monkeypatch.setattr(local_worker.subprocess, "Popen", kill_the_first)
    runs = [dataclasses.replace(GOOD, seed=1), BAD, GOOD]
    killed, refused, good = experiments.sweep(runs, tmp_path, workers=1)
    assert "killed by signal 9" in killed.error
    assert refused.error.startswith("dqn needs one discrete action")
    pd.testing.assert_frame_equal(episodes(good.folder), reference)


@pytest.mark.slow
def test_dask_survives_the_loss_of_a_worker(reference, tmp_path):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path / "dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
        concurrent.futures.ThreadPoolExecutor(1) as threads,
    ):
        pids = client.run(os.getpid)

        def kill_a_busy_worker():
            deadline = time.monotonic() + 300
            while time.monotonic() < deadline:
                busy = [worker for worker, tasks in client.processing().items() if tasks]
                if busy and list(tmp_path.glob("out/*/*/*/episodes.csv")):
                    os.kill(pids[busy[0]], signal.SIGKILL)
                    return True
                time.sleep(0.05)
            return False

        killed = threads.submit(kill_a_busy_worker)
        command = "sweep --agents dqn --envs catch/0 --seeds 0-3 --episodes 30 --scheduler"
        status = cli.main([*command.split(), cluster.scheduler_address, "--out", f"{tmp_path}/out"])
        assert killed.result()
    assert status == 0
    folders = sorted(tmp_path.glob("out/dqn/catch-0/seed-*"))
    assert [len(episodes(folder)) for folder in folders] == [30] * 4
    pd.testing.assert_frame_equal(episodes(folders[0]), reference)
