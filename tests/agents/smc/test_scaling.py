import numpy as np
import pytest
import tensorflow as tf
from tfp_dprl.agents._smc.scaling import ReturnScale

from tests.support import episode, in_a_row
from tfp_dprl.rl.frames import Frames


def scale_after(episodes, gamma=0.5, cuts=()):
    experience = in_a_row([episode(np.zeros(len(r) + 1), [0] * len(r), r) for r in episodes])
    scale = ReturnScale(gamma)
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        fields = (tf.constant(getattr(experience, name)[:, start:end]) for name in Frames._fields)
        scale.observe_frames(Frames(*fields))
    return float(scale.value())


@pytest.mark.parametrize("cuts", [(), (1, 2)])
@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([[0, 0, 0]], 1),
        ([[0, 0, 0, 4]], 4),
        ([[0, 0], [2, 2, 2]], 3.5),
        ([[0, 0, 0, 2, 2, 2]], 2),
        ([[-2, -2, 0]], 9),
        ([[-2, -2, 0], [1]], 6),
        ([[-2, -2, -2]], 3.5),
        ([[0] * 18 + [2, 2]], 3),
    ],
    ids=[
        *("no reward", "one late reward", "a return", "a late return is discounted"),
        *("avoidable costs", "partly repaid", "unavoidable costs", "a long episode starts again"),
    ],
)
def test_the_return_scale(episodes, expected, cuts):
    assert scale_after(episodes, cuts=cuts) == pytest.approx(expected)
