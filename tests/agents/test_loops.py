"""The loops that TF-Agents users have, with our agents in them."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers import dynamic_step_driver, py_driver
from tf_agents.environments import batched_py_environment, parallel_py_environment, suite_gym
from tf_agents.networks import q_network
from tf_agents.policies import py_tf_eager_policy, random_tf_policy
from tf_agents.system import system_multiprocessing
from tf_agents.train import actor, learner
from tf_agents.trajectories import trajectory
from tf_agents.utils import common

from tests.support import buffer_for, episode_loop, in_tf, real_deep_sea, solved_episode
from tfp_dprl import environments
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

slow = pytest.mark.slow
BOTH = pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent])


def build(kind, environment, **kwargs):
    return kind(environment.time_step_spec(), environment.action_spec(), seed=0, **kwargs)


def greedy_return(agent, environment):
    policy = py_tf_eager_policy.PyTFEagerPolicy(agent.policy)
    step, total = environment.reset(), 0.0
    while not step.is_last():
        step = environment.step(policy.action(step).action)
        total += step.reward
    return total


@pytest.mark.parametrize(
    ("kind", "size", "limit"),
    [
        (DpDqnAgent, 20, 300),
        pytest.param(SmcDqnAgent, 10, 200, marks=pytest.mark.medium),
        pytest.param(SmcDqnAgent, 20, 400, marks=slow),
        pytest.param(BootDqnAgent, 8, 400, marks=slow),
    ],
)
def test_the_specs_alone_solve_deep_sea_with_the_episode_driver(kind, size, limit):
    environment = in_tf(real_deep_sea(size))
    agent = build(kind, environment)
    assert solved_episode(episode_loop(agent, environment), limit)
    assert greedy_return(agent, real_deep_sea(size)) > 0.9


@slow
def test_without_its_prior_the_agent_does_not_explore():
    environment = in_tf(real_deep_sea(20))
    agent = build(DpDqnAgent, environment, concentration=0)
    assert not solved_episode(episode_loop(agent, environment), 300)


@slow
@BOTH
def test_the_dqn_tutorials_loop_solves_deep_sea(kind):
    environment = in_tf(real_deep_sea(10))
    specs = environment.time_step_spec(), environment.action_spec()
    agent = kind(
        *specs,
        q_network=q_network.QNetwork(specs[0].observation, specs[1], fc_layer_params=(100, 50)),
        optimizer=tf.keras.optimizers.Adam(1e-3),
        train_step_counter=tf.Variable(0),
        replay_size=lambda: buffer.num_frames(),
        seed=0,
    )
    agent.initialize()
    buffer = buffer_for(agent, environment, 100_000)

    def collect_step(policy):
        step = environment.current_time_step()
        action = policy.action(step)
        following = environment.step(action.action)
        buffer.add_batch(trajectory.from_transition(step, action, following))
        return following.reward

    for _ in range(110):
        collect_step(random_tf_policy.RandomTFPolicy(*specs))
    samples = iter(buffer.as_dataset(sample_batch_size=64, num_steps=2))
    train, collect = common.function(agent.train), common.function(collect_step)

    def play():
        return [(collect(agent.collect_policy), train(next(samples)[0]))[0] for _ in range(11)]

    assert solved_episode(play, 800)
    assert agent.store.size == 0
    # It was the given network that learnt it.
    assert greedy_return(agent, real_deep_sea(10)) > 0.9
    greedy, start = agent.policy.members.greedy, environment.reset().observation
    assert greedy.function.network.num_parameters == 101 * 100 + 101 * 50 + 51 * 2
    learnt = agent.q_values(start)
    for tensor in greedy.head:
        tensor.assign(0 * tensor)
    assert np.max(np.abs(agent.q_values(start) - learnt)) > 0.05


@pytest.mark.parametrize("kind", [DpDqnAgent, pytest.param(SmcDqnAgent, marks=slow)])
@pytest.mark.slow
def test_the_step_driver_on_batched_environments(kind):
    batch = batched_py_environment.BatchedPyEnvironment([real_deep_sea(6) for _ in range(3)], False)
    environment = in_tf(batch)
    agent = build(kind, environment)
    buffer = buffer_for(agent, environment)
    driver = dynamic_step_driver.DynamicStepDriver(
        environment, agent.collect_policy, [buffer.add_batch], num_steps=12
    )
    run = common.function(driver.run)
    for _ in range(90):
        run()
        agent.train(buffer.gather_all())
        buffer.clear()
    assert agent.store.num_transitions >= 90 * 12 - 3
    assert greedy_return(agent, real_deep_sea(6)) > 0.9


@slow
def test_the_python_driver_on_parallel_environments():
    system_multiprocessing.enable_interactive_mode()
    environment = parallel_py_environment.ParallelPyEnvironment(
        [functools.partial(real_deep_sea, 6)] * 2
    )
    agent, frames = build(DpDqnAgent, environment), []
    policy = py_tf_eager_policy.PyTFEagerPolicy(agent.collect_policy, batch_time_steps=False)
    driver = py_driver.PyDriver(environment, policy, [frames.append], max_steps=12)
    step = environment.reset()
    for _ in range(80):
        step, _ = driver.run(step)
        agent.train(tf.nest.map_structure(lambda *x: np.stack(x, 1), *frames))
        frames.clear()
    environment.close()
    assert greedy_return(agent, real_deep_sea(6)) > 0.9


@slow
@BOTH
@pytest.mark.parametrize("replays", [False, True])
def test_actor_and_learner(kind, replays, tmp_path):
    environment, counter = real_deep_sea(3), tf.Variable(0, dtype=tf.int64)
    replay_size = (lambda: buffer.num_frames()) if replays else None
    agent = build(kind, environment, train_step_counter=counter, replay_size=replay_size)
    buffer = buffer_for(agent, in_tf(real_deep_sea(3)))
    add = buffer.add_batch
    collector = actor.Actor(
        environment,
        py_tf_eager_policy.PyTFEagerPolicy(agent.collect_policy, use_tf_function=True),
        counter,
        steps_per_run=3,
        observers=[lambda frame: add(tf.nest.map_structure(lambda x: np.array(x)[None], frame))],
    )

    def dataset():
        if replays:
            return buffer.as_dataset(sample_batch_size=32, num_steps=2)
        return tf.data.Dataset.range(1).repeat().map(lambda _: (buffer.gather_all(), ()))

    collector.run()
    trainer = learner.Learner(str(tmp_path), counter, agent, dataset)
    for _ in range(100):
        trainer.run(iterations=4 if replays else 1)
        if not replays:
            buffer.clear()
        collector.run()
    assert counter == (400 if replays else 100)
    assert greedy_return(agent, real_deep_sea(3)) > 0.9


@slow
@BOTH
def test_defaults_balance_gyms_cartpole(kind):
    environment, evaluation = in_tf(suite_gym.load("CartPole-v0")), suite_gym.load("CartPole-v0")
    environment.pyenv.envs[0].seed(0)
    evaluation.seed(1)
    agent = build(kind, environment)
    play = episode_loop(agent, environment)
    for _ in range(15):
        for _ in range(10):
            play()
        if np.mean([greedy_return(agent, evaluation) for _ in range(10)]) >= 195:
            return
    pytest.fail("The greedy policy never averaged 195.")


@slow
@BOTH
def test_learns_frozen_lake_with_the_defaults(kind):
    environment = environments.load("gym:FrozenLake-v1,is_slippery=false", seed=0)
    play = episode_loop(build(kind, environment), environment)
    returns = [np.sum(play()) for _ in range(120)]
    assert np.mean(returns[-30:]) > 0.7


@slow
@pytest.mark.parametrize("view", ["half", "dense"])
def test_the_defaults_solve_a_sea_whose_cells_are_not_one_hot(view):
    """Random play finds the goal once in 1,024 episodes."""
    environment = environments.load(
        f"gym:benchmarks.suite.tasks:Sea-v0,size=10,view={view}", seed=0
    )
    assert solved_episode(episode_loop(build(DpDqnAgent, environment), environment), 250)


@slow
@pytest.mark.parametrize("outlier", ["bad_reward_at", "bad_observation_at"])
def test_the_agent_recovers_from_one_wild_value(outlier):
    """The best return is about 18.6, and that of random play 4."""
    environment = environments.load(f"gym:benchmarks.suite.tasks:Reach-v0,{outlier}=500", seed=0)
    play = episode_loop(build(DpDqnAgent, environment), environment)
    returns = [np.sum(play()) for _ in range(150)]
    assert np.mean(returns[-90:]) > 16  # About one in twelve is optimistic, and scores nothing.
