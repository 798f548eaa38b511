import numpy as np
import tensorflow as tf

from tests.support import episode
from tfp_dprl.agents._smc.frames import RealValuedFrameStream
from tfp_dprl.rl.frames import Frames


def test_whole_number_observations_keep_single_steps():
    mixed = episode(np.float32([0.5, 1, 2.5, 3, 4]), [0] * 4, [1, 2, 4, 8])
    stream, found = RealValuedFrameStream(tf.TensorSpec([]), 3, 0.5), []
    for part in (slice(2), slice(2, None)):
        chunk = Frames(*(tf.constant(getattr(mixed, field)[:, part]) for field in Frames._fields))
        batch = stream.transitions(chunk)
        stream.advance(chunk)
        after = batch.next_observation * tf.sign(batch.discount)
        found += np.transpose([batch.observation, batch.reward, batch.discount, after]).tolist()
    assert sorted(found) == [[0.5, 3, 0.25, 3], [1, 2, 1, 2.5], [2.5, 8, 0, 0], [3, 8, 0, 0]]
