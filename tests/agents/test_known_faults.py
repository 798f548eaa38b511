"""Faults that were reported against similar libraries."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network
from tf_agents.policies import py_tf_eager_policy
from tf_agents.train import triggers

from tests.support import episode, in_a_row, random_episode, specs, step_of
from tfp_dprl import bnn, export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STATES = np.eye(3, dtype=np.float32)
KINDS = pytest.mark.parametrize(
    "kind",
    [DpDqnAgent, *(pytest.param(k, marks=pytest.mark.slow) for k in (SmcDqnAgent, BootDqnAgent))],
)


@pytest.mark.medium
@pytest.mark.parametrize("n_step_update", [None, pytest.param(3, marks=pytest.mark.slow)])
def test_episodes_cut_without_a_boundary_frame(n_step_update):
    """tensorflow/agents#47. An observation is (episode, step)."""
    walks = [
        episode(np.float32([[n, t] for t in range(6)]), [0] * 5, [1] * 5, last_discount=1.0)
        for n in range(10)
    ]
    agent = BootDqnAgent(*specs((2,)), seed=0, gamma=1.0, n_step_update=n_step_update)
    for start in range(0, 10, 2):
        cut = [tf.nest.map_structure(lambda x: x[:, :-1], w) for w in walks[start : start + 2]]
        agent.train(in_a_row(cut))
    agent.train(tf.nest.map_structure(lambda x: x[:, :1], walks[0]))
    stored = agent.store.read(tf.range(agent.store.size))
    assert sorted(stored.observation.numpy().tolist()) == [
        [n, t] for n in range(10) for t in range(4)
    ]
    gaps = stored.next_observation - stored.observation
    np.testing.assert_array_equal(gaps, [[0, 1]] * 40)


@pytest.mark.parametrize(
    "declared",
    [
        {"kernel_regularizer": "l2"},
        {"activity_regularizer": "l1"},
        {"kernel_constraint": "non_neg"},
        {"dtype": "mixed_float16"},
    ],
)
def test_what_a_network_declares_is_refused_by_name(declared):
    """tensorflow/agents#422 and tensorflow/tensorflow#38703."""
    ((key, value),) = declared.items()
    for call in (
        lambda network: DpDqnAgent(*specs(), q_network=network),
        lambda network: DpDqnAgent(*specs(), torso=network),
        lambda network: bnn.fit_dp(STATES, STATES[:, :2], network=network),
    ):
        with pytest.raises(ValueError, match=value if key == "dtype" else key):
            call(tf.keras.Sequential([tf.keras.layers.Dense(2, **declared)]))


def test_the_default_network_ignores_a_global_precision_policy():
    plain = DpDqnAgent(*specs(), seed=0).q_values(STATES)
    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        np.testing.assert_array_equal(DpDqnAgent(*specs(), seed=0).q_values(STATES), plain)
        step, action = specs()
        with pytest.raises(ValueError, match="mixed_float16"):
            DpDqnAgent(step, action, q_network.QNetwork(step.observation, action))
    finally:
        tf.keras.mixed_precision.set_global_policy("float32")


@pytest.mark.medium
def test_any_observation_keys_export(tmp_path):
    """tensorflow/tensorflow#44984."""
    keys = {
        "arm angle": "arm_angle",
        "arm_angle": "arm_angle_",
        "höhe:0": "h_he_0",
        "a.b-c": "a.b-c",
    }
    agent = DpDqnAgent(*specs({key: tf.TensorSpec([2]) for key in keys}, actions=5), seed=0)
    values = np.random.default_rng(0).normal(size=(4, 30, 2)).astype(np.float32)
    export.save_policy(agent.policy, tmp_path / "policy")
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    model = tf.saved_model.load(tmp_path / "policy")
    named = {f"observation_{n}": tf.constant(v) for n, v in zip(keys.values(), values, strict=True)}
    observation = dict(zip(keys, values, strict=True))
    expected = agent.policy.action(step_of(observation)).action
    np.testing.assert_array_equal(model.signatures["action"](**named)["action"], expected)
    served = model.signatures["q_values"](**named)["mean"]
    np.testing.assert_allclose(served, np.mean(agent.q_values(observation), 0), atol=1e-5)


