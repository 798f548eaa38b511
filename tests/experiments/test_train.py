"""Training in one call, and valuing a run's policy from a log."""

import json

import gymnasium
import numpy as np
import pytest

from benchmarks.decisions import known
from benchmarks.suite.tasks.tabular import Sea
from tests.support import specs, step_of
from tfp_dprl import cli, experiments
from tfp_dprl.agents import DpDqnAgent


@pytest.mark.medium
def test_it_stops_early_keeps_the_best_policy_and_goes_on():
    shown, options = [], {"evaluation_episodes": 1, "progress": False}
    first = experiments.train(
        "dp-dqn",
        lambda: Sea(4),
        steps=800,
        evaluate_every=20,
        target_return=0.9,
        callbacks=[shown.append],
        **options,
    )
    means, agent = first.evaluations["mean_return"], first.agent
    assert first.stopped_by == "target_return" and means.iloc[-1] > 0.9 > max([0, *means[:-1]])
    assert first.steps == shown[-1].steps == 20 * len(means) == agent.store.size
    assert first.episodes["return"].tolist() == [now.episode["return"] for now in shown]

    cells = np.eye(16, dtype=np.float32)
    best = first.best_policy.q_values(cells)
    for variable in agent.policy.members.greedy.head:
        variable.assign(-variable)
    assert np.any(agent.policy.action(step_of(cells)).action != np.mean(best, 0).argmax(1))
    np.testing.assert_array_equal(first.best_policy.q_values(cells), best)

    more = experiments.train(agent, Sea(4), steps=6, **options)  # It ends in mid-episode.
    assert (more.stopped_by, more.steps, len(more.episodes)) == ("budget", 6, 1)
    assert agent.store.size == first.steps + 6 and more.best_policy is agent.policy
    stop = [lambda now: now.episodes == 2]
    assert experiments.train(agent, Sea(4), episodes=9, callbacks=stop, **options).steps == 8
    flat = {"evaluation_environment": gymnasium.wrappers.TransformReward(Sea(4), lambda _: 0.0)}
    last = experiments.train(
        agent, Sea(4), steps=99, evaluate_every=4, patience=2, **flat, **options
    )
    assert last.stopped_by == "patience" and len(last.evaluations) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": None}, "Give a budget"),
        ({"steps": 0}, "steps"),
        ({"patience": 2}, "Give evaluate_every"),
        ({"evaluate_every": 2}, "evaluation_environment="),
        ({"environment": 3}, "environment must be a name"),
        ({"agent": object()}, "agent must be"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        experiments.train(**{"agent": "dp-dqn", "environment": Sea(3), "steps": 5} | changes)


def test_an_agent_of_another_task_is_refused():
    with pytest.raises(ValueError, match="from this environment's specs"):
        experiments.train(DpDqnAgent(*specs()), "gym:CartPole-v1", steps=5)


@pytest.mark.slow
def test_the_command_values_a_runs_policy_from_a_log(tmp_path, capsys):
    task, folder, file = known.river(), tmp_path / "run", tmp_path / "log.npz"
    names = "observation", "action", "reward", "discount", "next_observation"
    np.savez(
        file,
        **dict(zip(names, task.log(0.8 * task.best + 0.2 * task.random, 3000, 0), strict=True)),
    )
    name = "gym:benchmarks.suite.tasks:River-v0"
    experiments.run(experiments.RunConfig("dp-dqn", name, steps=1, from_data=str(file)), folder)
    assert cli.main(["evaluate", str(folder), "--from-data", str(file), "--env", name]) == 0
    result = json.loads((folder / "log_value.json").read_text())
    low, *_, high = result["quantiles"].values()
    assert low - 1 < task.q_values(task.best)[0, 1] < high + 1 < low + 10
    assert f"{low:.4g} to {high:.4g}" in capsys.readouterr().out
    assert (folder / "log_value.png").read_bytes().startswith(b"\x89PNG")
