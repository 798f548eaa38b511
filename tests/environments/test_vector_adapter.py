import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfp_dprl import environments


class Countdown(gymnasium.Env):
    """Shows the steps left. Reaching 0 on action 1 terminates, and on action 0 is a time limit."""

    observation_space = gymnasium.spaces.Dict(left=gymnasium.spaces.Discrete(5))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 5))
        return {"left": self.left}, {"legal": np.int8([1, self.left % 2])}

    def step(self, action):
        self.left -= 1
        over, info = not self.left, {"legal": np.int8([1, self.left % 2])}
        return {"left": self.left}, 1.0 + action, over and action == 1, over and action == 0, info


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_whole_episodes(mode):
    vector = SyncVectorEnv([Countdown] * 4, autoreset_mode=mode)
    env, rng = environments.from_gym(vector, seed=0, mask="legal"), np.random.default_rng(0)
    before, starts = env.reset(), []
    for action in rng.integers(2, size=[80, 4]):
        now = env.step(action)
        left, goes_on = now.observation["left"], ~before.is_last()
        np.testing.assert_array_equal(now.is_first(), ~goes_on)
        np.testing.assert_array_equal(now.is_last(), left == 0)
        np.testing.assert_array_equal(left[goes_on], before.observation["left"][goes_on] - 1)
        np.testing.assert_array_equal(now.reward, goes_on * (1 + action))
        np.testing.assert_array_equal(now.discount == 0, now.is_last() & (action == 1))
        np.testing.assert_array_equal(now.observation["legal"][:, 1], left % 2)
        before, starts = now, [*starts, now.is_first()]
    assert len({copy.tobytes() for copy in np.transpose(starts)}) == 4


def test_gymnasiums_own_vector_cartpole_is_seeded():
    first, again = (
        environments.from_gym(gymnasium.make_vec("CartPole-v1", 3), seed=1).reset().observation
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(first, axis=0)) == 3


def test_a_reset_just_after_an_episodes_end_swallows_no_step():
    with environments.from_gym(AsyncVectorEnv([Countdown] * 2, shared_memory=False), seed=0) as env:
        while not np.any(env.step([1, 1]).is_last()):
            pass
        left = env.reset().observation["left"]
        np.testing.assert_array_equal(env.step([1, 1]).observation["left"], left - 1)


def test_one_that_resets_every_copy_is_refused():
    class Deaf(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    env = environments.from_gym(Deaf([Countdown] * 4, autoreset_mode="Disabled"), seed=0)
    with pytest.raises(ValueError, match="reset more copies"):
        for _ in range(20):
            env.step([0] * 4)


class Native(gymnasium.vector.VectorEnv):
    """Steps all its copies as one array, and gives no more in `info` than it must."""

    single_observation_space = single_action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, num_envs, mode):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.num_envs, int), {"legal": [(1, 0, 1)] * self.num_envs, "speed": 2.0}

    def step(self, action):
        observation, info = self.reset()
        ends = [True] * self.num_envs
        return observation, action, np.logical_not(ends), ends, info | {"final_obs": action}


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
def test_copies_that_cannot_sit_a_step_out_are_refused(mode):
    with pytest.raises(ValueError, match="autoreset on the next step"):
        environments.from_gym(Native(2, mode))


def test_optional_keys_of_info_may_be_left_out():
    env = environments.from_gym(Native(1, AutoresetMode.SAME_STEP), mask="legal")
    assert env.reset().observation["legal"].tolist() == [[1, 0, 1]]
    last, first = env.step([2]), env.step([1])
    assert (last.step_type, last.observation["state"], last.discount) == (2, 2, 1)
    assert (first.step_type, first.observation["state"], first.reward) == (0, 0, 0)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_an_action_that_is_changed_in_place_stays_the_callers(mode):
    class Doubling(gymnasium.ActionWrapper):
        def action(self, action):
            action *= 2
            return action

    vector = SyncVectorEnv([lambda: Doubling(gymnasium.make("Pendulum-v1"))], autoreset_mode=mode)
    env, action = environments.from_gym(vector), np.float32([[0.5]])
    env.reset()
    env.step(action)
    assert action == 0.5 and vector.envs[0].unwrapped.last_u == 1


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"other": 1}, "Their keys are: left, other"),
        ({"legal": [0, 0]}, "allows no action"),
        ({"legal": [1, 1, 1]}, "2 zeros or ones"),
    ],
)
def test_a_bad_mask_is_named(info, message):
    task = Countdown()
    task.reset = lambda seed: ({"left": 1}, info)
    with pytest.raises(ValueError, match=message):
        environments.from_gym(task, mask="legal").reset()
