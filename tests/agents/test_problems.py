"""Kinds of observation, action and episode."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.bandits.environments import stationary_stochastic_py_environment
from tf_agents.drivers import dynamic_step_driver
from tf_agents.networks import q_network
from tf_agents.specs import tensor_spec
from tf_agents.utils import common

from tests.support import FIRST, MID, buffer_for, episode, in_tf, specs, step_of
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

slow = pytest.mark.slow
BOTH = pytest.mark.parametrize("kind", [DpDqnAgent, pytest.param(SmcDqnAgent, marks=slow)])
STATES = np.eye(3, dtype=np.float32)


def learns_the_cue(agent, observe, answers, episodes=60):
    """One-step episodes: `observe(cue)` is shown, and `answers[cue]` is rewarded."""
    seen = set()
    for index in range(episodes):
        cue = index % 2
        observations = tf.nest.map_structure(lambda x: np.stack([x, x]), observe(cue))
        first = tf.nest.map_structure(lambda x: x[:1], observations)
        action = agent.collect_policy.action(step_of(first)).action.numpy().item()
        agent.train(episode(observations, [action], [action == answers[cue]]))
        seen.add((cue, action))
    both = tf.nest.map_structure(lambda *x: np.stack(x), observe(0), observe(1))
    assert agent.policy.action(step_of(both)).action.numpy().tolist() == answers
    return seen


@BOTH
@pytest.mark.slow
def test_nested_observations_masks_and_int64_actions(kind):
    spec = {
        "parts": (
            tf.TensorSpec([2], tf.float64),
            tensor_spec.BoundedTensorSpec([], tf.int64, 1, 2),
        ),
        "mask": tf.TensorSpec([3], tf.bool),
    }
    agent = kind(
        *specs(spec, actions=3, dtype=tf.int64, minimum=5),
        seed=0,
        observation_and_action_constraint_splitter=lambda o: (o["parts"], o["mask"]),
    )
    masks = np.array([[True, True, False], [False, True, True]])
    seen = learns_the_cue(
        agent,
        lambda cue: {"parts": (np.array([0.5, 300 * cue]), np.int64(1 + cue)), "mask": masks[cue]},
        [6, 7],
    )
    assert not seen & {(0, 7), (1, 5)}


@slow
@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent])
@pytest.mark.parametrize("convolutional", [False, True])
def test_uint8_images(kind, convolutional):
    step, action = specs(tensor_spec.BoundedTensorSpec([6, 6, 1], tf.uint8, 0, 255))
    network = q_network.QNetwork(
        step.observation, action, tf.keras.layers.Rescaling(1 / 255), None, [(4, 3, 1)], [16]
    )
    agent = kind(step, action, network if convolutional else None, seed=0)
    pictures = np.random.default_rng(0).integers(256, size=[2, 6, 6, 1], dtype=np.uint8)
    learns_the_cue(agent, lambda cue: pictures[cue], [1, 0])


@slow
@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent])
def test_a_contextual_bandit(kind):
    rng = np.random.default_rng(0)
    environment = in_tf(
        stationary_stochastic_py_environment.StationaryStochasticPyEnvironment(
            lambda: rng.uniform(-1, 1, [4, 2]).astype(np.float32),
            [lambda x, sign=sign: sign * x[0] + rng.normal(0, 0.1) for sign in (1, -1)],
            batch_size=4,
        )
    )
    agent = kind(environment.time_step_spec(), environment.action_spec(), seed=0)
    buffer = buffer_for(agent, environment)
    run = common.function(
        dynamic_step_driver.DynamicStepDriver(
            environment, agent.collect_policy, [buffer.add_batch], num_steps=4
        ).run
    )
    for _ in range(80):
        run()
        agent.train(buffer.gather_all())
        buffer.clear()
    assert agent.store.num_transitions == 320
    contexts = np.float32([[0.7, 0.2], [0.4, -0.5], [-0.4, 0.5], [-0.7, -0.2]])
    assert agent.policy.action(step_of(contexts)).action.numpy().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "kind", [BootDqnAgent, *(pytest.param(k, marks=slow) for k in (DpDqnAgent, SmcDqnAgent))]
)
@pytest.mark.parametrize("ends", [True, False], ids=["time limit", "endless"])
@pytest.mark.slow
def test_episodes_that_do_not_terminate_bootstrap(kind, ends):
    """A reward of 1 for ever is worth 1 / (1 - gamma), times `reward_scale_factor`."""
    settings = {"gamma": 0.75, "reward_scale_factor": 0.5, "redraw_period": 16}
    agent = kind(*specs(actions=1), seed=0, **settings)
    walk = episode(STATES[[0] * 4], [0] * 3, [1] * 3, last_discount=1.0)
    if not ends:
        walk = walk._replace(
            step_type=np.int32([[MID] * 4]),
            next_step_type=np.int32([[MID] * 4]),
            reward=np.ones([1, 4], np.float32),
        )
    for _ in range(200):
        agent.train(walk)
    assert np.mean(agent.q_values(STATES[:1])) == pytest.approx(2, abs=0.1)


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_small_reward_by_the_start_does_not_end_the_search(seed):
    grid = np.array([list(row) for row in ["S.c#..", ".#.#..", ".#.#.#", ".....#", "###..T"]])
    cell_spec = tensor_spec.BoundedTensorSpec([], tf.int64, 0, grid.size - 1)
    agent = DpDqnAgent(*specs(cell_spec, actions=4), seed=seed)

    def play(act):
        cells, actions, rewards, state = [0], [], [], agent.collect_policy.get_initial_state(1)
        while len(actions) < 50 and not any(rewards):
            action, state = act(step_of(np.int64(cells[-1:]), MID if actions else FIRST), state)
            actions.append(int(action[0]))
            move = [(-1, 0), (0, 1), (1, 0), (0, -1)][actions[-1]]
            place = np.add(np.unravel_index(cells[-1], grid.shape), move)
            cell = np.ravel_multi_index(place, grid.shape, mode="clip")
            cells.append(cells[-1] if grid.flat[cell] == "#" else cell)
            rewards.append({"c": 0.1, "T": 1.0}.get(grid.flat[cells[-1]], 0.0))
        return episode(np.int64(cells), actions, rewards, last_discount=float(not any(rewards)))

    explore = common.function(lambda step, state: agent.collect_policy.action(step, state)[:2])
    for _ in range(80):
        agent.train(play(explore))
    assert np.sum(play(lambda step, state: (agent.policy.action(step).action, state)).reward) == 1
