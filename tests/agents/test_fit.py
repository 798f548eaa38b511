"""Learning from logs."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import episode, specs, step_of
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent, _logs
from tfp_dprl.rl import Transition

STATES = np.eye(4, dtype=np.float32)


def chain(rows=400):
    """Action 2 goes on, for a cost of 1, and ends after state 3. Action 1 stays, for a cost of 2.

    Nobody tried 3, which would look best at an untrained value of 0, or at the prior's.
    """
    rng = np.random.default_rng(0)
    state, goes = rng.integers(4, size=rows), rng.integers(2, size=rows)
    following = state + goes
    return Transition(STATES[state], 1 + goes, goes - 2.0, following < 4, STATES[following % 4])


@pytest.mark.parametrize(
    "kind",
    [DpDqnAgent, *(pytest.param(k, marks=pytest.mark.slow) for k in (SmcDqnAgent, BootDqnAgent))],
)
@pytest.mark.slow
def test_fit_finds_the_values_and_shuns_the_untried_and_training_goes_on(kind):
    agent = kind(*specs((4,), actions=3, minimum=1), gamma=0.9, hidden_sizes=[32], seed=0)
    assert agent.fit(chain(), progress=False).loss < 0.1
    assert agent.store.num_transitions == 400
    np.testing.assert_array_equal(agent.policy.action(step_of(STATES)).action, 2)
    truth = -(1 - 0.9 ** np.arange(4, 0, -1)) / 0.1
    np.testing.assert_allclose(np.mean(agent.q_values(STATES, [2] * 4), 0), truth, atol=0.3)

    for _ in range(40):
        agent.train(episode(STATES[[0, 0]], [3], [5.0])._replace(action=np.int32([[3, 1]])))
    assert np.mean(agent.q_values(STATES[:1], [3])) > 4


@pytest.mark.slow
def test_fit_follows_a_rule_on_an_input_that_the_rewards_ignore_and_drops_the_others():
    seen, following, fresh = np.float32(np.random.default_rng(0).normal(size=[3, 400, 6]))
    rewards = np.random.default_rng(1).normal(size=400)
    agent = DpDqnAgent(*specs((6,)), seed=0)
    log = Transition(seen, np.int32(seen[:, 0] > 0), rewards, np.zeros(400), following)
    agent.fit(log, progress=False)
    assert np.mean(agent.policy.action(step_of(fresh)).action == (fresh[:, 0] > 0)) > 0.9
    penalties = agent.posterior.learner.encoder.input_scale.penalties().numpy()
    assert penalties[0] == 0 < penalties[1:].min()


@pytest.fixture(scope="module")
def untouched():
    return BootDqnAgent(*specs((4,), actions=3, minimum=1), num_members=2, seed=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, np.nan, 0]}, "reward must be finite, and is nan in row 1"),
        ({"action": [1, 1, 0]}, "action must be 1 to 3.* is 0 in row 2"),
        ({"action": [1, 1.5, 1]}, "whole numbers"),
        ({"action": ["a", "b", "c"]}, "must be numbers"),
        ({"discount": [1, 2, 1]}, "discount must be 0 to 1"),
        ({"observation": STATES[:3].T}, r"shape \(3, 4\)"),
        ({"next_observation": STATES[:2]}, "a row for each reward"),
        ({"reward": []}, "no transitions"),
    ],
)
def test_a_bad_log_is_named_and_changes_nothing(untouched, change, message):
    with pytest.raises(ValueError, match=message):
        untouched.fit(chain(3)._replace(**change))
    assert untouched.store.size == 0


def test_the_order_of_the_rows_does_not_matter(untouched):
    spec, actions = untouched.time_step_spec.observation, untouched.policy.actions
    backwards = tf.nest.map_structure(lambda x: x[::-1], chain())
    forms = [_logs.checked(log, spec, actions) for log in (chain(), backwards)]
    tf.nest.map_structure(np.testing.assert_array_equal, *forms)
