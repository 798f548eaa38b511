import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network

from tests.support import random_episode, specs
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STEP, ACTION = specs()


@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent, BootDqnAgent])
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"action_spec": tf.TensorSpec([2])}, "finite bounds"),
        ({"time_step_spec": STEP.observation}, "must be a TimeStep"),
        ({"time_step_spec": specs(tf.TensorSpec([], tf.string))[0]}, "numbers or booleans"),
        ({"observation_and_action_constraint_splitter": lambda o: (o, o.numpy())}, "traced"),
        ({"observation_and_action_constraint_splitter": lambda o: (o, o)}, "one entry per action"),
        ({"gamma": 1.5}, "gamma must be between 0 and 1"),
        ({"replay_size": 1000}, "must be a function"),
        ({"hidden_sizes": [50_000, 50_000]}, "smaller network"),
        ({"epsilon_greedy": 0.1}, "the posterior does the exploring"),
    ],
)
def test_construction_names_the_cause(kind, arguments, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        kind(**{"time_step_spec": STEP, "action_spec": ACTION} | arguments)


def test_a_negative_concentration_is_refused():
    with pytest.raises(ValueError, match="concentration must be at least 0"):
        DpDqnAgent(STEP, ACTION, concentration=-1)


@pytest.mark.parametrize("name", ["learning_rate", "weight_decay"])
def test_a_setting_of_the_default_optimizer_is_not_ignored_silently(name):
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        DpDqnAgent(STEP, ACTION, optimizer=tf.compat.v1.train.AdamOptimizer(), **{name: 0.01})


def test_unsuitable_networks_are_refused():
    with pytest.raises(ValueError, match="Recurrent"):
        layers = tf.keras.layers
        DpDqnAgent(STEP, ACTION, tf.keras.Sequential([layers.Reshape([-1, 1]), layers.GRU(2)]))
    with pytest.raises(ValueError, match="that many units"):
        DpDqnAgent(STEP, ACTION, q_network.QNetwork(STEP.observation, specs(actions=5)[1]))


def test_several_replicas_are_refused(monkeypatch):
    # Real replicas need devices that can only be set up before TensorFlow's first operation.
    monkeypatch.setattr(type(tf.distribute.get_strategy()), "num_replicas_in_sync", 2)
    with pytest.raises(ValueError, match="Several replicas"):
        DpDqnAgent(STEP, ACTION)


def test_bad_experience_is_named_and_changes_nothing():
    agent, good = BootDqnAgent(STEP, ACTION, seed=0), random_episode(np.random.default_rng(0))
    sampled = tf.nest.map_structure(lambda x: np.repeat(x[:, :2], 64, 0), good)
    before = [variable.numpy() for variable in agent.variables]
    for experience, reason in [
        (good._replace(reward=good.reward * np.nan), "reward is NaN"),
        (good._replace(observation=good.observation + np.inf), "observation is NaN or infinite"),
        (good._replace(discount=good.discount + 1), "discount"),
        (good._replace(action=good.action + 2), "outside the action spec"),
        (tf.nest.map_structure(lambda x: x[0], good), "time axis"),
        (sampled, r"(?s)gather_all.*replay_size="),
    ]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=reason):
            agent.train(experience)
    np.testing.assert_equal([variable.numpy() for variable in agent.variables], before)
    agent.train(good)
    assert agent.store.num_transitions == 4


@pytest.mark.medium
def test_an_episode_whose_start_the_buffer_dropped_brings_a_warning(capfd):
    agent, whole = BootDqnAgent(STEP, ACTION, seed=0), random_episode(np.random.default_rng(0))
    start, rest = (
        tf.nest.map_structure(lambda x, cut=cut: x[:, cut], whole)
        for cut in (slice(2), slice(2, None))
    )
    for chunk in (whole, start, rest):
        agent.train(chunk)
    assert "max_length" not in capfd.readouterr().err
    agent.train(rest)
    assert "max_length" in capfd.readouterr().err
