import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory
from tf_agents.trajectories import time_step as ts

from tfp_dprl.experiments import dqn


@pytest.mark.medium
@pytest.mark.parametrize("dtype", [tf.int8, tf.int16, tf.uint16])
def test_a_narrow_integer_observation_acts_as_a_wide_one(dtype):
    low, high = (0, 200) if dtype.is_unsigned else (-100, 100)  # Their span overflows an int8.

    def actions(dtype):
        spec = {
            "state": tensor_spec.BoundedTensorSpec([], dtype, low, high),
            "mask": tensor_spec.BoundedTensorSpec([2], dtype, 0, 1),
        }
        action_spec = tensor_spec.BoundedTensorSpec([], tf.int32, 0, 9)
        agent = dqn.DqnAgent(
            ts.time_step_spec(spec), action_spec, seed=0, settings=dqn.DqnSettings()
        )
        states = tf.cast(tf.range(low, high + 1), dtype)
        observation = {"state": states, "mask": tf.zeros([len(states), 2], dtype)}
        return agent.policy.action(ts.restart(observation, len(states))).action

    expected = actions(tf.int32)
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(actions(dtype), expected)


def test_a_return_of_several_steps_stops_at_a_time_limit():
    """Episodes take turns in two states that never lead to each other, and only the second pays."""
    specs = ts.time_step_spec(tf.TensorSpec([2])), tensor_spec.BoundedTensorSpec([], tf.int32, 0, 1)
    agent = dqn.DqnAgent(*specs, seed=0, gamma=0.5, n_step_update=3, settings=dqn.DqnSettings())
    kinds, states = np.tile([0, 1, 1, 1, 2], 160)[None], np.repeat(np.arange(160) % 2, 5)[None]
    frames = Trajectory(
        step_type=tf.constant(kinds, tf.int32),
        observation=tf.one_hot(states, 2),
        action=tf.constant(np.random.default_rng(0).integers(2, size=kinds.shape), tf.int32),
        policy_info=(),
        next_step_type=tf.constant(np.roll(kinds, -1), tf.int32),
        reward=tf.constant(states * (kinds < 2), tf.float32),
        discount=tf.ones(kinds.shape),
    )
    agent.train(frames)
    np.testing.assert_allclose(agent._best_values(tf.eye(2)), [0, 2], atol=0.03)