def last_bias(agent):
    return agent.policy.members.greedy.head[-1].numpy()


@pytest.mark.medium
@pytest.mark.parametrize("kind", ["Mirrored", pytest.param("OneDevice", marks=pytest.mark.slow)])
def test_a_strategy_with_one_replica(kind):
    strategy = getattr(tf.distribute, f"{kind}Strategy")(["CPU:0"] if kind == "Mirrored" else "CPU")
    with strategy.scope():
        with pytest.raises(ValueError, match="Leave out optimizer="):
            DpDqnAgent(*specs(), optimizer=tf.keras.optimizers.Adam())
        agent = DpDqnAgent(*specs(), seed=0)
    train = tf.function(lambda x: strategy.run(agent.train, (x,)), autograph=False)
    for action in [0, 1] * 10:
        train(episode(STATES[[0, 0]], [action], [action]))
    np.testing.assert_allclose(np.mean(agent.q_values(STATES[:1]), 0), [[0, 1]], atol=0.1)
    assert agent.collect_policy.action(step_of(STATES)).action.shape == [3]


@pytest.mark.medium
def test_a_network_that_looks_its_inputs_up_exports(tmp_path):
    layers = tf.keras.layers
    network = tf.keras.Sequential(
        [layers.IntegerLookup(vocabulary=[7, 40]), layers.Embedding(3, 4), layers.Dense(2)]
    )
    agent = DpDqnAgent(*specs(tf.TensorSpec([], tf.int64)), q_network=network, seed=0)
    codes = np.int64([7, 40])
    for code, action in [(7, 0), (7, 1), (40, 0), (40, 1)] * 10:
        agent.train(episode(np.int64([code] * 2), [action], [action == (code == 7)]))
    export.save_policy(agent.policy, tmp_path)
    served = tf.saved_model.load(str(tmp_path)).signatures["action"](observation=codes)
    np.testing.assert_array_equal(served["action"], [1, 0])


@pytest.mark.medium
@KINDS
def test_tf_agents_tools_update_a_policy(kind, tmp_path):
    counter, rng = tf.Variable(0, dtype=tf.int64), np.random.default_rng(0)
    agent, other = kind(*specs(), seed=0, train_step_counter=counter), kind(*specs(), seed=1)
    trigger = triggers.PolicySavedModelTrigger(str(tmp_path), agent, counter, interval=1)
    for _ in range(12):
        agent.collect_policy.action(step_of(STATES))
    agent.collect_policy.action(step_of(STATES[:1]))
    for _ in range(12):
        walk = random_episode(rng)
        agent.train(walk._replace(reward=np.float32(walk.action == walk.observation[..., 0])))
    trigger(int(counter))

    best = agent.policy.action(step_of(STATES)).action
    for name in ("collect_policy", "greedy_policy"):
        saved = py_tf_eager_policy.SavedModelPyTFEagerPolicy(
            str(tmp_path / name), load_specs_from_pbtxt=True, batch_time_steps=False
        )
        saved.update_from_checkpoint(str(max((tmp_path / "checkpoints").iterdir())))
        assert any(np.array_equal(v, last_bias(agent)) for v in saved.variables())
        assert saved.action(step_of(STATES)).action.shape == (3,)
    np.testing.assert_array_equal(saved.action(step_of(STATES)).action, best)

    before = last_bias(other)
    other.collect_policy.update(agent.collect_policy, tau=0.25)
    mixed = 0.75 * before + 0.25 * last_bias(agent)
    np.testing.assert_allclose(last_bias(other), mixed, atol=1e-5)
    other.collect_policy.update(agent.collect_policy)
    np.testing.assert_array_equal(other.q_values(STATES), agent.q_values(STATES))
