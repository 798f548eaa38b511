import numpy as np
import pytest
import tensorflow as tf
from scipy import signal

from tests import support
from tfp_dprl import _constants as constants
from tfp_dprl.values.action_spaces import from_spec
from tfp_dprl.values.memory import Memory


def memory_of(size):
    step, action = support.specs((size,))
    return Memory(from_spec(action, step.observation, None, 5), None)


def histories(memory, episodes):
    frames = support.as_frames(support.in_a_row(episodes))
    return memory.along(frames, tf.zeros([1, memory.size]), ())[0].observation.history[0].numpy()


def episode(rng, size, steps):
    seen = rng.normal(size=(steps + 1, size)).astype(np.float32)
    return support.episode(seen, rng.integers(2, size=steps), np.zeros(steps))


def test_the_history_is_a_chain_of_scipys_filters():
    played = episode(np.random.default_rng(0), 3, 40)
    stages = [played.observation[0] - played.observation[0, 0]]
    for rate in constants.TRACE_RATES:
        stages.append(signal.lfilter([0, rate], [1, rate - 1], stages[-1], 0))
    found = histories(memory_of(3), [played]).reshape(41, -1, 5)
    np.testing.assert_allclose(found[..., :3], -np.diff(np.stack(stages, 1), axis=1), atol=1e-5)
    np.testing.assert_array_equal(-found[1:, 0, 3:], np.eye(2)[played.action[0, :-1]])


@pytest.mark.parametrize("size", [3, 100])
def test_neither_an_offset_nor_an_earlier_episode_reaches_the_history(size):
    rng, memory = np.random.default_rng(1), memory_of(size)
    earlier, played = episode(rng, size, 5), episode(rng, size, 7)
    shifted = played._replace(observation=played.observation + 9)
    alone = histories(memory, [played])
    np.testing.assert_allclose(histories(memory, [earlier, shifted])[6:], alone, atol=1e-4)


def test_every_entry_of_a_large_observation_leaves_a_trace():
    memory = memory_of(1000)
    state = memory.after(
        np.eye(1000, dtype="f4"), tf.zeros([1000, memory.size]), tf.zeros(1000, "int32"), ()
    )
    history = memory.recalled(tf.zeros([1000, 1000]), state).history.numpy()
    assert history.shape[1] < 250
    assert np.all(np.abs(history.reshape(1000, -1, constants.CHANNELS + 2)[:, 0, :-2]).sum(1) == 1)
