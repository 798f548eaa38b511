"""Tasks in which a wasted step costs nothing."""

import numpy as np
import pytest
import tensorflow as tf
from tfp_dprl.agents._smc.mazes import MazeDetector
from tfp_dprl.agents._smc.trail import Trail

from tests.support import FIRST, MID, episode, specs, step_of
from tfp_dprl.agents import SmcDqnAgent
from tfp_dprl.rl.transitions import Transition

WALL = (1, 0, 1, 1)  # State, reward, discount, next state.


@pytest.mark.parametrize(
    ("steps", "is_maze"),
    [
        ([WALL], True),
        ([WALL, (1, -1, 1, 2), (2, 5, 0, 3)], True),
        ([(1, 0, 1, 2)], False),
        ([(1, 0, 0, 1)], False),
        ([WALL, (1, 1, 1, 2)], False),
        ([(1.5, 0, 1, 2), WALL], False),
    ],
    ids=["wall", "cost and goal", "no wall", "bandit", "gain on the way", "real-valued"],
)
def test_what_counts_as_a_maze(steps, is_maze):
    detector = MazeDetector()
    for step in steps:
        state, reward, discount, after = (tf.constant([x], tf.float32) for x in step)
        detector.observe(Transition(state[None], tf.constant([0]), reward, discount, after[None]))
    assert bool(detector.is_maze) == is_maze


def choices(trail, values, states, goes_on=True, is_maze=True):
    def choose(state):
        return trail.choose(
            tf.constant([values]),
            tf.constant([[state]]),
            lambda values: tf.argmax(values, 1, tf.int32),
            is_maze=tf.constant(is_maze),
            goes_on=tf.constant([goes_on]),
        )

    return [int(choose(state)[0]) for state in states]


def test_an_action_that_keeps_leading_back_gives_way_to_the_next_best():
    trail = Trail()
    assert choices(trail, [1.0, 0.7], [3, 4, 3, 4, 3, 4]) == [0, 0, 0, 0, 1, 1]  # 0.8² < 0.7
    assert choices(trail, [1.0, 0.9], [3, 3], goes_on=False) == [0, 0]
    assert choices(trail, [1.0, 0.9], [3, 3, 3], is_maze=False) == [0, 0, 0]


def test_repeating_a_costly_action_does_not_make_it_look_better():
    assert choices(Trail(), [-1.0, -1.1], [3] * 3) == [0, 0, 0]


@pytest.mark.parametrize("detect_mazes", [True, False])
def test_the_policy_leaves_a_wall_until_an_action_has_had_two_outcomes(detect_mazes):
    agent = SmcDqnAgent(*specs(), hidden_sizes=[16], detect_mazes=detect_mazes, seed=0)
    states = np.eye(3, dtype=np.float32)

    def actions_while_stuck():
        steps = [step_of(states[:1], kind) for kind in [FIRST] + [MID] * 30]
        return {int(agent.collect_policy.action(step).action[0]) for step in steps}

    for _ in range(3):
        agent.train(episode(states[[0, 0, 1]], [0, 1], [0, 1]))
    assert len(actions_while_stuck()) == (2 if detect_mazes else 1)
    agent.train(episode(states[[0, 2, 1]], [0, 1], [0, 1]))
    assert len(actions_while_stuck()) == 1
