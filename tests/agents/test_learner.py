"""What the agents share: how much they learn from a chunk, and learning from a replay buffer."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.utils import common

from tests.support import FIRST, LAST, MID, episode, in_a_row, specs, step_of
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STEP, ACTION = specs()
STATES = np.eye(3, dtype=np.float32)


@pytest.mark.parametrize(
    "kind", [DpDqnAgent, BootDqnAgent, pytest.param(SmcDqnAgent, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_every_member_learns_from_replay_of_another_policys_steps(kind):
    """Two steps, each paying 1 for action 1, with gamma 1/2. The agent's policies never act."""
    rng = np.random.default_rng(0)
    frames = in_a_row([episode(STATES, a, a) for a in rng.integers(2, size=[200, 2])])
    agent = kind(STEP, ACTION, seed=0, gamma=0.5, replay_size=lambda: 600)
    frames = tf.nest.map_structure(lambda x: tf.constant(x[0]), frames)

    @tf.function(autograph=False)
    def train(starts):
        agent.train(tf.nest.map_structure(lambda x: tf.gather(x, starts + tf.range(2)), frames))

    for _ in range(500):
        train(rng.integers(599, size=[64, 1], dtype=np.int32))
    values = agent.q_values(STATES[:2])
    expected = np.broadcast_to([[0.5, 1.5], [0, 1]], values.shape)
    np.testing.assert_allclose(values, expected, atol=0.1)


@pytest.mark.medium
def test_a_replay_size_from_python_is_read_at_each_call_of_a_graph():
    size = 8
    agent = DpDqnAgent(STEP, ACTION, replay_size=lambda: size, seed=0)
    walks = [episode(STATES[[i % 3, 0]], [i % 2], [1.0], 1.0) for i in range(8)]
    sample, train = (
        tf.nest.map_structure(lambda *x: np.concatenate(x), *walks),
        common.function(agent.train),
    )
    early = [train(sample).extra["prior_mass"] for _ in range(20)][-1]
    size = 1_000_000
    assert 0 < [train(sample).extra["prior_mass"] for _ in range(20)][-1] < early / 1000


@pytest.mark.medium
def test_gradient_steps_follow_the_new_transitions_and_a_repeated_chunk_brings_none():
    agent = DpDqnAgent(*specs((2,)), seed=0, steps_per_transition=0.5, min_steps=1)
    states = np.random.default_rng(0).random([65, 2], np.float32)
    for state, kind in zip(states, [FIRST, *[MID] * 63, LAST], strict=True):
        agent.collect_policy.action(step_of(state[None], kind))
    for _ in range(4):
        agent.train(episode(states, [0] * 64, [1] * 64))
    assert agent.store.size == 64 and agent.posterior.learner.values.steps == 32


@pytest.mark.medium
def test_a_member_that_is_masked_from_a_transition_does_not_learn_it():
    agent = BootDqnAgent(
        STEP, ACTION, seed=0, num_members=40, mask_probability=0.5, prior_scale=0, min_steps=200
    )
    agent.train(in_a_row([episode(STATES[[0, 0]], [0], [reward]) for reward in (0, 1)]))
    values = agent.q_values(STATES[:1])[:, 0, 0].numpy()
    nearest = np.round(2 * values) / 2
    np.testing.assert_allclose(values, nearest, atol=0.1)
    assert set(nearest) == {0, 0.5, 1}
