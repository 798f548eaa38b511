import concurrent.futures
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time

import distributed
import gymnasium
import pandas as pd
import psutil
import pytest

from tfp_dprl import cli, experiments
from tfp_dprl.experiments import RunConfig
from tfp_dprl.experiments.sweeps import local_worker, remote_worker

GOOD = RunConfig("dqn", "catch/0", episodes=30)
BAD = RunConfig("dqn", "gym:Pendulum-v1")
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def episodes(folder):
    return pd.read_csv(folder / "episodes.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    experiments.run(GOOD, folder)
    return episodes(folder)


@pytest.fixture
def no_children(monkeypatch):
    """Plays stretches in this process, which spares each an import of TensorFlow."""

    def play(config, folder, stop, seconds):
        experiments.run(config, folder, resume=True, stop=local_worker._Deadline(seconds))

    monkeypatch.setattr(local_worker, "run_in_process", play)


@pytest.mark.medium
def test_an_executor_gets_the_checkpoint_and_returns_the_folder(reference, no_children, tmp_path):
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


@pytest.mark.medium
def test_even_the_shortest_stretch_makes_progress(no_children, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        two = dataclasses.replace(GOOD, episodes=2)
        submit, stretches = executor.submit, []
        executor.submit = lambda *job: stretches.append(job) or submit(*job)
        (outcome,) = experiments.sweep([two], tmp_path, executor=executor, stretch_seconds=0)
    assert outcome.status == "finished"
    assert len(stretches) == 2


@pytest.mark.slow
def test_stretches_leave_no_memory_behind_and_see_what_the_worker_registered(monkeypatch):
    def make():
        assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
        return gymnasium.make("CartPole-v1")

    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    spec = gymnasium.envs.registration.EnvSpec("Own-v0", make)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    before = psutil.Process().memory_info().rss
    for _ in range(2):
        contents = remote_worker.play_stretch(RunConfig("dqn", "gym:Own-v0", episodes=1), {}, 60)
        assert "episodes.csv" in contents
    assert psutil.Process().memory_info().rss - before < 20e6


def test_a_dask_cluster_with_no_worker_fails_every_run_after_one_timeout(tmp_path):
    with distributed.LocalCluster(n_workers=0, **LOCAL) as cluster, cluster.get_client() as client:
        runs, began = [dataclasses.replace(GOOD, seed=seed) for seed in range(20)], time.monotonic()
        executor = client.get_executor(pure=False)
        outcomes = experiments.sweep(runs, tmp_path, executor=executor, workers=2, timeout=1)
        assert time.monotonic() - began < 10
    assert all("has had no worker" in outcome.error for outcome in outcomes)


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["SIGSTOP", "SIGKILL"])
def test_a_lost_scheduler_ends_the_sweep(fate, tmp_path):
    code = f"""
import distributed
cluster = distributed.LocalCluster(n_workers=0, **{LOCAL})
print(cluster.scheduler_address, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as scheduler:
        try:
            with distributed.Client(scheduler.stdout.readline().strip(), timeout=2) as client:
                threading.Timer(0.5, scheduler.send_signal, [getattr(signal, fate)]).start()
                executor = client.get_executor(pure=False)
                (outcome,) = experiments.sweep([GOOD], tmp_path, executor=executor, timeout=3)
        finally:
            scheduler.kill()
    assert "scheduler" in outcome.error and "epeat the sweep" in outcome.error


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
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path / "dask"),
            **LOCAL,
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
