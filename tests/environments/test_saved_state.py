"""`get_state` and `set_state` of Gymnasium tasks that do, or do not, offer a state."""

import json

import gymnasium
import numpy as np
import pytest

from tfp_dprl import environments
from tfp_dprl.environments import plain


class Tally(gymnasium.Env):
    """Shows the sum of its actions, and a random start."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self):
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = np.float32([self.np_random.random()])
        return self.total, {}

    def step(self, action):
        self.received.append(action)
        self.total += action
        return self.total, self.np_random.random(), False, False, {}


class OpenTally(Tally):
    def get_state(self):
        return self.total

    def set_state(self, state):
        self.total = state


def resumed(make, steps, frames=1):
    """One that has played, another that has its state, and the actions which that one got."""
    tasks = make(), make()
    first, second = (
        environments.stack_frames(environments.from_gym(task, seed=0), frames) for task in tasks
    )
    first.reset()
    for _ in range(steps):
        first.step(1)
    second.set_state(json.loads(json.dumps(first.get_state())))
    return first, second, tasks[1].unwrapped.received


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("steps", range(6))
def test_an_offered_state_is_restored_with_its_time_limit_and_noise(steps, frames):
    first, second, received = resumed(
        lambda: gymnasium.wrappers.TimeLimit(OpenTally(), 4), steps, frames
    )
    assert received == []
    for _ in range(8):
        np.testing.assert_equal(second.step(2), first.step(2))


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize(
    "make", [Tally, lambda: gymnasium.wrappers.NormalizeReward(OpenTally())], ids=["none", "hidden"]
)
def test_without_one_the_open_episode_is_truncated(make, frames):
    first, second, received = resumed(make, 3, frames)
    step = second.current_time_step()
    assert step.is_last() and step.discount == 1
    np.testing.assert_equal(step.observation, first.current_time_step().observation)
    np.testing.assert_equal(second.step(2), first.reset())
    assert received == []


def test_between_episodes_a_seed_is_enough():
    first, second, _ = resumed(Tally, 0)
    np.testing.assert_equal(second.step(2), first.step(2))


@pytest.mark.parametrize("method", ["get_state", "set_state"])
def test_a_state_that_cannot_be_saved_or_restored_costs_one_episode(method):
    faulty = type("Faulty", (OpenTally,), {method: lambda self: object()})
    with pytest.warns(UserWarning, match="resuming starts a new episode"):
        _, second, _ = resumed(faulty, 2)
    assert second.current_time_step().is_last()


def test_the_actions_in_a_state_of_an_earlier_release_are_not_sent():
    task, twin = Tally(), environments.from_gym(Tally(), seed=0)
    env = environments.from_gym(task, seed=0)
    env.set_state({"origin": 2, "actions": [1, 2]})
    np.testing.assert_equal(env.current_time_step(), [twin.reset() for _ in range(4)][-1])
    assert task.received == []


def test_plain_data_come_back_with_their_types():
    value = {1: (np.float32(0.1), b"\xff"), "a": [np.int8([[1], [2]]), np.array(np.nan), 2**99]}
    assert repr(plain.decode(json.loads(json.dumps(plain.encode(value))))) == repr(value)
    with pytest.raises(ValueError, match="OBJECT"):
        plain.decode({"array": ["O", [1], {"bytes": "AAAAAAAAAAA="}]})
