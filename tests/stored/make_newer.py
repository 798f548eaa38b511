"""The stored things that 0.1.0 did not have. `make.py` writes them into a release's `newer`."""

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tests.support import episode, specs
from tfp_dprl import agents, bnn, export, mixtures

VECTORS = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)
PICTURES = 200 * np.eye(25, dtype=np.uint8)[:4].reshape(4, 5, 5, 1)
TABLE = pd.DataFrame({"size": [1.0, np.nan, 3, 4, 5, 6], "kind": ["a", "b", "é"] * 2})
POINTS = np.array([0.1, 0.3, 0.4, 0.8, 9.0, 9.3, 9.5, 9.9])
AGENTS = {
    "continuous": (VECTORS, tensor_spec.BoundedTensorSpec([1], tf.float32, -1, 1)),
    "images": (PICTURES, specs()[1]),
}


def build(name, seed):
    observations, action_spec = AGENTS[name]
    step_spec = specs(tf.TensorSpec.from_tensor(tf.constant(observations[0])))[0]
    small = {"hidden_sizes": [4], "num_members": 2, "action_bins": 3}
    return agents.DpDqnAgent(step_spec, action_spec, seed=seed, **small)


def experience(name):
    observations, spec = AGENTS[name]
    frames = episode(observations, [0, 1, 1], [0, 1, 2])
    return frames._replace(action=tf.cast(frames.action.reshape(1, 4, *spec.shape), spec.dtype))


def values(agent, name):
    frames = experience(name)
    return agent.q_values(frames.observation[0], frames.action[0]).numpy()


def probabilities(folder):
    policy = tf.saved_model.load(str(folder / "thompson"))
    return policy.signatures["action_probabilities"](observation=PICTURES)["probabilities"].numpy()


def write(folder):
    folder.mkdir()
    expected = {}
    for name in AGENTS:
        agent = build(name, 0)
        agent.train(experience(name))
        tf.train.Checkpoint(agent=agent).write(str(folder / name))
        expected[name] = values(agent, name)
    export.save_policy(agent.collect_policy, folder / "thompson", epsilon=0.1)
    expected["thompson"] = probabilities(folder)

    fit = bnn.fit_ensemble(TABLE, np.arange(6.0), num_members=2, seed=0, progress=False)
    fit.save(folder / "table.npz")
    expected["table"] = fit.functions(TABLE).numpy()

    mixture = mixtures.fit(POINTS, num_draws=100, seed=0, progress=False)
    mixture.save(folder / "mixture.npz")
    expected["mixture"] = mixture.predictive().log_prob(POINTS).numpy()
    np.savez(folder / "expected.npz", **expected)
