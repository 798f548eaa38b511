"""Writes what this version stores, for later ones to open: `python -m tests.stored.make FOLDER`.

Each release has a folder. Those of past releases are never rewritten.
"""

import json
import pathlib
import sys

import numpy as np
import tensorflow as tf
from tf_agents.utils import common

from tests.stored import make_newer, make_stateful
from tfp_dprl import agents, bnn, environments, experiments

RUNS = {
    "dp-dqn": ("deep_sea:size=4", {"hidden_sizes": [4]}),
    "smc-dqn": ("mountain_car:max_steps=5", {"hidden_sizes": [4], "num_members": 2}),
    "boot-dqn": ("bandit/0", {"hidden_sizes": [4], "num_members": 2}),
    "dqn": ("bandit/0", {"hidden_sizes": [4], "replay_capacity": 50, "min_replay_size": 4}),
}
EPISODES = 12
X = np.linspace(0, 1, 8)
OBSERVATIONS = np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 1, 3)


def config(agent, episodes):
    environment, settings = RUNS[agent]
    return experiments.RunConfig(agent, environment, episodes=episodes, settings=settings)


def small_agent(seed):
    env = environments.load("mountain_car:max_steps=5")
    return agents.DpDqnAgent(env.time_step_spec(), env.action_spec(), hidden_sizes=[4], seed=seed)


def served(run):
    """What a run's SavedModel answers to three fixed observations, under each signature."""
    policy = tf.saved_model.load(str(run / "policy"))
    shape = policy.signatures["action"].structured_input_signature[1]["observation"].shape[1:]
    observation = tf.reshape(tf.one_hot(range(3), shape.num_elements()), [3, *shape])
    return {
        key: value.numpy().tolist()
        for signature in policy.signatures.values()
        for key, value in signature(observation=observation).items()
    }


def main(folder):
    folder.mkdir()
    expected = {}
    for agent in RUNS:
        experiments.run(config(agent, EPISODES), folder / agent)
        (folder / agent / "learning_curve.png").unlink()  # Nothing reads it back.
        expected[agent] = served(folder / agent)

    agent = small_agent(0)
    frames = tf.nest.map_structure(
        lambda s: tf.zeros([1, 3, *s.shape], s.dtype), agent.collect_data_spec
    )
    agent.train(
        frames.replace(
            step_type=tf.constant([[0, 1, 2]]),
            next_step_type=tf.constant([[1, 2, 0]]),
            observation=OBSERVATIONS[None],
            reward=tf.constant([[1.0, 2.0, 0.0]]),
            discount=tf.constant([[1.0, 0.0, 1.0]]),
        )
    )
    common.Checkpointer(str(folder / "checkpointer"), agent=agent).save(0)
    expected["checkpointer"] = agent.q_values(OBSERVATIONS).numpy().tolist()

    options = {"network": [4], "seed": 0, "progress": False}
    fits = {
        "classes.npz": bnn.fit_dp(X, np.where(X > 0.5, "high", "low"), num_members=3, **options),
        "smc.npz": bnn.fit_smc(
            X, 3 * X, num_particles=4, num_moves=5, num_final_moves=20, **options
        ),
    }
    for name, fit in fits.items():
        fit.save(folder / name)
        expected[name] = fit.functions(X).numpy().tolist()
    (folder / "expected.json").write_text(json.dumps(expected), encoding="utf-8")
    make_newer.write(folder / "newer")
    make_stateful.write(folder / "stateful")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
