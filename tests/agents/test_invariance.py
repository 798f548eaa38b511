"""Restating the rewards does not change what an agent does."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import FIRST, LAST, MID, episode, specs, step_of
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STATES = np.eye(5, dtype=np.float32)


@pytest.fixture(
    scope="module",
    params=[
        DpDqnAgent,
        *(pytest.param(k, marks=pytest.mark.slow) for k in (SmcDqnAgent, BootDqnAgent)),
    ],
)
def fresh(request, tmp_path_factory):
    """Gives one agent again and again in its first state, which saves building its graph."""
    agent = request.param(*specs((5,), 3), seed=0, gamma=0.9)
    checkpoint = tf.train.Checkpoint(agent=agent)
    path = checkpoint.write(str(tmp_path_factory.mktemp("fresh") / "agent"))

    def restored():
        checkpoint.read(path).assert_consumed()
        return agent

    return restored


def play(agent, seed, scale):
    """The actions of a few episodes of a random, noisy task, and the values after them."""
    rng = np.random.default_rng(seed)
    following, means, taken = rng.integers(5, size=[5, 3]), rng.normal(size=[5, 3]), []
    for number in range(12):
        states, actions = [0], []
        for kind in [FIRST, *[MID] * 9, LAST]:
            step = step_of(STATES[states[-1:]], kind)
            actions.append(agent.collect_policy.action(step).action.numpy().item())
            states.append(following[states[-1], actions[-1]])
        rewards = np.float32(means[states[:10], actions[:10]] + rng.normal(size=10))
        agent.train(episode(STATES[states[:11]], actions[:10], scale * rewards, number % 2))
        taken.append(actions)
    return taken, agent.q_values(STATES).numpy() / scale


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(3))
def test_scaling_rewards_by_a_power_of_two_gives_the_same_actions(fresh, seed):
    plain = play(fresh(), seed, 1.0)
    assert len(np.unique(plain[0])) == 3
    for scale in (2.0**-20, 2.0**13):
        np.testing.assert_equal(play(fresh(), seed, scale), plain)


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(3))
def test_where_nothing_terminates_adding_a_constant_gives_the_same_advantages(fresh, seed):
    rng, found = np.random.default_rng(seed), []
    states, actions = rng.integers(5, size=41), rng.integers(3, size=40)
    rewards = (actions == states[:-1] % 3) + rng.normal(0, 0.3, size=40)
    for shift in (0.0, 0.001, -1.0, 7.0):
        agent = fresh()
        agent.train(episode(STATES[states], actions, rewards + shift, last_discount=1.0))
        found.append(agent.q_values(STATES).numpy() - shift / (1 - 0.9))
    assert np.ptp(np.mean(found[0], 0), axis=1).min() > 0.02
    np.testing.assert_allclose(found[1:], [found[0]] * 3, atol=2e-3)
