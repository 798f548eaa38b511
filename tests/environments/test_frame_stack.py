import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import environments
from tfp_dprl.replay import history
from tfp_dprl.values import inputs


def test_it_shows_what_gymnasiums_wrapper_shows():
    ours = environments.load_py("gym:CartPole-v1", frame_stack=3)
    wrapped = gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
    theirs, ends = environments.from_gym(wrapped, seed=0), 0
    np.testing.assert_equal(ours.reset(), theirs.reset())
    for _ in range(30):
        np.testing.assert_equal(step := ours.step(1), theirs.step(1))
        ends += step.is_last()
    assert ends >= 2


def test_its_state_is_plain_data():
    first, second = (environments.load_py("gym:Blackjack-v1", frame_stack=2) for _ in range(2))
    for _ in range(7):
        second.set_state(json.loads(json.dumps(first.get_state())))
        np.testing.assert_equal(first.step(1), second.step(1))


def test_stacked_states_are_still_names():
    environment = environments.load("gym:FrozenLake-v1", frame_stack=2)
    spec = tensor_spec.from_spec(environment.observation_spec())
    assert history.num_frames(spec) == 2
    vectors = inputs.InputScale(spec)(tf.constant([[3, 5]], spec.dtype))
    assert vectors.shape == [1, 32] and list(np.flatnonzero(vectors)) == [3, 21]


def test_refusals():
    with pytest.raises(ValueError, match="frame_stack must be"):
        environments.load("deep_sea:size=4", frame_stack=0)
    with pytest.raises(ValueError, match="unbatched PyEnvironment"):
        environments.stack_frames(environments.load("deep_sea:size=4"), 2)
