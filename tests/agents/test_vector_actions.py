"""Agents on continuous and multi-part actions, where the best action is known."""

import json
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from ai_edge_litert.interpreter import Interpreter
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tests.support import FIRST, LAST, step_of
from tfp_dprl import cli, experiments, export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

slow = pytest.mark.slow
STEP = ts.time_step_spec(tf.TensorSpec([2]))
BOX = BoundedTensorSpec([2], tf.float32, [-1, 0], [1, 4])
GRID = BoundedTensorSpec([2], tf.int64, [-3, 0], [3, 8])
POINTS = np.random.default_rng(1).uniform(0.1, 0.9, [50, 2]).astype(np.float32)


def ideal(observation, spec):
    return spec.minimum + observation * (spec.maximum - spec.minimum)


def reward_of(observation, action, spec):
    return 1 - 4 * np.sum(
        ((action - spec.minimum) / (spec.maximum - spec.minimum) - observation) ** 2, 1
    )


def bandit_steps(spec, rng, count):
    """`[count, 2]` frames: a random action that ends its episode, and the boundary."""
    observation = rng.uniform(size=[count, 2]).astype(np.float32)
    draw = (
        rng.uniform if spec.dtype.is_floating else lambda a, b, size: rng.integers(a, b + 1, size)
    )
    action = draw(spec.minimum, spec.maximum, [count, 2]).astype(spec.dtype.as_numpy_dtype)
    types = np.tile(np.int32([FIRST, LAST]), [count, 1])
    return trajectory.Trajectory(
        step_type=types,
        observation=np.stack([observation] * 2, 1),
        action=np.stack([action] * 2, 1),
        policy_info=(),
        next_step_type=types[:, ::-1],
        reward=np.float32(reward_of(observation, action, spec)[:, None] * [1, 0]),
        discount=np.tile(np.float32([0, 1]), [count, 1]),
    )


def trained(kind, spec, **options):
    agent, rng = kind(STEP, spec, seed=0, **options), np.random.default_rng(0)
    for _ in range(12):
        steps = bandit_steps(spec, rng, 150)
        agent.train(tf.nest.map_structure(lambda x: x.reshape(1, -1, *x.shape[2:]), steps))
    return agent


def check_is_near_ideal(agent, spec):
    action = agent.policy.action(step_of(POINTS)).action.numpy()
    assert action.dtype == spec.dtype.as_numpy_dtype
    assert reward_of(POINTS, action, spec).mean() > 0.95  # A random action gets about -0.2.
    asked = np.roll(action, 1, 0)
    values = np.mean(agent.q_values(POINTS, asked), 0)
    assert np.abs(values - reward_of(POINTS, asked, spec)).mean() < 0.12
    assert np.corrcoef(values, reward_of(POINTS, asked, spec))[0, 1] > 0.9


@pytest.fixture(scope="module")
def agent():
    return trained(DpDqnAgent, BOX)


def test_it_finds_the_best_action_between_the_bins(agent):
    check_is_near_ideal(agent, BOX)
    greedy, shifted = (
        np.median(np.abs((policy.action(step_of(POINTS)).action - ideal(POINTS, BOX)) / [2, 4]))
        for policy in (agent.policy, agent.collect_policy)
    )
    assert greedy < 0.03  # The nearest of five bins would give 0.06.
    assert 1.5 * greedy < shifted < 0.05


@slow
@pytest.mark.parametrize(
    ("kind", "spec"), [(SmcDqnAgent, BOX), (BootDqnAgent, BOX), (DpDqnAgent, GRID)]
)
def test_so_do_the_other_agents_and_a_vector_of_integers(kind, spec):
    check_is_near_ideal(trained(kind, spec), spec)


@slow
@pytest.mark.parametrize(("kind", "spec"), [(DpDqnAgent, BOX), (SmcDqnAgent, GRID)])
def test_so_does_the_loop_that_samples_a_replay_buffer(kind, spec):
    agent, rng = kind(STEP, spec, seed=0, replay_size=lambda: 10_000), np.random.default_rng(0)
    for _ in range(1500):
        agent.train(bandit_steps(spec, rng, 128))
    check_is_near_ideal(agent, spec)


