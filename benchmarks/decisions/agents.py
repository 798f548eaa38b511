"""The library's agents on known tasks."""

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step

from benchmarks.suite import agent_player
from tfp_dprl.experiments import agent_table


def build(name, task, seed, **more):
    if not task.allowed.all():
        more["observation_and_action_constraint_splitter"] = _split
    settings = {key: more.pop(key) for key in ("concentration", "max_loss") if key in more}
    return agent_player.build(
        name, agent_table.resolve(name, None, settings), task.make(), seed, **more
    )


def _split(seen):
    return {key: x for key, x in seen.items() if key != "action_mask"}, seen["action_mask"]


def greedy_policy(agent, task):
    """As a table."""
    step = time_step.restart(tf.nest.map_structure(tf.constant, task.observations), len(task.start))
    return task.only(agent.policy.action(step).action.numpy())


def episodes(agent, environment, seed):
    """Trains, and yields each episode's plain return."""
    player, seen = agent_player.AgentPlayer(agent, 1), environment.reset(seed=seed)[0]
    while True:
        player.begin(seen)
        total, is_over = 0.0, False
        while not is_over:
            seen, reward, *ends, info = environment.step(player.act())
            player.observe(seen, float(reward), *ends)
            total, is_over = total + info["plain_reward"], any(ends)
        yield total
        seen = environment.reset()[0]


def stored(agent):
    rows = agent.store.read(np.arange(int(agent.store.size), dtype=np.int32))
    return tf.nest.map_structure(np.asarray, rows)
