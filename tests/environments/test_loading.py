import json
import sys

import bsuite
import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from bsuite import sweep
from tf_agents.environments import utils

from tfp_dprl import environments
from tfp_dprl.environments import names

FIRST_IDS = [name for name in sweep.SWEEP if name.endswith("/0") and "mnist" not in name]


def play(env, steps, seed=0):
    actions = np.random.default_rng(seed).integers(env.action_spec().maximum + 1, size=steps)
    return [env.step(action) for action in actions]


def assert_same(left, right):
    tf.nest.map_structure(np.testing.assert_array_equal, left, right)


SIMPLE = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Blackjack-v1", "FrozenLake-v1"]
SIMPLE += ["CliffWalkingSlippery-v1", "Taxi-v4,is_rainy=true,fickle_passenger=true"]


@pytest.mark.medium
@pytest.mark.parametrize(
    "name", [*FIRST_IDS, *(f"gym:{name},max_episode_steps=50" for name in SIMPLE)]
)
def test_meets_its_specs_and_resumes_from_json(name):
    env = environments.load_py(name, seed=3)
    utils.validate_py_environment(env, episodes=1)
    play(env, 37)
    resumed = environments.load_py(name, seed=3)
    resumed.set_state(json.loads(json.dumps(env.get_state())))
    assert_same(play(env, 60, seed=1), play(resumed, 60, seed=1))
    if not name.startswith("gym:"):
        assert resumed.bsuite_info() == env.bsuite_info()


def test_a_bsuite_state_of_an_earlier_release_is_restored():
    env, resumed = (environments.load_py("catch/0", seed=seed) for seed in (3, 4))
    generator = np.random.RandomState(3).get_state()
    origin = {"generators": [generator], "totals": {"total_regret": 6.0}}
    resumed.set_state({"origin": origin, "actions": [0, 2]})
    for action in (None, 0, 2):
        env.step(action)
    assert_same(play(env, 30), play(resumed, 30))
    assert resumed.bsuite_info()["total_regret"] == env.bsuite_info()["total_regret"] + 6


def test_reference_is_bsuites_own_stream():
    env = environments.load_py("catch_noise:noise_scale=0.5", seed=4)
    original = bsuite.load("catch_noise", {"noise_scale": 0.5, "seed": 4})
    assert_same(env.reset().observation, original.reset().observation)
    for action in [0, 1, 2] * 10:
        ours, theirs = env.step(action), original.step(action)
        assert_same(ours.observation, theirs.observation)
        assert ours.reward == pytest.approx(theirs.reward or 0.0)


@pytest.mark.parametrize(
    ("name", "shared"),
    [("deep_sea/5", True), ("deep_sea:size=20,mapping_seed=7", True), ("deep_sea:size=20", False)],
)
def test_the_seed_gives_the_action_map_unless_the_name_does(name, shared):
    paths = [
        [step.observation.argmax() for step in play(environments.load_py(name, seed=seed), 100)]
        for seed in (0, 1)
    ]
    assert (paths[0] == paths[1]) == shared


def test_port_and_reference_have_the_same_specs_and_map():
    port, reference = (
        environments.load("deep_sea:size=8", seed=9, batch_size=2, reference=reference)
        for reference in (False, True)
    )
    assert port.time_step_spec() == reference.time_step_spec()
    assert port.action_spec() == reference.action_spec()
    assert_same(port.reset(), reference.reset())
    for action in np.random.default_rng(0).integers(2, size=(20, 2), dtype=np.int32):
        assert_same(port.step(action), reference.step(action))


@pytest.mark.parametrize("name", ["cartpole/0", "gym:CartPole-v1"])
def test_copies_in_a_batch_start_apart(name):
    first, second = environments.load(name, batch_size=2).reset().observation.numpy()
    assert not np.array_equal(first, second)


class Ledge(gym.Env):
    """In Gym's old interface, since its own tasks import pygame. Action 0 falls off."""

    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        return np.zeros(4, np.float32)

    def step(self, action):
        return np.ones(4, np.float32), 1.0, action == 0, {}


gym.register("OnlyInGym-v0", entry_point=Ledge, max_episode_steps=3)


