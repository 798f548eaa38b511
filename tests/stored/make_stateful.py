"""The stored things that 0.2.0 did not have. `make.py` writes them into a release's `stateful`."""

import numpy as np
import pandas as pd
import tensorflow as tf

from tests.stored.make_newer import VECTORS
from tests.support import FIRST, MID, episode, specs, step_of
from tfp_dprl import agents, bnn, export

CLAIMS = pd.DataFrame({"age": [20.0, 30, 40, 50, 60, 70], "years": [1.0, 2, 0.5, 3, 1, 2]})


def build(seed):
    small = {"hidden_sizes": [4], "num_members": 2}
    return agents.DpDqnAgent(*specs((2,)), memory=True, seed=seed, **small)


def values(agent):
    """Those of each step of an episode, given the steps before it."""
    state, found = agent.policy.get_initial_state(1), []
    for index, seen in enumerate(VECTORS):
        found.append(agent.q_values(seen[None], policy_state=state))
        state = agent.policy.action(step_of(seen[None], MID if index else FIRST), state).state
    return np.array(found)


def served(folder):
    """The states of 16 episodes of the Thompson export, which hold its draws and its actions."""
    model = tf.saved_model.load(str(folder / "thompson"))
    state = tf.zeros([16, model.state_size])
    for index, seen in enumerate(VECTORS):
        given = {"observation": np.tile(seen, [16, 1]), "seed": 16 * index + tf.range(16)}
        state = model.signatures["action"](policy_state=state, **given)["policy_state"]
    return state.numpy()


def write(folder):
    folder.mkdir()
    agent = build(0)
    agent.train(episode(VECTORS, [0, 1, 1], [0, 1, 2]))
    tf.train.Checkpoint(agent=agent).write(str(folder / "memory"))
    export.save_policy(agent.collect_policy, folder / "thompson", epsilon=0.5)

    options = {"likelihood": "poisson", "exposure": "years", "seed": 0, "progress": False}
    fit = bnn.fit_dp(CLAIMS, [0, 1, 0, 5, 2, 7], num_members=2, network=[4], **options)
    fit.save(folder / "counts.npz")
    expected = {"memory": values(agent), "thompson": served(folder)}
    np.savez(folder / "expected.npz", counts=fit.predict(CLAIMS).mean(), **expected)
