"""A network with lookup tables or files exports, and needs none of them afterwards."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tf_agents.policies import policy_saver

from tests.support import specs, step_of
from tfp_dprl import export
from tfp_dprl.agents import BootDqnAgent

layers = tf.keras.layers
CODES = np.int64([10, 2**40, 30, 99])


class Codes(layers.Layer):
    """A table of every kind side by side, and a file that is read at each call."""

    def __init__(self, folder, reads):
        super().__init__()
        (folder / "codes.txt").write_text("30\n10\n")
        self.listed = layers.IntegerLookup(vocabulary=CODES[:3])
        self.adapted = layers.IntegerLookup()
        self.adapted.adapt(CODES[1:])
        self.filed = layers.IntegerLookup(vocabulary=str(folder / "codes.txt"))
        self.mutable = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        self.mutable.insert(CODES[:2], np.int64([3, 1]))
        (folder / "scale.txt").write_text("2")
        self.scale = tf.saved_model.Asset(folder / "scale.txt") if reads else None

    def call(self, codes):
        found = [look_up(codes) for look_up in (self.listed, self.adapted, self.filed)]
        found = tf.cast(tf.stack([*found, self.mutable.lookup(codes)], 1), tf.float32)
        if self.scale is None:
            return found
        return found * tf.strings.to_number(tf.io.read_file(self.scale))


def agent_of(*first):
    network = tf.keras.Sequential([*first, layers.Dense(3)])
    both = specs(tf.TensorSpec([], tf.int64), actions=3)
    agent = BootDqnAgent(*both, network, num_members=2, prior_scale=0, normalize=False, seed=0)
    assert np.ptp(agent.q_values(CODES), axis=1).min() > 0
    return agent


@pytest.mark.medium
def test_tables_and_files_travel_with_a_saved_model(tmp_path):
    agent = agent_of(Codes(tmp_path, reads=True))
    expected, actions = (
        np.mean(agent.q_values(CODES), 0),
        agent.policy.action(step_of(CODES)).action,
    )
    assert len(np.unique(expected, axis=0)) == 4
    export.save_policy(agent.collect_policy, tmp_path / "ours")
    policy_saver.PolicySaver(agent.policy).save(str(tmp_path / "stock"))
    for path in tmp_path.glob("*.txt"):
        path.unlink()
    ours, stock = (tf.saved_model.load(str(tmp_path / name)) for name in ("ours", "stock"))
    served = ours.signatures["q_values"](observation=CODES)
    np.testing.assert_allclose(served["mean"], expected, atol=1e-5)
    np.testing.assert_array_equal(stock.action(step_of(CODES)).action, actions)

    # TensorFlow Serving loads the graph into a session, and fills the tables with its init op.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "ours"))
        ends = meta.signature_def["q_values"]
        found = session.run(ends.outputs["mean"].name, {ends.inputs["observation"].name: CODES})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_tables_convert_to_tflite(tmp_path):
    agent = agent_of(Codes(tmp_path, reads=False))
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    run = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner("q_values")
    found = [run(observation=code[None])["mean"][0] for code in CODES]
    np.testing.assert_allclose(found, np.mean(agent.q_values(CODES), 0), atol=1e-5)


def test_a_table_in_a_closure_is_found(tmp_path):
    rows = tf.lookup.KeyValueTensorInitializer(CODES[:2], [1.0, -2.0])
    table = tf.lookup.StaticHashTable(rows, 5.0)
    agent = agent_of(layers.Lambda(lambda codes: table.lookup(codes)[:, None]))
    export.save_policy(agent.policy, tmp_path)
    served = tf.saved_model.load(str(tmp_path)).signatures["q_values"](observation=CODES)
    np.testing.assert_allclose(served["mean"], np.mean(agent.q_values(CODES), 0), atol=1e-5)
