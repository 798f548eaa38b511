"""Gymnasium tasks that bend the API: thu-ml/tianshou#865 and openai/gym#3023."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tf_agents.environments import tf_py_environment

from tfp_dprl import environments


class Bent(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict({"on": spaces.Box(0, 1, (2,), bool), 7: spaces.Discrete(9)})

    def __init__(self, parts=1):
        self.parts = parts

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"on": np.array([True, False]), 7: 0}, {"time": 0}

    def step(self, action):
        self.time += 1
        seen = {"on": np.array([False, True]), 7: self.time}
        return seen, np.full(self.parts, 0.5), self.time == 3, False, {"time": self.time}


@pytest.mark.parametrize("frames", [1, 2])
def test_it_plays_as_a_clean_task(frames):
    own = environments.stack_frames(environments.from_gym(Bent(), seed=0), frames)
    environment = tf_py_environment.TFPyEnvironment(own)
    environment.reset()
    assert own.get_info() == {"time": 0}
    step = environment.step(np.array([1]))
    assert step.reward.numpy().tolist() == [0.5] and own.get_info() == {"time": 1}
    assert np.ravel(step.observation["on"])[-2:].tolist() == [0, 1]
    assert np.ravel(step.observation["7"])[-1] == 1


@pytest.mark.filterwarnings("ignore")
def test_a_vector_of_them_does_too():
    environment = environments.from_gym(gymnasium.vector.SyncVectorEnv([Bent] * 2), seed=0)
    environment.reset()
    step = environment.step(np.array([0, 1]))
    assert step.reward.tolist() == [0.5, 0.5] and step.observation["7"].tolist() == [1, 1]
    assert environment.get_info()["time"].tolist() == [1, 1]


def test_several_rewards_are_refused():
    environment = environments.from_gym(Bent(parts=2), seed=0)
    environment.reset()
    with pytest.raises(ValueError, match="must be one number"):
        environment.step(0)


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        ({"on": [1, 0, 1], 7: 0}, r"observation\['on'\] has the shape \(3,\), but .* \(2,\)"),
        ({"on": [1, 0]}, "lacks the key '7'"),
        ({"on": [1, 0], 7: 2.5}, "holds 2.5"),
        ({"on": [1, 300], 7: 0}, "holds 300"),
        ({"on": [1, 0], 7: None}, "is None"),
        ([1, 0], "lacks the key"),
    ],
)
def test_an_observation_that_does_not_fit_its_space_is_named(seen, message):
    task = Bent()
    task.reset = lambda seed: (seen, {})
    with pytest.raises(ValueError, match=message):
        environments.from_gym(task, seed=0).reset()


@pytest.mark.parametrize("where", ["info", "observation"])
@pytest.mark.parametrize("kind", [tuple, list])
def test_a_mask_may_come_in_parts(kind, where):
    task, mask = Bent(), {"legal": kind([[1, 0], np.int8([0, 1, 1])])}
    task.action_space = spaces.MultiDiscrete([2, 3])
    parts = {"legal": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])}
    is_seen = where == "observation"
    task.observation_space = spaces.Dict({"x": spaces.Discrete(2), **(parts if is_seen else {})})
    task.reset = lambda seed: ({"x": 1} | mask, {}) if is_seen else ({"x": 1}, mask)
    step = environments.from_gym(task, seed=0, mask="legal").reset()
    assert step.observation["legal"].tolist() == [1, 0, 0, 1, 1]