@pytest.mark.parametrize(
    ("library", "name", "action", "discount"),
    [
        (gymnasium, "MountainCar-v0", 0, 1.0),
        (gymnasium, "CartPole-v1", 0, 0.0),
        (gym, "OnlyInGym-v0", 1, 1.0),
        (gym, "OnlyInGym-v0", 0, 0.0),
    ],
)
def test_a_time_limit_keeps_its_discount_and_a_fall_does_not(library, name, action, discount):
    env = environments.from_gym(library.make(name))
    step = env.reset()
    while not step.is_last():
        step = env.step(action)
    assert step.discount == discount
    assert env.step(action).is_first()


def test_gym_ids_take_arguments():
    env = environments.load_py("gym:MountainCar-v0,max_episode_steps=3")
    assert [int(step.step_type) for step in play(env, 5)] == [0, 1, 1, 2, 0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, word) for word in ("8x8", "0x8", "2j", "a b", "it's")],
        ("1e3", 1000),
        ("[1, 2.5]", [1, 2.5]),
        ("[[1,2],(3,4)]", [[1, 2], (3, 4)]),
        ("[SF,FG,true]", ["SF", "FG", True]),
        ("'a,b'", "a,b"),
    ],
)
def test_arguments_are_lists_numbers_or_text(text, value):
    assert names.parse(f"gym:A-v0,x={text},y=1", 0).arguments == {"id": "A-v0", "x": value, "y": 1}


def test_a_module_in_the_current_folder_is_found(tmp_path, monkeypatch):
    code = "import gymnasium as g; g.register('Near-v0', g.spec('FrozenLake-v1').entry_point)"
    (tmp_path / "nearby.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [path for path in sys.path if path])
    assert environments.load_py("gym:nearby:Near-v0,desc=[SF,FG]").observation_spec().maximum == 3


def test_no_two_bsuite_ids_are_the_same_run():
    ids = [name for name in sweep.SWEEP if "mnist" not in name]
    tasks = [names.parse(name, 5) for name in ids]
    assert len({(task.family, str(task.arguments)) for task in tasks}) == len(ids)
    assert names.parse("catch/0", 5).arguments["seed"] == 5


def test_copies_from_gym_differ_unless_they_are_given_one_seed():
    def starts(**seed):
        copies = [environments.from_gym(gymnasium.make("CartPole-v1"), **seed) for _ in range(3)]
        return {copy.reset().observation.tobytes() for copy in copies}

    assert (len(starts()), len(starts(seed=1))) == (3, 1)


def test_an_id_that_only_gym_knows():
    assert environments.load_py("gym:OnlyInGym-v0").reset().observation.shape == (4,)


def test_dict_observations():
    cart = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Dict(
        cart=cart.observation_space, side=gymnasium.spaces.Discrete(2, start=5)
    )
    wrapped = gymnasium.wrappers.TransformObservation(
        cart, lambda x: {"side": 5 + int(x[0] > 0), "cart": x}, space
    )
    utils.validate_py_environment(environments.from_gym(wrapped), episodes=2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("deep_see/5", "Did you mean 'deep_sea'"),
        ("CartPole-v1", "Did you mean 'gym:CartPole-v1'"),
        (object(), "from_gym"),
        ("deep_sea/21", "deep_sea/0 to deep_sea/20"),
        ("deep_sea", "needs the argument 'size'"),
        ("deep_sea:sise=4", "Did you mean 'size'"),
        ("deep_sea:size", "key=value"),
        ("deep_sea:size=1000000", "from 1 to 1000"),
        ("deep_sea:size=2.5", "whole number"),
        ("cartpole:timescale=0", "positive"),
        ("cartpole_swingup:move_cost=high", "finite number"),
        ("mnist/0", "downloads"),
        ("mnist_noise:noise_scale=1", "downloads"),
        ("gym:", "needs an id"),
        ("gym:Nowhere-v0", "Nowhere"),
        ("gym:CartPole-v1,colour=red", "colour"),
    ],
)
def test_bad_names_say_why(name, message):
    with pytest.raises(ValueError, match=message):
        environments.load(name)
