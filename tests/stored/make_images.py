"""Wrote 0.1.0-images, with release 0.1.0: agents that saw pictures through a plain MLP."""

import pathlib
import sys

import numpy as np
import tensorflow as tf

from tests.support import episode, specs
from tfp_dprl import agents

PICTURES = 200 * np.eye(25, dtype=np.uint8)[:7].reshape(7, 5, 5, 1)
KINDS = {"dp": agents.DpDqnAgent, "smc": agents.SmcDqnAgent, "boot": agents.BootDqnAgent}


def build(name, seed):
    spec = tf.TensorSpec(PICTURES.shape[1:], tf.uint8)
    return KINDS[name](*specs(spec), hidden_sizes=[8], num_members=2, seed=seed)


def experience():
    return episode(PICTURES, [0, 1, 1, 0, 0, 1], [0, 1, 0, 0, 2, 1])


if __name__ == "__main__":
    folder, values = pathlib.Path(sys.argv[1]), {}
    for name in KINDS:
        agent = build(name, 0)
        for _ in range(5):
            agent.train(experience())
        tf.train.Checkpoint(agent=agent).write(str(folder / name))
        values[name] = agent.q_values(PICTURES).numpy()
    np.savez(folder / "values.npz", **values)
