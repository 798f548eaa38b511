"""Agents on images, with the built-in torso and with the user's."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tf_agents.networks.q_network import QNetwork

from tests.support import episode, in_a_row, specs, step_of
from tfp_dprl import export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

layers = tf.keras.layers
SPEC = {"picture": tf.TensorSpec([6, 6, 2], tf.uint8), "flip": tf.TensorSpec([1])}
SLOW = pytest.mark.slow


def task(rng, count):
    """The paying action is the channel in which a dot lies, or the other one if `flip` is set."""
    channel, flip = rng.integers(2, size=[2, count])
    pictures = np.full([count, 6, 6, 2], 90, np.uint8)
    rows, columns = rng.integers(1, 5, size=[2, count])
    pictures[np.arange(count), rows, columns, channel] = 110
    return {"picture": pictures, "flip": np.float32(1000 * flip[:, None])}, channel ^ flip


def trials(rng, count):
    observations, best = task(rng, count)
    actions = rng.integers(2, size=count)
    return [
        episode({key: x[[i, i]] for key, x in observations.items()}, [a], [a == best[i]])
        for i, a in enumerate(actions)
    ]


def own_torso():
    inputs = {"picture": layers.Input([6, 6, 2]), "flip": layers.Input([1])}
    maps = layers.Rescaling(1 / 20, -4.5)(inputs["picture"])
    kernel = tf.keras.initializers.HeNormal(0)
    maps = layers.Conv2D(8, 3, activation="relu", kernel_initializer=kernel)(maps)
    parts = [layers.GlobalMaxPool2D()(maps), layers.Rescaling(1e-3)(inputs["flip"])]
    return tf.keras.Model(inputs, layers.Concatenate()(parts))


@pytest.mark.medium
@pytest.mark.parametrize(
    ("kind", "is_own", "is_sampled"),
    [
        (DpDqnAgent, False, False),
        pytest.param(DpDqnAgent, True, True, marks=SLOW),
        pytest.param(SmcDqnAgent, True, False, marks=SLOW),
        pytest.param(SmcDqnAgent, False, True, marks=SLOW),
        pytest.param(BootDqnAgent, False, False, marks=SLOW),
        pytest.param(BootDqnAgent, True, True, marks=SLOW),
    ],
)
def test_it_learns_from_a_picture_and_a_vector_and_exports(kind, is_own, is_sampled, tmp_path):
    rng, torso = np.random.default_rng(0), own_torso() if is_own else None
    options = {"replay_size": lambda: 4000} if is_sampled else {"steps_per_transition": 1.0}
    agent = kind(*specs(SPEC), seed=0, torso=torso, batch_size=32, **options)
    trained = torso.trainable_variables if is_own else agent.policy.members.encoder.torso.tensors
    before, episodes = [v.numpy() for v in trained], trials(rng, 800)
    if is_sampled:
        rows = tf.nest.map_structure(lambda *x: np.concatenate(x), *episodes)
        for chosen in rng.integers(800, size=[800, 32]):
            agent.train(tf.nest.map_structure(lambda x, chosen=chosen: x[chosen], rows))
    else:
        for start in range(0, 800, 50):
            agent.train(in_a_row(episodes[start : start + 50]))
    assert all(np.any(v != x) for v, x in zip(trained, before, strict=True))
    observations, best = task(rng, 100)
    actions = agent.policy.action(step_of(observations)).action
    assert np.mean(actions == best) > 0.9

    arguments = {f"observation_{key}": tf.constant(x) for key, x in observations.items()}
    export.save_policy(agent.collect_policy, tmp_path / "thompson")
    served = tf.saved_model.load(str(tmp_path / "thompson")).signatures["q_values"](**arguments)
    low, high = (f(agent.q_values(observations), 0) for f in (np.min, np.max))
    assert np.all((low - 1e-4 <= served["mean"]) & (served["mean"] <= high + 1e-4))
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    run = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner("action")
    lite = [run(**{k: x[i : i + 1] for k, x in arguments.items()})["action"][0] for i in range(20)]
    np.testing.assert_array_equal(lite, actions[:20])

    again = kind(*specs(SPEC), seed=1, torso=own_torso() if is_own else None, **options)
    path = tf.train.Checkpoint(agent=agent).write(str(tmp_path / "agent"))
    tf.train.Checkpoint(agent=again).read(path).assert_consumed()
    np.testing.assert_array_equal(again.q_values(observations), agent.q_values(observations))


@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent, BootDqnAgent])
def test_a_batch_goes_through_a_torso_once_whatever_the_members(kind):
    seen = []

    def note(x):
        seen.append(x.shape[0])
        return x

    torso = tf.keras.Sequential([layers.Lambda(note), layers.Conv2D(2, 3)])
    agent = kind(*specs(SPEC["picture"]), seed=0, torso=torso, num_members=7)
    seen.clear()
    assert agent.q_values(np.ones([3, 6, 6, 2], np.uint8)).shape == [7, 3, 2]
    assert seen == [3]


def test_what_is_counted_as_known_does_not_move_with_the_torso():
    agent, rng = DpDqnAgent(*specs(SPEC), seed=0), np.random.default_rng(0)
    learner, observations = agent.posterior.learner, task(rng, 20)[0]
    encoder, tally = learner.encoder, learner.exploration.tally
    observations = tf.nest.map_structure(tf.constant, observations)
    encoder.rescale(observations, observations)
    tally.add(encoder(observations).vectors[:10], tf.zeros([10, 1], tf.int32), tf.fill([10], 9.0))
    tally.publish(tf.constant([0, 0]))

    def state():
        batch = encoder(observations)
        features = encoder.torso(batch.raw, encoder.torso.tensors)
        return features, tally.counts(batch.vectors).leverage[:, 0]

    features, leverages = state()
    assert np.max(leverages[:10]) < 0.4 and np.median(leverages[10:]) > 10
    for variable in encoder.torso.tensors:
        variable.assign(-variable)
    assert not np.allclose(state()[0], features)
    np.testing.assert_array_equal(state()[1], leverages)


def test_a_convolutional_q_network_takes_bytes():
    network = QNetwork(*(spec := (SPEC["picture"], specs()[1])), conv_layer_params=[(2, 3, 1)])
    agent = DpDqnAgent(*specs(spec[0]), q_network=network, seed=0)
    agent.posterior.learner.values.units.assign([0.0, 1.0, 0.0])
    values = agent.q_values(task(np.random.default_rng(0), 4)[0]["picture"])
    assert agent.policy.members.encoder.torso is None and np.std(values, 1).max() > 0


def test_a_frozen_torso_stays_as_it_is():
    torso = tf.keras.Sequential([layers.Dense(4), layers.BatchNormalization()])
    with pytest.raises(ValueError, match="Freeze it"):
        DpDqnAgent(*specs(), torso=torso)
    torso.trainable = False
    agent = SmcDqnAgent(*specs(), torso=torso, guided=False)
    assert agent.q_values(np.eye(3)).shape == [10, 3, 2] and not agent.posterior.particles.torso


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (SmcDqnAgent, {"guided": False}, "convolutional=False"),
        (DpDqnAgent, {"torso": "conv"}, "Keras model"),
        (DpDqnAgent, {"torso": layers.Conv2D(2, 9)}, "fails on a batch"),
    ],
)
def test_refusals(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(*specs(SPEC["picture"]), **options)
