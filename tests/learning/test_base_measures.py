import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs import tensor_spec

from tests.support import specs
from tfp_dprl import rl
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.action_spaces import DiscreteActions

tfd = tfp.distributions
SEED = tf.constant([1, 2])
BOX = tensor_spec.BoundedTensorSpec([2], tf.float32, [0, -3], [1, 3])


def draw(source, spec, seen, splitter=None):
    seen = tf.nest.map_structure(tf.constant, seen)
    actions = DiscreteActions(specs(actions=3)[1], spec, splitter)
    measure = BaseMeasure(source, spec, actions, reward_mean=0.5, reward_std=0.125)
    atoms, usable = measure.sample(tf.constant(3000), seen, 4.0, SEED)
    return tr.written_out(atoms, spec), usable.numpy()


def is_uniform(labels, count):
    return scipy.stats.chisquare(np.bincount(labels, minlength=count)).pvalue > 1e-3


@pytest.mark.parametrize(
    "source",
    [rl.SpecStates(), rl.BoxStates([0, -3], [1, 3]), tfd.Uniform([0.0, -3.0], [1.0, 3.0])],
    ids=["spec", "box", "distribution"],
)
def test_states_in_a_box_are_completed_to_terminal_transitions(source):
    atoms, usable = draw(source, BOX, np.zeros([1, 2], np.float32))
    assert scipy.stats.kstest(atoms.observation[:, 1], scipy.stats.uniform(-3, 6).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(atoms.reward, scipy.stats.norm(2, 0.5).cdf).pvalue > 1e-3
    assert is_uniform(atoms.action, 3)
    assert usable.all() and not np.any(atoms.discount)


def test_one_hot_states_cover_everything_and_seen_states_ignore_visit_counts():
    spec, seen = tf.TensorSpec([5]), np.eye(5, dtype=np.float32)[[0] * 9 + [1]]
    assert is_uniform(np.argmax(draw(rl.OneHotStates(), spec, seen)[0].observation, 1), 5)
    states = np.argmax(draw(rl.SeenStates(), spec, seen)[0].observation, 1)
    assert states.max() == 1 and is_uniform(states, 2)


def test_seen_states_reach_past_what_was_seen_but_not_past_the_spec():
    atoms, _ = draw(rl.SeenStates(margin=0.25), BOX, np.float32([[0.1, -0.5], [0.9, 1.5]]))
    np.testing.assert_allclose(np.min(atoms.observation, 0), [0, -1], atol=0.01)
    np.testing.assert_allclose(np.max(atoms.observation, 0), [1, 2], atol=0.01)


def test_seen_states_leave_rare_indicators_as_they_are():
    seen = np.eye(8, dtype=np.float32)
    atoms, _ = draw(rl.SeenStates(), tf.TensorSpec([8]), seen)
    np.testing.assert_array_equal(np.unique(atoms.observation, axis=0), seen[::-1])


def test_a_masked_action_gets_no_atom():
    spec = {"x": BOX, "mask": tf.TensorSpec([3], tf.int32)}
    seen = {"x": np.float32([[0.5, 0], [0.7, 1]]), "mask": np.int32([[1, 0, 1], [0, 0, 0]])}
    atoms, usable = draw(rl.SeenStates(), spec, seen, lambda o: (o["x"], o["mask"]))
    assert set(atoms.action.numpy()[usable]) == {0, 2}
    np.testing.assert_array_equal(usable, atoms.observation["mask"][:, 0])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (rl.SpecStates(), "finite bounds"),
        (rl.BoxStates([0, 0, 0], 1), "must match the spec"),
        (tfd.Normal(0.0, 1.0), "has shapes"),
        ("uniform", "must be a TFP distribution"),
    ],
)
def test_unsuitable_sources_are_refused(source, reason):
    with pytest.raises(ValueError, match=reason):
        draw(source, tf.TensorSpec([2]), np.zeros([1, 2], np.float32))
