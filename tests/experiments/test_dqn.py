import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl.experiments import dqn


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
