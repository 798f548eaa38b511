"""What a person decides with: draws, counts, late feedback, prior rows and careful exploring."""

import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from benchmarks.decisions import agents, cases, fits, intervals, known
from tests.support import specs, step_of
from tfp_dprl import export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent
from tfp_dprl.rl import Transition

slow = pytest.mark.slow
TABLE = specs(BoundedTensorSpec([], tf.int32, 0, 2), actions=3)
STATES = np.arange(3, dtype=np.int32)


def pulls(states, actions, rewards):
    states, actions, rewards = np.broadcast_arrays(states, actions, rewards)
    return Transition(states, actions, rewards, np.zeros(len(rewards)), states)


@pytest.mark.medium
def test_late_feedback_gives_counts_and_draws_in_python_in_a_graph_and_in_an_export(tmp_path):
    rng, agent = np.random.default_rng(0), DpDqnAgent(*TABLE, seed=0)
    first, second = rng.normal(5, 2, 100), rng.normal(3, 1, 50)
    agent.train(pulls(0, 0, first))
    ask = tf.function(agent.q_values)
    assert ask(STATES).shape == [128, 3, 3]
    tf.function(agent.train)(tf.nest.map_structure(tf.constant, pulls(1, 2, second)))
    assert agent.train_step_counter == 2
    np.testing.assert_allclose(agent.visits(STATES), [[100, 0, 0], [0, 0, 50], [0] * 3], atol=1e-3)

    draws = ask(STATES).numpy()
    for own, rewards in ((draws[:, 0, 0], first), (draws[:, 1, 2], second)):
        assert own.mean() == pytest.approx(rewards.mean(), abs=0.05)
        assert own.std() == pytest.approx(scipy.stats.sem(rewards), rel=0.25)
    assert draws[:, 2].std(0).min() > 3 * draws[:, 0, 0].std()
    np.testing.assert_array_equal(
        draws.mean(0).argmax(1), agent.policy.action(step_of(STATES)).action
    )

    kept = agent.policy.frozen()
    agent.train(pulls(0, 0, first + 2))
    export.save_policy(agent.policy, tmp_path)
    served = tf.saved_model.load(str(tmp_path)).signatures["q_draws"](observation=STATES)["draws"]
    assert np.mean(served[0, :, 0]) == pytest.approx(first.mean() + 1, abs=0.05)
    np.testing.assert_allclose(kept.q_values(STATES), draws, atol=1e-4)


def test_what_cannot_be_done_is_named():
    rows = pulls(0, 0, [1.0])
    with pytest.raises(ValueError, match="no replay_size"):
        DpDqnAgent(*TABLE, replay_size=lambda: 1).train(rows)
    agent = BootDqnAgent(*TABLE)
    with pytest.raises(ValueError, match="keeps no counts"):
        agent.visits(STATES)
    with pytest.raises(ValueError, match="action must be 0 to 2"):
        agent.train(rows._replace(action=[3]))
    with pytest.raises(ValueError, match="concentration above 0"):
        DpDqnAgent(*TABLE, base_measure=rows, concentration=0)
    with pytest.raises(ValueError, match="max_loss"):
        DpDqnAgent(*TABLE, max_loss=-1)


@slow
def test_rows_of_prior_knowledge_are_worth_the_concentration():
    rng = np.random.default_rng(0)
    told, real = pulls(0, np.arange(900) % 3, rng.normal(np.arange(900) % 3)), rng.normal(-1, 1, 30)
    agent = DpDqnAgent(*TABLE, base_measure=told, concentration=90, seed=0)
    assert agent.policy.action(step_of(STATES[:1])).action == 2
    agent.train(pulls(0, 2, real))
    np.testing.assert_allclose(agent.visits(STATES[:1]), [[30, 30, 60]], rtol=1e-3)
    both = (told.reward[2::3].mean() + real.mean()) / 2
    assert np.mean(agent.q_values(STATES[:1])[:, 0, 2]) == pytest.approx(both, abs=0.05)
    for _ in range(20):
        agent.train(pulls(0, 2, real))
    assert agent.policy.action(step_of(STATES[:1])).action == 1


@slow
@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent])
def test_exploring_keeps_within_a_stated_loss(kind):
    """Action 1 is a little worse than the baseline's, and nobody knows what action 2 would cost."""
    rng, taken = np.random.default_rng(0), np.arange(400) % 2
    log = pulls(0, taken, rng.normal(size=400))
    log.reward[:] -= np.where(taken, log.reward[1::2].mean() + 0.03, log.reward[::2].mean())

    def explored(max_loss):
        agent = kind(*TABLE, max_loss=max_loss, num_members=64, seed=0)
        agent.fit(log, progress=False)
        found = set()
        for _ in range(10):
            agent.train(pulls(1, 0, [0.0] * 4))  # New draws.
            found |= set(agent.collect_policy.action(step_of(STATES[[0] * 64])).action.numpy())
        return found

    assert explored(None) == {0, 1, 2} and explored(0.5) == {0, 1} and explored(0) == {0}


@slow
@pytest.mark.parametrize("name", ["dp-dqn", "boot-dqn"])
def test_a_fit_keeps_to_a_good_log_where_rare_actions_were_lucky(name):
    """Without the lower quantile, DP-DQN's fit to this log is worse than random play."""
    found = fits.measure(name, next(itertools.islice(cases.to_fit(0), 5, None)))
    assert found["fit"] > found["log"] - 0.05 > 0.9


@slow
@pytest.mark.parametrize("name", ["dp-dqn", "smc-dqn"])
def test_intervals_learnt_online_are_near_the_exact_posteriors(name):
    found = next(intervals.measure(name, "Prices", 0))
    assert (
        found["covered"] > 0.75 and 0.5 < found["width_ratio"] < 1.5 and found["unseen_ratio"] > 1
    )


@slow
def test_a_masked_action_never_ranks_first():
    task = known.shop()
    agent = agents.build("dp-dqn", task, 0)
    agent.train(Transition(*task.log(task.random, 200, 0)))
    states = np.flatnonzero(~task.allowed.all(1))[::50]
    draws = agent.q_values(task.show(states)).numpy()
    assert np.array_equal(np.isfinite(draws).all(0), task.allowed[states])
    assert np.all(agent.visits(task.show(states)).numpy() >= 0)
