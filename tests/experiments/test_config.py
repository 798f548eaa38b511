import dataclasses

import numpy as np
import pytest

from tfp_dprl import agents
from tfp_dprl.experiments import RunConfig, agent_table, deep_sea, grid
from tfp_dprl.experiments.run_folders import config


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("agent", list(agent_table.AGENTS))
def test_every_setting_can_be_set_to_its_own_value(agent, preset):
    values = agent_table.resolve(agent, preset, {})
    assert agent_table.resolve(agent, preset, values) == values
    assert {"gamma", "hidden_sizes", "n_step_update"} <= set(values)


def test_set_goes_over_the_ablation_which_goes_over_the_preset():
    values = agent_table.resolve("bb-dqn", "paper", {"hidden_sizes": 20, "batch_size": 1e2})
    expected = dataclasses.replace(agents.DpDqnSettings.paper(), concentration=0, batch_size=100)
    fields = dataclasses.asdict(expected)
    assert agents.DpDqnSettings(**{name: values[name] for name in fields}) == expected
    assert values["hidden_sizes"] == (20,)
    assert agent_table.resolve("smc-dqn", None, {"tempering": None})["tempering"] == "none"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "dpdqn"}, "Did you mean 'dp-dqn'"),
        ({"settings": {"concentraton": 1}}, "Did you mean 'concentration'"),
        ({"settings": {"concentration": -1}}, "concentration"),
        ({"settings": {"concentration": "nan"}}, "must be a number"),
        ({"settings": {"batch_size": 1.5}}, "whole number"),
        ({"settings": {"sliding_window": "maybe"}}, "true or false"),
        ({"settings": {"q_network": 1}}, "no setting"),
        ({"agent": "bb-dqn", "settings": {"concentration": 1}}, "means concentration=0"),
        ({"preset": "best"}, "Unknown preset"),
        ({"agent": "smc-dqn", "preset": "revised"}, "smc-dqn has no preset 'revised'"),
        ({"episodes": 0}, "episodes"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 1e3}, "steps must be a whole number"),
        ({"seed": -1}, "seed"),
        ({"environment": "catch/0", "until_solved": True}, "Only Deep Sea"),
    ],
)
def test_bad_configurations_say_why(arguments, message):
    with pytest.raises(ValueError, match=message):
        RunConfig(**{"agent": "dp-dqn", "environment": "deep_sea/0", **arguments})


def test_the_default_length_is_bsuites_budget():
    lengths = [config.describe(RunConfig("dqn", n))["episodes"] for n in ("catch/0", "cartpole")]
    assert lengths == [10_000, 1_000]


def test_file_names_stay_one_short_component():
    assert config.file_name("gym:../../x $(y)") == "gym-..-..-x_%24%28y%29"
    long = [config.file_name("é" * 300 + end) for end in "ab"]
    assert long[0] != long[1]
    assert len(long[0]) <= 100


def test_grid_gives_each_agent_the_settings_it_has():
    runs = grid(
        ["dp-dqn", "bb-dqn", "dqn"],
        ["deep_sea/1-2", "catch/0"],
        seeds=range(2),
        settings={"concentration": [1, 2]},
        until_solved=True,
    )
    assert len(runs) == (2 + 1 + 1) * 3 * 2
    assert {r.environment for r in runs if r.until_solved} == {"deep_sea/1", "deep_sea/2"}
    assert len(grid(["dqn"], ["deep_sea/all"])) == 21
    with pytest.raises(ValueError, match="No agent of the sweep"):
        grid(["dqn"], ["catch/0"], settings={"concentration": [1]})
    with pytest.raises(ValueError, match="more than 100,000"):
        grid(["dqn"], ["catch/0"], seeds=range(10**10))


def reached(name, goals, bad):
    milestones = deep_sea.Milestones(config.describe(RunConfig("dqn", name)))
    for total_goals, total_bad in zip(np.cumsum(goals), np.cumsum(bad), strict=True):
        milestones.add({"denoised_return": total_goals, "total_bad_episodes": total_bad})
    return list(milestones.reached.values())


def test_milestones_by_hand():
    goals = np.array([0] * 90 + [1] * 60)
    assert reached("deep_sea/0", goals, 1 - goals) == [91, 130, 101]
    # The optimum at size 10 is 0.9 ** 9 = 0.387, so 62 goals in 200 episodes are needed.
    goals = np.array([0] * 300 + [1, 0, 0] * 70)
    assert reached("deep_sea_stochastic/0", goals, 1 - goals) == [301, 301 + 3 * 61, None]
    # Never straying by choice meets bsuite's criterion without a single goal.
    assert reached("deep_sea_stochastic/0", [0] * 250, [0] * 250) == [None, None, 100]
