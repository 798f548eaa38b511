"""The CPU time of each thing that a user does with an agent, on a small and a large task.

    python -m benchmarks.costs.interfaces small
    python -m benchmarks.costs.interfaces large
    .venv-peers/bin/python -m benchmarks.costs.interfaces small --peer

Nothing was tuned on either task. Run it on one thread.
"""

import argparse
import contextlib
import io
import tempfile
import time

import gymnasium
import numpy as np

SIZES = {"small": (6, 3), "large": (1000, 18)}
STEPS, CALLS = 1000, 500


class Drift(gymnasium.Env):
    """Sensors that wander, and pay for naming the highest of the first few."""

    def __init__(self, sensors, actions):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, [sensors])
        self.action_space = gymnasium.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return self._state, {}

    def step(self, action):
        reward = float(self._state[action])
        shock = self.np_random.standard_normal(self._state.shape, np.float32)
        self._state = 0.95 * self._state + 0.3 * shock
        return self._state, reward, False, False, {}


gymnasium.register("Drift-v0", Drift, max_episode_steps=50)


@contextlib.contextmanager
def timed(name, count=1):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        yield
    print(f"| {name} | {1000 * (time.process_time() - start) / count:,.2f} ms |", flush=True)


def ours(sensors, actions, folder):
    with timed("Import"):
        import tensorflow as tf
        from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
        from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
        from tf_agents.utils import common

        from tfp_dprl import agents, cli, environments, experiments, export

    name = f"gym:Drift-v0,sensors={sensors},actions={actions}"
    env = environments.load(name)
    with timed("Construct"):
        agent = agents.DpDqnAgent(env.time_step_spec(), env.action_spec(), seed=0)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=50)
    collect = common.function(driver.run)

    def episode():
        collect()
        agent.train(buffer.gather_all())
        buffer.clear()

    with timed("First episode, in a TF-Agents loop"):
        episode()
    with timed("A step, in that loop", STEPS):
        for _ in range(STEPS // 50):
            episode()
    with timed("A step, in `experiments.train`", STEPS):
        experiments.train(agent, name, steps=STEPS, progress=False)
    observation = env.reset().observation
    with timed("`q_values` after training"):
        agent.q_values(observation)
    with timed("Checkpoint"):
        common.Checkpointer(f"{folder}/checkpoint", agent=agent).save(0)
    with timed("Construct and restore"):
        again = agents.DpDqnAgent(env.time_step_spec(), env.action_spec(), seed=0)
        common.Checkpointer(f"{folder}/checkpoint", agent=again)
    with timed("Export"):
        export.save_policy(agent.policy, f"{folder}/policy")
    with timed("Load the export"):
        model = tf.saved_model.load(f"{folder}/policy")
        model.signatures["action"](observation=observation)
    with timed("A served call", CALLS):
        for _ in range(CALLS):
            model.signatures["action"](observation=observation)
    command = ["run", "dp-dqn", name, "--out", f"{folder}/run", "--steps"]
    with timed("`tfp-dprl run` for 100 steps, without imports"):
        cli.main([*command, "100"])
    with timed("`--resume` for 100 more"):
        cli.main([*command, "200", "--resume"])
    with timed("`tfp-dprl evaluate`"):
        cli.main(["evaluate", f"{folder}/run"])


def peer(sensors, actions, folder):
    """Stable-Baselines3's DQN with a network like ours, and as many gradient steps."""
    with timed("Import"):
        import stable_baselines3

    env = gymnasium.make("Drift-v0", sensors=sensors, actions=actions)
    options = {"train_freq": 1, "learning_starts": 0, "batch_size": 128, "buffer_size": 10_000}
    with timed("Construct"):
        agent = stable_baselines3.DQN(
            "MlpPolicy", env, policy_kwargs={"net_arch": [128, 128]}, **options
        )
    with timed("First episode"):
        agent.learn(50)
    with timed("A step", STEPS):
        agent.learn(STEPS, reset_num_timesteps=False)
    with timed("Checkpoint"):
        agent.save(f"{folder}/agent")
        agent.save_replay_buffer(f"{folder}/buffer")
    with timed("Construct and restore"):
        stable_baselines3.DQN.load(f"{folder}/agent").load_replay_buffer(f"{folder}/buffer")
    observation, _ = env.reset()
    with timed("A served call", CALLS):
        for _ in range(CALLS):
            agent.predict(observation, deterministic=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (peer if options.peer else ours)(*SIZES[options.size], folder)


if __name__ == "__main__":
    main()
