"""Small specs, hand-made experience and loops that several test files share."""

import bsuite.environments.deep_sea
import numpy as np
import tensorflow as tf
from tf_agents.drivers import dynamic_episode_driver
from tf_agents.environments import dm_control_wrapper, tf_py_environment
from tf_agents.replay_buffers import tf_uniform_replay_buffer
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl.replay.frames import Frames

FIRST, MID, LAST = 0, 1, 2


def specs(observation=(3,), actions=2, dtype=tf.int32, minimum=0):
    if isinstance(observation, tuple) and all(isinstance(size, int) for size in observation):
        observation = tf.TensorSpec(observation, tf.float32)
    action = tensor_spec.BoundedTensorSpec([], dtype, minimum, minimum + actions - 1)
    return ts.time_step_spec(observation), action


def episode(observations, actions, rewards, last_discount=0.0):
    """`[1, steps + 1]` frames as a driver writes them; `observations` includes the last one."""
    steps = len(actions)
    frames = trajectory.Trajectory(
        step_type=np.int32([FIRST] + [MID] * (steps - 1) + [LAST]),
        observation=tf.nest.map_structure(np.asarray, observations),
        action=np.int32([*actions, 0]),
        policy_info=(),
        next_step_type=np.int32([MID] * (steps - 1) + [LAST, FIRST]),
        reward=np.float32([*rewards, 0]),
        discount=np.float32([1] * (steps - 1) + [last_discount, 1]),
    )
    return tf.nest.map_structure(lambda x: x[None], frames)


def as_frames(experience):
    fields = (getattr(experience, field) for field in Frames._fields)
    return tf.nest.map_structure(tf.constant, Frames(*fields))


def in_a_row(episodes):
    return tf.nest.map_structure(lambda *x: np.concatenate(x, 1), *episodes)


def random_episode(rng, states=3, steps=4):
    observations = np.eye(states, dtype=np.float32)[rng.integers(states, size=steps + 1)]
    return episode(observations, rng.integers(2, size=steps), rng.integers(2, size=steps))


def step_of(observation, step_type=FIRST):
    count = len(tf.nest.flatten(observation)[0])
    observation = tf.nest.map_structure(tf.constant, observation)
    return ts.TimeStep(tf.fill([count], step_type), tf.zeros(count), tf.ones(count), observation)


def real_deep_sea(size, seed=0):
    """bsuite's own Deep Sea, through TF-Agents' own wrapper."""
    raw = bsuite.environments.deep_sea.DeepSea(size, seed=seed, mapping_seed=seed)
    return dm_control_wrapper.DmControlWrapper(raw)


def in_tf(environment):
    return tf_py_environment.TFPyEnvironment(environment)


def buffer_for(agent, environment, length=1000):
    return tf_uniform_replay_buffer.TFUniformReplayBuffer(
        agent.collect_data_spec, environment.batch_size, length
    )


def episode_loop(agent, environment):
    """A `tf.function` that collects one episode and trains on it, and returns its rewards."""
    buffer = buffer_for(agent, environment)
    driver = dynamic_episode_driver.DynamicEpisodeDriver(
        environment, agent.collect_policy, [buffer.add_batch]
    )

    @tf.function(autograph=False)
    def run():
        driver.run()
        experience = buffer.gather_all()
        agent.train(experience)
        buffer.clear()
        return experience.reward

    return run


def solved_episode(play, limit):
    """The first episode at which 40 of the last 50 calls of `play` reached Deep Sea's goal."""
    goals = []
    while len(goals) < limit:
        goals.append(np.max(play()) > 0.5)
        if sum(goals[-50:]) >= 40:
            return len(goals)
    return None


def operations(concrete_function):
    """The type of every operation in a graph, and in the functions that it calls."""
    graph = concrete_function.graph.as_graph_def()
    nodes = [*graph.node, *(n for function in graph.library.function for n in function.node_def)]
    return {node.op for node in nodes}
