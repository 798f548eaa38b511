"""What the agents share: the network's unit, and learning from a replay buffer."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network

from tests.support import episode, in_a_row, specs
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STEP, ACTION = specs()
STATES = np.eye(3, dtype=np.float32)


@pytest.mark.parametrize("template", [False, True], ids=["built in", "QNetwork"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(DpDqnAgent, {}), (BootDqnAgent, {"normalize": True, "prior_scale": 0, "action_gap": 0.5})],
)
def test_a_change_of_unit_keeps_the_values(kind, settings, template):
    network = q_network.QNetwork(STEP.observation, ACTION) if template else None
    agent = kind(STEP, ACTION, network, seed=0, **settings)
    descent, model = agent.posterior.descent, agent.posterior.model
    rng = np.random.default_rng(0)
    for pair in zip(descent.current[-2:], descent.lagged[-2:], strict=True):
        tensor = rng.normal(size=pair[0].shape)
        for variable in pair:
            variable.assign(tensor)

    def values():
        members = descent.members(tf.zeros([descent.current[0].shape[0], model.num_drawn]))
        return model.fitted(model.parts(members), model.embed(tf.constant(STATES)))

    before = values()
    descent.steps.assign(1)
    descent.target_moments.assign([30.0, 10.0])
    descent.adapt_unit(tf.constant(1.0))
    assert descent.unit > 2 and descent.offset > 0.1
    np.testing.assert_allclose(values(), before, atol=1e-4)
    for current, lagged in zip(descent.current, descent.lagged, strict=True):
        np.testing.assert_array_equal(current, lagged)


def test_the_spread_of_targets_does_not_change_a_prior_networks_values():
    agent = BootDqnAgent(STEP, ACTION, seed=0, normalize=True)
    descent, model = agent.posterior.descent, agent.posterior.model
    descent.steps.assign(1)
    descent.target_moments.assign([30.0, 10.0])
    descent.adapt_unit(tf.constant(1.0))
    members = descent.members(model.parts(agent.posterior.members).drawn)
    np.testing.assert_allclose(model(members, STATES), agent.q_values(STATES), atol=1e-4)


@pytest.mark.parametrize(
    "kind", [DpDqnAgent, BootDqnAgent, pytest.param(SmcDqnAgent, marks=pytest.mark.slow)]
)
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


@pytest.mark.parametrize("kind", [DpDqnAgent, BootDqnAgent])
def test_gradient_steps_follow_the_number_of_new_transitions(kind):
    agent = kind(*specs((2,)), seed=0, num_members=1, steps_per_transition=0.5)
    states = np.random.default_rng(0).random([321, 2], np.float32)
    agent.train(episode(states, [0] * 320, [1] * 320))
    assert agent.posterior.descent.steps == 160


@pytest.mark.parametrize(
    ("pace", "reward", "given", "expected"),
    [(0.01, 0, None, 0.75), (1.0, 1, None, 0.5), (1.0, 0, None, 0.9), (0.01, 0, 0.2, 0.2)],
)
def test_the_gap_is_wider_where_a_step_changes_or_brings_little(pace, reward, given, expected):
    angles = pace * np.arange(601)
    states = np.stack([np.sin(angles), np.cos(angles), np.sin(2 * angles)], 1).astype(np.float32)
    agent = BootDqnAgent(
        STEP, ACTION, seed=0, action_gap=given, num_members=1, steps_per_transition=0.01
    )
    agent.train(in_a_row([episode(states, [0] * 600, [reward] * 600)]))
    np.testing.assert_allclose(agent.posterior.model.parts(agent.posterior.members).gap, expected)


def test_members_are_the_slow_copy_once_rewards_have_long_been_plentiful():
    posterior = DpDqnAgent(STEP, ACTION, seed=0).posterior
    descent, drawn = posterior.descent, tf.zeros([1, posterior.model.num_drawn])
    for current, lagged in zip(descent.current, descent.lagged, strict=True):
        current.assign(tf.ones_like(current))
        lagged.assign(tf.zeros_like(lagged))
    for age, expected in [(0, 1), (3000, 0.5), (1e9, 0)]:
        descent.age.assign(age)
        trained = posterior.model.parts(descent.members(drawn)).trained
        np.testing.assert_allclose(trained, expected, atol=1e-5)
    descent.age.assign(1000)
    descent.restart_at(tf.fill(trained.shape, 7.0))
    np.testing.assert_allclose(posterior.model.parts(descent.members(drawn)).trained, 7)
    np.testing.assert_allclose(descent.current[-1] - descent.lagged[-1], 1)


def test_weights_decay_only_while_rewards_are_plentiful():
    """The last input is always 0, so nothing but the decay moves its weights."""
    agent = DpDqnAgent(STEP, ACTION, seed=0, weight_decay=2.0, num_members=1)
    descent, weights = agent.posterior.descent, agent.posterior.descent.current[1]
    first = weights.numpy()[0, -1]
    agent.train(episode(STATES[[0, 1] * 5], [0] * 9, [0] * 9))
    np.testing.assert_array_equal(weights[0, -1], first)
    before = int(descent.steps)
    agent.train(episode(STATES[[0, 1] * 10], [0] * 19, [1] * 19))
    np.testing.assert_allclose(weights[0, -1], 0.998 ** (int(descent.steps) - before) * first, 1e-4)


@pytest.mark.parametrize("graded", [True, False], ids=["graded costs", "rewards"])
def test_a_wild_state_attracts_from_afar_unless_costs_show_the_way(graded):
    agent = DpDqnAgent(*specs((2,)), seed=0, num_members=1)
    states = np.random.default_rng(0).random([401, 2], np.float32)
    rewards = np.where(states[1:, 0] > 0.2, 1, -states[1:, 1] if graded else 0)
    agent.train(episode(states, [0] * 400, rewards))
    model, members, wild = agent.posterior.model, agent.posterior.members, tf.fill([1, 2], 1e3)
    fitted = model.fitted(model.parts(members), model.embed(wild))
    there, ahead = (
        (values(members, wild) - fitted) / (model.prior_value - fitted)
        for values in (model, model.ahead)
    )
    assert np.min(there) > 0.99
    assert np.max(ahead) < 0.3 if graded else np.min(ahead) > 0.99
