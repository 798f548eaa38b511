"""What learning from images costs, and how a torso's features drift. Linux only.

    python -m benchmarks.costs.images [step] [memory] [drift]

step    CPU time for a step on 84x84x4 frames, beside stock DqnAgent with the same torso
memory  the peak over 100,000 such steps and a checkpoint, above the process before them
drift   counts of MinAtar Breakout's states, if they were taken from the torso's features
"""

import argparse
import itertools
import os
import pathlib
import resource
import statistics
import tempfile
import time

import numpy as np
import psutil
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.sequential import Sequential
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl import agents, experiments
from tfp_dprl.experiments.run_folders import checkpoints, config
from tfp_dprl.experiments.run_folders.training import Training

SPECS = (
    ts.time_step_spec(tensor_spec.BoundedTensorSpec([84, 84, 4], tf.uint8, 0, 255)),
    tensor_spec.BoundedTensorSpec([], tf.int32, 0, 5),
)
BATCH, UPDATES, LENGTH = 128, 16, 50  # Our defaults with a torso: 16 updates in 50 steps.
layers = tf.keras.layers


def episode(rng, steps):
    """Of noise, so that no two frames are equal."""
    frames = rng.integers(256, size=[steps + 4, 84, 84], dtype=np.uint8)
    step_types = np.int32([[0] + [1] * (steps - 1) + [2, 0]])
    return trajectory.Trajectory(
        step_type=step_types[:, :-1],
        observation=np.stack([frames[i : i + steps + 1] for i in range(4)], -1)[None],
        action=rng.integers(6, size=[1, steps + 1], dtype=np.int32),
        policy_info=(),
        next_step_type=step_types[:, 1:],
        reward=rng.random([1, steps + 1], np.float32),
        discount=np.float32([[1] * (steps - 1) + [0, 1]]),
    )


def torso_layers():
    return [
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 8, 4, activation="relu"),
        layers.Conv2D(32, 4, 2, activation="relu"),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
    ]


def stock():
    """Returns the collect policy, and what learns from an episode."""
    network = Sequential([*torso_layers(), layers.Dense(128, activation="relu"), layers.Dense(6)])
    agent = DqnAgent(*SPECS, network, tf.keras.optimizers.Adam(1e-3), target_update_period=4)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 1, 1000)

    @tf.function
    def add(frame):
        buffer.add_batch(frame)

    update = tf.function(lambda: agent.train(buffer.get_next(BATCH, 2)[0]))

    def learn(frames):
        for i in range(LENGTH + 1):
            add(tf.nest.map_structure(lambda x, i=i: x[:, i], frames))
        for _ in range(UPDATES):
            update()

    return agent.collect_policy, learn


def ours(kind):
    """With `min_steps`, since by default an update makes more steps while there are few data."""
    pace = {"steps_per_transition": UPDATES / LENGTH, "min_steps": UPDATES}
    agent = kind(
        *SPECS, torso=tf.keras.Sequential(torso_layers()), batch_size=BATCH, seed=0, **pace
    )
    return agent.collect_policy, agent.train


def step():
    """The agents take turns. The median is of episodes 5 to 7, in which none is rescaled."""
    kinds = [agents.DpDqnAgent, agents.SmcDqnAgent, agents.BootDqnAgent]
    loops = {"DqnAgent": stock(), **{kind.__name__: ours(kind) for kind in kinds}}
    loops = {name: (tf.function(policy.action), learn) for name, (policy, learn) in loops.items()}
    rng, seconds = np.random.default_rng(0), {name: [] for name in loops}
    for frames, (name, (act, learn)) in itertools.product(
        [episode(rng, LENGTH) for _ in range(7)], loops.items()
    ):
        start = time.process_time()
        for i in range(LENGTH):
            act(ts.TimeStep(*(x[:, i] for x in (frames[0], frames[5], frames[6], frames[1]))))
        learn(frames)
        seconds[name].append((time.process_time() - start) / LENGTH)
    medians = {name: statistics.median(times[4:]) for name, times in seconds.items()}
    print("| | ms a step | Against `DqnAgent` |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| `{name}` | {1000 * median:.1f} | {median / medians['DqnAgent']:.2f} |")


def memory(chunk):
    """With few gradient steps, which take time and no more memory."""
    few = {"steps_per_transition": 0.008, "min_steps": 8, "refit_period": 1000}
    agent = agents.DpDqnAgent(*SPECS, seed=0, **few)
    rng, idle = np.random.default_rng(0), psutil.Process().memory_info().rss
    starts = range(0, 1000, chunk)
    with tempfile.TemporaryDirectory() as folder:
        for count in range(1, 101):
            frames = episode(rng, 1000)
            for part in map(slice, starts, [*starts[1:], None]):
                agent.train(tf.nest.map_structure(lambda x, part=part: x[:, part], frames))
            if count in (50, 99, 100):
                checkpoints.save(pathlib.Path(folder), tf.train.Checkpoint(agent=agent), {})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{int(agent.store.size):,} rows: {(peak - idle) / 2**20:,.0f} MiB above idle")


def drift():
    """Counts the first 2,000 steps once, and asks about those very states after 2,000 more."""
    run = experiments.RunConfig("dp-dqn", "gym:benchmarks.suite.tasks:MinAtar-v0,game=breakout")
    with Training(config.describe(run), summaries=False) as training:
        agent, looks = training.agent, []
        for steps in (2100, 4100):
            while agent.data.seen < steps:
                training.advance()
            if not looks:
                states = agent.store.read(tf.range(agent.store.size)).observation
            torso = agent.policy.members.encoder.torso
            looks.append(torso(states, torso.tensors).numpy().astype(float))
    inverse = np.linalg.inv(looks[0].T @ looks[0] + 1e-3 * np.eye(looks[0].shape[1]))
    then, now = (1 / np.sum(features @ inverse * features, 1) for features in looks)
    low, median, high = np.quantile(now / then, [0.1, 0.5, 0.9])
    print(f"Counts become {median:.2g} of what they were; 80% lie from {low:.2g} to {high:.2g}")


def main():
    parts = {part.__name__: part for part in (memory, step, drift)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument(
        "--chunk",
        type=int,
        default=LENGTH,
        help="steps in a call of train, in memory (as in a run)",
    )
    options = parser.parse_args()
    parts["memory"] = lambda: memory(options.chunk)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name, part in parts.items():  # In this order, since a process has one peak.
        if name in options.parts:
            part()


if __name__ == "__main__":
    main()
