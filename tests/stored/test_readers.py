"""What is read from the checkpoints of 0.1.0 and 0.2.0 is exactly what they held."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.stored import make, make_images, make_newer
from tests.stored.support import FOLDER, agent_of, edited, old_values, prefix_of, saved_agent
from tfp_dprl.replay.transitions import ONE_INTEGER
from tfp_dprl.stored._data import OldData

RELEASES = ["0.1.0", "0.2.0"]
AGENTS = ["dp-dqn", "smc-dqn", "boot-dqn"]


def expected(release):
    return json.loads((FOLDER / release / "expected.json").read_bytes())


def assert_exact(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def q_values(agent, prefix, observations):
    """The old `q_values`. Those of 0.2.0 had the prior's value where its policy had a low one."""
    values, allowed = old_values(agent, prefix), agent.policy.actions.allowed(observations)
    if hasattr(values, "of_members"):
        return values.of_members(observations, allowed).numpy()
    saved, fitted = saved_agent(prefix), values.fitted(observations, allowed).numpy()
    model, odds = saved.at("posterior/model"), np.asarray(values.odds(observations))
    prior = 0
    if "leverage" in model:
        prior = model["prior_value"]
    if "prior_std" in model:
        scale, counts = model.at("input_scale"), model.at("leverage")
        vectors = (observations.reshape(len(observations), -1) - scale["centre"]) / scale["scale"]
        along = vectors.clip(-scale["limit"], scale["limit"]) @ counts["slopes"][0]
        features = np.maximum(counts["gains"] * along - counts["kinks"], 0)
        drawn = saved["posterior/members"][:, -256 * 3 * 8 - 8 :]
        along = np.einsum("bf,mfad->mbad", features, drawn[:, :-8].reshape(-1, 256, 3, 8))
        along /= np.linalg.norm(along, axis=-1, keepdims=True)
        prior = prior + model["prior_std"] * np.einsum("mbad,md->mba", along, drawn[:, -8:])
    return (fitted + odds * prior) / (1 + odds)


