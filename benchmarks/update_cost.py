"""Prints the seconds that an agent takes to learn from a 100-step episode of random vectors."""

import argparse
import statistics
import time

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step, trajectory

import tfp_dprl as dprl


def random_episode(rng, steps, width):
    step_types = np.int32([[0] + [1] * (steps - 1) + [2, 0]])
    return trajectory.Trajectory(
        step_type=step_types[:, :-1],
        observation=rng.random([1, steps + 1, width], np.float32),
        action=rng.integers(2, size=[1, steps + 1], dtype=np.int32),
        policy_info=(),
        next_step_type=step_types[:, 1:],
        reward=rng.random([1, steps + 1], np.float32),
        discount=np.ones([1, steps + 1], np.float32),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=["DpDqnAgent", "SmcDqnAgent"])
    for name in ("members", "transitions", "width"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()

    agent = getattr(dprl.agents, options.agent)(
        time_step.time_step_spec(tf.TensorSpec([options.width])),
        tensor_spec.BoundedTensorSpec([], tf.int32, 0, 1),
        seed=0,
        num_members=options.members,
    )
    rng, seconds = np.random.default_rng(0), []
    for _ in range(2):
        agent.train(random_episode(rng, 100, options.width))
    agent.store.add(
        dprl.rl.Transition(
            tf.random.uniform([options.transitions, options.width]),
            tf.zeros([options.transitions], tf.int32),
            tf.random.uniform([options.transitions]),
            tf.ones([options.transitions]),
            tf.random.uniform([options.transitions, options.width]),
        )
    )
    for _ in range(3):
        experience, start = random_episode(rng, 100, options.width), time.perf_counter()
        agent.train(experience)
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds))


if __name__ == "__main__":
    main()
