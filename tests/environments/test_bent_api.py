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
