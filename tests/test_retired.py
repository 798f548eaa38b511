"""Programs and commands written for 0.1.0 are still accepted."""

import dataclasses
import pathlib
import warnings

import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tests.test_public_api import public_api
from tfp_dprl import agents, cli
from tfp_dprl.experiments import RunConfig, agent_table, config, grid

RELEASED = pathlib.Path(__file__).with_name("public_api_0.1.0.txt").read_text().splitlines()
RETIRED = {
    "real_valued_steps": 3,
    "real_valued_gain": 2.0,
    "real_valued_gap": 0.0,
    "detect_mazes": False,
    "prior_states": "uniform",
    "radius": 0.1,
    "estimate_reward_noise": False,
}


def parts(line):
    """A name, its positional parameters in order, and its keyword-only ones."""
    name, _, call = line.partition("(")
    positional, _, keywords = call.removesuffix(")").partition("*, ")
    return name, list(filter(None, positional.split(", "))), set(keywords.split(", ")) - {""}


def test_every_name_parameter_and_flag_of_0_1_0_is_there():
    current = {name: rest for name, *rest in map(parts, public_api())}
    for name, positional, keywords in (parts(line) for line in RELEASED if " --set " not in line):
        now_positional, now_keywords = current[name]
        assert len(now_positional) >= len(positional), name
        for then, now in zip(positional, now_positional, strict=False):
            assert now in (then, f"{then}=..."), name  # It may have gained a default.
        assert keywords <= now_keywords, name
        added = {*now_positional, *now_keywords} - {*positional, *keywords}
        assert all("=" in parameter or "*" in parameter for parameter in added), name


@pytest.mark.parametrize(
    "line", [x for x in RELEASED if " --set " in x], ids=lambda x: x.split()[2]
)
def test_every_setting_of_0_1_0_can_be_set(line):
    _, _, agent, _, *keys = line.split()
    values = RETIRED | {"prior_one_hot_share": 0.5} | agent_table.resolve(agent, None, {})
    settings = {key: values[key] for key in keys}
    assert RunConfig(agent, "catch/0", settings=settings).settings == settings


def by_settings(chosen):
    return dataclasses.replace(agents.DpDqnSettings(**chosen), batch_size=8).lookahead


def by_keywords(chosen):
    specs = ts.time_step_spec(tf.TensorSpec([2])), tensor_spec.BoundedTensorSpec([], tf.int32, 0, 1)
    return agents.DpDqnAgent(*specs, **chosen).settings.lookahead


def by_config(chosen):
    stored = config.describe(RunConfig("dp-dqn", "catch/0", settings=chosen))["settings"]
    assert not stored.keys() & RETIRED.keys()
    return stored["lookahead"]


def by_grid(chosen):
    settings = {key: [value] for key, value in chosen.items()}
    runs = grid(["dp-dqn", "boot-dqn", "dqn"], ["catch/0"], seeds=[0, 1], settings=settings)
    return config.describe(runs[1])["settings"]["lookahead"]


@pytest.mark.parametrize("give", [by_settings, by_keywords, by_config, by_grid])
def test_each_warns_once_at_the_users_line_and_hands_its_value_on(give):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert give(RETIRED) == 3
    ours = [w for w in caught if "is retired" in str(w.message)]
    assert sorted(str(w.message).split()[2] for w in ours) == sorted(RETIRED)
    assert {(w.category, w.filename) for w in ours} == {(DeprecationWarning, __file__)}


def test_a_retired_field_can_be_read_and_its_successor_replaced():
    assert agents.DpDqnSettings().radius is None
    settings = agents.DpDqnSettings(real_valued_gap=0.25)
    assert settings == agents.DpDqnSettings(action_gap=0.25)
    assert dataclasses.replace(settings, action_gap=0.1).action_gap == 0.1


def test_the_command_warns_of_them_and_does_not_list_them(tmp_path, capsys):
    assert cli.main(["list", "dp-dqn"]) == 0
    assert not RETIRED.keys() & set(capsys.readouterr().out.split())
    (tmp_path / "taken").touch()  # Ends the command before it trains.
    cli.main(["run", "dp-dqn", "catch/0", "--set", "real_valued_steps=2", "--out", str(tmp_path)])
    warning, _ = capsys.readouterr().err.splitlines()
    assert "real_valued_steps is retired" in warning
    assert "lookahead" in warning
