import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import random_tf_policy

from benchmarks.decisions import cases, evaluations, known
from tests.support import specs
from tfp_dprl import export, offline
from tfp_dprl.agents import DpDqnAgent
from tfp_dprl.rl import Transition

RNG = np.random.default_rng(0)
SEEN, TAKEN = RNG.normal(size=[600, 3]), RNG.integers(2, size=600)
# A bandit, in which action 1 pays the first entry and action 0 nothing.
LOG = Transition(SEEN, TAKEN, SEEN[:, 0] * TAKEN + RNG.normal(0, 0.3, 600), np.zeros(600), SEEN)


def always(action):
    return lambda seen: np.full(len(seen), action)


def holds(value, truth, width):
    low, high = value.quantile([0.005, 0.995]).numpy()
    return low <= truth <= high < low + width


def test_a_loop_has_the_normal_posterior_of_its_mean_reward():
    rewards, zeros = np.random.default_rng(1).normal(1, size=500), np.zeros(500, int)
    value = offline.evaluate(
        Transition(zeros, zeros, rewards, zeros + 1, zeros), always(0), [0], 0.9
    )
    exact = scipy.stats.norm(10 * rewards.mean(), 10 * scipy.stats.sem(rewards))
    assert isinstance(value, tfp.distributions.Distribution) and value.prior_share < 1e-3
    assert value.mean().numpy() == pytest.approx(exact.mean(), rel=1e-4)
    np.testing.assert_allclose(value.quantile([0.05, 0.95]), exact.ppf([0.05, 0.95]), atol=0.15)
    assert value.sample(3, seed=0).shape == [3] and value.copy().prior_share == value.prior_share


def test_intervals_cover_the_values_of_near_and_far_policies():
    small = [c for c in cases.to_evaluate(0, 60) if c.rows == 500 and c.name != "inventory"]
    found = list(map(evaluations.measure, small))
    assert np.mean([row["low"] <= row["truth"] <= row["high"] for row in found]) >= 0.8
    near = [(row["high"] - row["low"]) / row["gap"] for row in found if row["kind"] == "near"]
    assert np.median(near) < 0.5


def test_leaving_the_log_raises_the_priors_share_and_widens_the_interval():
    task = known.river()
    log = Transition(*task.log(task.best, 1000, 0))
    kept, left = (offline.evaluate(log, always(action), [0]) for action in (1, 0))
    assert kept.prior_share < 0.01 and left.prior_share > 0.5
    assert holds(kept, task.q_values(task.best)[0, 1], 20)
    assert left.quantile(0.05) < 0.5 < 100 < left.quantile(0.95)


def test_two_policies_are_compared_on_the_same_draws():
    old, new = (offline.evaluate(LOG, lambda x, t=t: x[:, 0] > t, SEEN) for t in (0.3, 0.0))
    assert holds(new, np.maximum(SEEN[:, 0], 0).mean(), 0.2)
    gain = np.mean(SEEN[:, 0] * ((SEEN[:, 0] > 0) & (SEEN[:, 0] <= 0.3)))
    assert holds(new - old, gain, 0.06) and (new - old).stddev() < new.stddev() / 2
    assert np.any(offline.evaluate(LOG, always(0), SEEN, seed=1).samples != old.samples)


def test_a_random_policy_has_the_value_of_its_mixture():
    taken, zeros = np.arange(400) % 2, np.zeros(400, int)
    policy = random_tf_policy.RandomTFPolicy(*specs(tf.TensorSpec([], tf.int64)))
    value = offline.evaluate(Transition(zeros, taken, taken, zeros + 1, zeros), policy, zeros, 0.9)
    assert value.mean().numpy() == pytest.approx(5, abs=0.3)


def test_a_policy_is_not_shown_what_follows_a_termination():
    log = Transition([0, 1] * 50, [0] * 100, [1.0, 2.0] * 50, [1, 0] * 50, [1, 7] * 50)
    value = offline.evaluate(log, lambda seen: np.zeros(2)[seen], [0], gamma=1)
    assert value.mean().numpy() == pytest.approx(3, abs=0.01)


def test_continuous_actions():
    taken = np.random.default_rng(1).uniform(-1, 1, [600, 1])
    log = LOG._replace(action=taken, reward=-((taken[:, 0] - SEEN[:, 0] / 4) ** 2))
    value = offline.evaluate(log, lambda x: x[:, :1] / 4 + 0.5, SEEN[:50] / 2)
    assert value.mean().numpy() == pytest.approx(-0.25, abs=0.01) and holds(value, -0.25, 0.5)


@pytest.mark.medium
def test_a_policy_its_export_and_a_function_agree(tmp_path):
    spec = {"b": tf.TensorSpec([2]), "a key": tf.TensorSpec([1])}
    agent, seen = DpDqnAgent(*specs(spec), seed=0), {"a key": SEEN[:, :1], "b": SEEN[:, 1:]}
    agent.policy.members.greedy.units.assign([0.0, 1.0, 0.0])
    for variable in agent.policy.members.greedy.head:
        variable.assign(np.random.default_rng(1).normal(size=variable.shape))
    export.save_policy(agent.policy, tmp_path)
    log = LOG._replace(observation=seen, next_observation=seen)

    def function(batch):
        return np.argmax(np.mean(agent.q_values(batch), 0), 1)

    kinds = function, agent.policy, tmp_path, tf.saved_model.load(str(tmp_path))
    means = [float(offline.evaluate(log, kind, seen).mean()) for kind in kinds]
    assert np.ptp(means) < 1e-3 and 0 < function(seen).mean() < 1
    with pytest.raises(ValueError, match=r"Pass agent\.policy"):
        offline.evaluate(log, agent.collect_policy, seen)
    with pytest.raises(ValueError, match="as the policy sees them"):
        offline.evaluate(LOG, agent.policy, SEEN)


def test_a_long_log_is_sampled(monkeypatch):
    whole = offline.evaluate(LOG, always(1), SEEN[:99])
    monkeypatch.setattr(offline.evaluation.constants, "POSTERIOR_ROWS", 150)
    part = offline.evaluate(LOG, always(1), SEEN[:99])
    assert holds(part, SEEN[:99, 0].mean(), 1) and part.quantile(0.05) < whole.quantile(0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log": tuple(LOG)}, "must be a tfp_dprl.rl.Transition"),
        ({"log": LOG._replace(reward=LOG.reward * np.nan)}, "reward must be finite"),
        ({"log": LOG._replace(action=TAKEN[1:])}, "a row for each reward"),
        ({"log": LOG._replace(discount=np.ones(600)), "gamma": 1}, "returns have no end"),
        ({"starts": SEEN[:, :2]}, "starts must be a batch"),
        ({"starts": SEEN[:0]}, "starts is empty"),
        ({"policy": lambda seen: 1}, r"finite actions of shape \(600,\)"),
        ({"policy": 3}, "policy must be"),
        ({"gamma": 1.5}, "gamma"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        offline.evaluate(**{"log": LOG, "policy": always(0), "starts": SEEN} | changes)