def test_bad_actions_are_named(agent):
    inside = np.tile(np.float32([0, 1]), [50, 1])
    for actions, reason in [
        (None, r"q_values\(observations, actions\)"),
        (inside[:, 0], "Expected actions of shape"),
        (inside[:1], "1 actions for 50 observations"),
        (inside - 2, "outside the action spec"),
        (inside * np.nan, "outside the action spec"),
    ]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=reason):
            agent.q_values(POINTS, actions)
    steps = tf.nest.map_structure(lambda x: x[:1], bandit_steps(BOX, np.random.default_rng(0), 1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the action spec"):
        agent.train(steps._replace(action=steps.action * np.nan))


@pytest.mark.medium
def test_exports_act_and_value_as_the_agent_does(agent, tmp_path):
    action = agent.policy.action(step_of(POINTS)).action.numpy()
    export.save_policy(agent.collect_policy, tmp_path / "thompson")
    served = tf.saved_model.load(str(tmp_path / "thompson"))
    found = served.signatures["action"](
        observation=POINTS, policy_state=tf.ones(50, tf.int32), seed=tf.range(50)
    )
    np.testing.assert_allclose(found["action"], action, atol=0.3)
    values = np.mean(agent.q_values(POINTS, action), 0)
    found = served.signatures["q_values"](observation=POINTS, action=action)
    np.testing.assert_allclose(found["mean"], values, atol=1e-4)

    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    lite = Interpreter(str(tmp_path / "policy.tflite"))
    act, value = map(lite.get_signature_runner, ["action", "q_values"])
    np.testing.assert_allclose(act(observation=POINTS[:1])["action"], action[:1], atol=1e-3)
    found = value(observation=POINTS[:1], action=action[:1])["mean"]
    np.testing.assert_allclose(found, values[:1], atol=1e-3)


def test_a_vector_of_integers_converts_to_tflite(tmp_path):
    agent = BootDqnAgent(STEP, GRID, seed=0)
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    act = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner("action")
    found = [act(observation=x[None])["action"][0] for x in 9 * POINTS - 4]
    np.testing.assert_array_equal(found, agent.policy.action(step_of(9 * POINTS - 4)).action)


@slow
def test_prior_actions_say_which_untried_actions_are_worth_trying():
    spec = BoundedTensorSpec([1], tf.float32, -1, 1)
    steps = bandit_steps(BOX, np.random.default_rng(0), 100)
    steps = steps._replace(action=0 * steps.action[..., :1], reward=0 * steps.reward)
    for side in (-1.0, 1.0):
        near_the_bound = tfp.distributions.Normal([side], 0.05)
        agent = DpDqnAgent(STEP, spec, seed=0, prior_actions=near_the_bound)
        agent.train(tf.nest.map_structure(lambda x: x.reshape(1, -1, *x.shape[2:]), steps))
        assert np.median(side * agent.collect_policy.action(step_of(POINTS)).action) > 0.7


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (tfp.distributions.Normal(0.0, 1.0), "the action spec's shape"),
        (tfp.distributions.Normal([9.0, 9.0], 0.1), "within the action spec's range"),
        ([0.0, 1.0], "must be a TFP distribution"),
    ],
)
def test_prior_actions_that_do_not_fit_are_refused(source, reason):
    with pytest.raises(ValueError, match=reason):
        DpDqnAgent(STEP, BOX, prior_actions=source)


class Lock(gymnasium.Env):
    """Pays 1 for an odd number of flags, which no sum over the flags can express."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.MultiBinary(3)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(action.sum() % 2) - 0.1 * float(action.sum()), True, False, {}


gymnasium.register("Lock-v0", Lock, disable_env_checker=True)


@slow
def test_a_few_flags_are_valued_together(tmp_path):
    experiments.run(experiments.RunConfig("dp-dqn", "gym:Lock-v0", episodes=100), tmp_path)
    assert pd.read_csv(tmp_path / "episodes.csv")["return"][-20:].median() == pytest.approx(0.9)


PLAY_PENDULUM = """
import json, sys, gymnasium, tensorflow as tf
policy, env = tf.saved_model.load(sys.argv[1]), gymnasium.make("Pendulum-v1")
returns = []
for seed in range(10):
    observation, total = env.reset(seed=seed)[0], 0
    for _ in range(200):
        action = policy.signatures["action"](observation=observation[None])["action"].numpy()[0]
        assert env.action_space.contains(action)
        observation, reward, *_ = env.step(action)
        total += reward
    returns.append(float(total))
wild = policy.signatures["action"](observation=1e6 * tf.random.normal([1000, 3], seed=0))["action"]
assert float(tf.reduce_max(tf.abs(wild))) <= 2
assert not {"tfp_dprl", "tf_agents", "tensorflow_probability"} & set(sys.modules)
print(json.dumps(returns))
"""


@slow
def test_a_resumed_run_exports_a_policy_that_swings_up_with_tensorflow_alone(tmp_path):
    command = ["run", "dp-dqn", "gym:Pendulum-v1", "--out", str(tmp_path), "--steps"]
    assert cli.main([*command, "4100"]) == cli.main([*command, "10000", "--resume"]) == 0
    assert list(pd.read_csv(tmp_path / "episodes.csv")["steps"]) == [200] * 50
    python = os.environ.get("NEWEST_PYTHON", sys.executable)
    output = subprocess.check_output([python, "-c", PLAY_PENDULUM, tmp_path / "policy"], text=True)
    assert np.mean(json.loads(output.splitlines()[-1])) > -300  # Random play gets about -1,200.
