"""The concentration in use, against the formula in docs/methods.md."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import specs
from tfp_dprl.agents import DpDqnAgent
from tfp_dprl.rl import Transition


def concentration_after(chunks, novelty):
    """Each chunk is a list of a reward and how many steps had it."""
    share = DpDqnAgent(*specs(), concentration=10, seed=0).posterior.share
    share.novelty = lambda batch, counts, directions: novelty * counts
    share.count = lambda batch, counts: None
    for chunk in chunks:
        rewards, counts = tf.unstack(tf.constant(chunk, tf.float32), axis=1)
        share.meet(Transition(None, None, rewards, None, None), counts, None)
    return float(share.model.concentration)


@pytest.mark.parametrize(
    ("chunk", "novelty", "divisor"),
    [
        ([(0, 100)], 0.0, 1),
        ([(0, 100)], 0.3, 31),
        ([(0, 90), (7, 10)], 0.0, 81),
        ([(0, 50), (-7, 50)], 0.01, 2 * 8.5),
    ],
)
def test_the_prior_gives_way_to_novelty_rewards_and_costs(chunk, novelty, divisor):
    assert concentration_after([chunk], novelty) == pytest.approx(10 / (divisor - 0.9), rel=1e-4)


def test_old_rewards_cap_the_prior_for_a_while_and_do_not_scale_it():
    found = [[(1, 50)], [(0, 10_000)]]
    cap = 10 / (0.1 + 4 * 5 / np.e)
    assert concentration_after(found, 0.0) == pytest.approx(cap, rel=1e-3)
    assert concentration_after(found, 0.3) == pytest.approx(10 / 30.1, rel=1e-3)
    assert concentration_after([*found, [(0, 200_000)]], 0.0) == pytest.approx(100, rel=1e-3)
