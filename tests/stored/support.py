"""The stored checkpoints, and what a migrated agent is held to."""

import functools
import json
import pathlib

import numpy as np
import tensorflow as tf

from tests.stored import make
from tfp_dprl import environments
from tfp_dprl.experiments import agent_table
from tfp_dprl.stored import _checkpoints, _migration

FOLDER = pathlib.Path(__file__).parent
TOLERANCE = 0.05  # The most that any value may be off, as a share of the old values' spread.


def new_agent(name, environment=None, **arguments):
    """As in the stored run of this name, but for `arguments`."""
    own, settings = make.RUNS[name]
    env = environments.load(environment or own)
    kind = agent_table.AGENTS[name].agent_type
    return kind(env.time_step_spec(), env.action_spec(), seed=1, **settings | arguments)


agent_of = functools.cache(new_agent)


def prefix_of(run):
    manifest = json.loads((run / "checkpoint/manifest.json").read_bytes())
    return run / "checkpoint" / manifest["prefix"]


def saved_agent(prefix):
    return _migration._find(_checkpoints.Checkpoint(str(prefix)), None)


def old_values(agent, prefix, **settings):
    return _migration.old_values(agent, saved_agent(prefix), settings)


def edited(prefix, folder, changes):
    """A copy of the checkpoint in which some of the agent's variables have other values."""
    reader = tf.train.load_checkpoint(str(prefix))
    tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    for name, value in changes.items():
        key = f"agent/{name}/.ATTRIBUTES/VARIABLE_VALUE"
        tensors[key] = np.asarray(value, tensors[key].dtype)
    tf.raw_ops.SaveV2(
        prefix=str(folder / "edited"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.constant, tensors.values())),
    )
    return folder / "edited"


def stored_transitions(agent):
    return agent.store.read(tf.range(agent.store.size))


def assert_agrees(agent, prefix, observations=None, tolerance=TOLERANCE, has_trained=False):
    """In values, and in greedy actions wherever the old margin is wider than the errors allowed."""
    if observations is None:
        observations = stored_transitions(agent).observation
    actions, policy = agent.policy.actions, agent.policy
    values = old_values(agent, prefix, hidden_sizes=[4])
    old = values(observations, actions.allowed(observations)).numpy()
    new = policy.members.mean(policy.members.encoder(tf.constant(observations))).numpy()
    most = tolerance * old.std()
    np.testing.assert_allclose(new, old, rtol=0, atol=most)
    if policy._lists_actions and not has_trained:  # After an update, the data decide `q_values`.
        draws = np.average(policy.q_values(observations), 0, policy.members.q_weights())
        np.testing.assert_allclose(draws, old, rtol=0, atol=most)
    if policy._lists_actions:
        step = tf.nest.map_structure(lambda _: tf.zeros(len(old)), agent.time_step_spec)
        greedy = policy.action(step._replace(observation=observations)).action.numpy()
        assert np.all(old.max(1) - old[range(len(old)), greedy] <= most)