def transitions(prefix, spec, action_spec=ONE_INTEGER, n_step_update=1):
    data = OldData(saved_agent(prefix), spec, action_spec, n_step_update)
    batch = tf.nest.map_structure(lambda *x: np.concatenate(x), *data.batches())
    assert data.size == data.seen == len(batch.reward)
    return batch


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", AGENTS)
def test_a_runs_values_are_those_of_its_export(release, name):
    agent, prefix = agent_of(name), prefix_of(FOLDER / release / name)
    shape = agent.time_step_spec.observation.shape
    three = tf.reshape(tf.one_hot(range(3), shape.num_elements()), [3, *shape]).numpy()
    values = old_values(agent, prefix)
    weights = getattr(values, "weights", None)
    mean = np.average(q_values(agent, prefix, three), 0, weights)
    assert_exact(mean, expected(release)[name]["mean"])

    seen = transitions(prefix, agent.time_step_spec.observation).observation
    seen = np.concatenate([seen, three])
    export = tf.saved_model.load(str(FOLDER / release / name / "policy"))
    greedy = np.argmax(values(seen, agent.policy.actions.allowed(seen)), 1)
    np.testing.assert_array_equal(greedy, export.signatures["action"](observation=seen)["action"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_checkpointers_values_and_transitions(release):
    agent, prefix = make.small_agent(1), FOLDER / release / "checkpointer/ckpt-0"
    assert_exact(q_values(agent, prefix, make.OBSERVATIONS), expected(release)["checkpointer"])
    batch = transitions(prefix, agent.time_step_spec.observation)
    order = np.argsort(batch.observation[:, 0, 0])
    np.testing.assert_array_equal(batch.observation[order], make.OBSERVATIONS[:2])
    # 0.1.0 joined the steps from a real-valued observation.
    rewards, discounts = ([1 + 0.99 * 2, 2], [0, 0]) if release == "0.1.0" else ([1, 2], [1, 0])
    assert_exact(batch.reward[order], rewards)
    assert_exact(batch.discount[order], discounts)


@pytest.mark.parametrize("name", make_images.KINDS)
def test_pictures_that_0_1_0_flattened(name):
    agent, prefix = make_images.build(name, 1), FOLDER / "0.1.0-images" / name
    with np.load(prefix.with_name("values.npz")) as values:
        assert_exact(q_values(agent, prefix, make_images.PICTURES), values[name])
    batch = transitions(prefix, agent.time_step_spec.observation)
    steps = batch.observation.reshape(30, -1).argmax(1)
    np.testing.assert_array_equal(np.bincount(steps), [5] * 6)
    np.testing.assert_array_equal(batch.observation, make_images.PICTURES[steps])
    np.testing.assert_array_equal(batch.action, make_images.experience().action[0, steps])
    np.testing.assert_array_equal(batch.reward, make_images.experience().reward[0, steps])


@pytest.mark.parametrize("name", make_newer.AGENTS)
def test_a_torso_and_continuous_actions(name):
    agent, prefix = make_newer.build(name, 1), FOLDER / "0.2.0/newer" / name
    frames, actions = make_newer.experience(name), agent.policy.actions
    observations, taken = frames.observation[0], actions.stored(frames.action[0])
    with np.load(prefix.with_name("expected.npz")) as values:
        assert_exact(actions.at(q_values(agent, prefix, observations), taken), values[name])
    batch = transitions(prefix, agent.time_step_spec.observation, actions.stored_spec)
    order = np.argsort(batch.reward)
    np.testing.assert_array_equal(batch.reward[order], [0, 1, 2])
    np.testing.assert_array_equal(batch.observation[order], observations[:3])
    np.testing.assert_array_equal(batch.next_observation[order][:2], observations[1:3])
    np.testing.assert_array_equal(batch.action[order], taken[:3])


@pytest.mark.parametrize("release", RELEASES)
def test_merged_rows_come_as_often_as_the_runs_logged_them(release):
    sea = prefix_of(FOLDER / release / "dp-dqn")
    visits = json.loads(sea.with_suffix(".json").read_bytes())["training"]["visits"]
    batch = transitions(sea, tf.TensorSpec([4, 4]))
    np.testing.assert_array_equal(batch.observation.sum(0), visits)
    returns = pd.read_csv(FOLDER / release / "dp-dqn/episodes.csv")["return"]
    assert batch.reward.sum() == pytest.approx(returns.sum(), abs=1e-4)

    bandit = FOLDER / release / "boot-dqn"
    rewards = transitions(prefix_of(bandit), tf.TensorSpec([1, 1])).reward
    assert_exact(np.sort(rewards), np.sort(pd.read_csv(bandit / "episodes.csv")["return"]))


def test_a_sliding_window_comes_oldest_first(tmp_path):
    whole = transitions(FOLDER / "0.2.0/newer/images", tf.TensorSpec([5, 5, 1], tf.uint8))
    prefix = edited(FOLDER / "0.2.0/newer/images", tmp_path, {"data/store/_oldest": 1})
    turned = transitions(prefix, tf.TensorSpec([5, 5, 1], tf.uint8))
    np.testing.assert_array_equal(turned.observation, whole.observation[[1, 2, 0]])


@pytest.mark.parametrize(
    ("release", "fraction", "n_step_update", "step_types", "waiting"),
    [
        ("0.1.0", 0.5, 1, [0, 1, 1, 1, 1], [0, 1, 2, 3]),
        ("0.1.0", 0.0, 1, [0, 1, 1, 1, 1], []),  # A step from whole numbers was stored at once.
        ("0.1.0", 0.0, 5, [0, 1, 1, 1, 1], [0, 1, 2, 3]),
        ("0.1.0", 0.5, 1, [1, 2, 0, 1, 1], [2, 3]),
        ("0.1.0", 0.5, 1, [0, 1, 1, 1, 2], []),
        ("0.2.0", 0.5, 1, [0, 1, 1, 1, 1], [2, 3]),  # Rows ended two frames on, but for the last.
    ],
)
def test_each_step_under_way_comes_once(
    release, fraction, n_step_update, step_types, waiting, tmp_path
):
    states = np.float32(10 + fraction + np.arange(5))[None, :, None, None] * np.ones([1, 3], "f")
    following = [*step_types[1:], int(step_types[-1] != 2)]
    tail = [[step_types], states, [[0, 1, 2, 0, 1]], [following], [range(5)], [[1] * 5]]
    stream = "_stream" if release == "0.1.0" else "data/stream"
    changes = {f"{stream}/_tail/{i}/variable": x for i, x in enumerate(tail)}
    if release == "0.2.0":
        changes["data/stream/verdicts/variable"] = [[[1, 0, 0, 0]] * 4 + [[1, 1, 1, 1]]]
    prefix = edited(FOLDER / release / "checkpointer/ckpt-0", tmp_path, changes)
    batch = transitions(prefix, tf.TensorSpec([1, 3]), n_step_update=n_step_update)
    np.testing.assert_array_equal(batch.reward[2:], waiting)
    np.testing.assert_array_equal(batch.observation[2:], states[0, waiting])
    np.testing.assert_array_equal(batch.next_observation[2:], states[0, 1:][waiting])


def test_settings_that_have_gone_still_decide_the_old_values(tmp_path):
    prefix, agent = FOLDER / "0.1.0/checkpointer/ckpt-0", make.small_agent(1)
    states = make.OBSERVATIONS, tf.fill([3, 3], True)
    plain = old_values(agent, edited(prefix, tmp_path, {"_q/is_real_valued": False}))(*states)
    assert not np.allclose(old_values(agent, prefix)(*states), plain, atol=0.01)
    assert_exact(old_values(agent, prefix, real_valued_gain=1, real_valued_gap=0)(*states), plain)
