"""The fitted-value step, without an agent."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network

from tests.support import specs
from tfp_dprl import _constants as constants
from tfp_dprl.learning.fitted_values import Descent, FittedValues
from tfp_dprl.learning.optimizers import AdamW
from tfp_dprl.replay import sequences
from tfp_dprl.rl import Transition
from tfp_dprl.values.action_spaces import DiscreteActions
from tfp_dprl.values.q_functions import Encoder, QFunction

STEP, ACTION = specs()
STATES = tf.eye(3)
ACTIONS = DiscreteActions(ACTION, STEP.observation)


def made(network=None, **changes):
    encoder = Encoder(ACTIONS, None, keeps_raw=network is not None)
    function = QFunction(encoder, [16], network)
    initial = tf.random.stateless_normal([1, function.network.num_parameters], (0, 0)) / 4
    descent = Descent(0.01, 0.0, 8, 0.5, True, 8)._replace(**changes)
    return encoder, FittedValues(function, initial, descent, averaged=True)


@pytest.mark.parametrize("template", [False, True], ids=["built in", "QNetwork"])
def test_a_change_of_unit_keeps_the_values(template):
    network = q_network.QNetwork(STEP.observation, ACTION) if template else None
    encoder, fitted = made(network, learning_rate=0.0)
    fitted.units.assign([1.0, 2.0, 0.5])
    before = fitted.online(encoder(STATES))
    target = tf.constant([[[20.0, 30.0, 40.0]]])
    fitted.fit(encoder(STATES), tf.zeros([1, 3], tf.int32), target, tf.ones([1, 3]), 1)
    np.testing.assert_allclose(fitted.units, [30, np.std(target), 0.5], rtol=1e-5)
    for copy in (fitted.online, fitted.target, fitted.average):
        np.testing.assert_allclose(copy(encoder(STATES)), before, atol=1e-4)


def test_the_target_copy_moves_by_its_rate_once_a_period():
    encoder, fitted = made(learning_rate=0.0, normalize=False, target_period=2, target_rate=0.25)
    fitted.online.head[0].assign_add(tf.ones_like(fitted.online.head[0]))
    distances = []
    for _ in range(4):
        fitted.fit(encoder(STATES), tf.zeros([1, 3], tf.int32), tf.ones([1, 1, 3]), 1.0, 1)
        distances.append(np.mean(fitted.online.head[0] - fitted.target.head[0]))
    np.testing.assert_allclose(distances, [1, 0.75, 0.75, 0.75**2], rtol=1e-5)


def test_it_reaches_value_iteration_with_gaps_that_are_learnt_wider_and_reported_true():
    rng, (encoder, fitted) = np.random.default_rng(0), made()
    following, reward = rng.integers(3, size=[3, 2]), rng.normal(size=[3, 2]).astype(np.float32)
    expected = np.zeros([3, 2])
    for _ in range(100):
        expected = reward + 0.7 * expected.max(1)[following]
    here, ahead = tf.repeat(STATES, 2, 0), tf.gather(STATES, following.ravel())
    pairs = Transition(here, tf.constant([0, 1] * 3), tf.reshape(reward, [6]), tf.ones(6), ahead)
    batch = sequences.of_transitions(pairs, tf.ones(6))
    encoded = encoder(batch.observation)
    fitted.set_gap(0.5)

    @tf.function(autograph=False)
    def step():
        target = fitted.targets(fitted.target.widened(encoded), encoded.allowed, batch, 0.7)
        fitted.fit(encoded, batch.action, target, batch.weight, 1)

    for _ in range(1500):
        step()
    np.testing.assert_allclose(fitted.average(encoder(STATES))[0], expected, atol=0.01)
    widths = np.ptp(fitted.average.widened(encoder(STATES))[0], axis=1)
    np.testing.assert_allclose(widths, 2 * np.ptp(expected, axis=1), atol=0.02)


def test_adamw_is_that_of_keras():
    ours, theirs = (tf.Variable([1.0, -2.0]) for _ in range(2))
    optimizers = AdamW([ours], 0.1, 0.5), tf.keras.optimizers.AdamW(0.1, 0.5, epsilon=1e-8)
    for gradient in np.random.default_rng(0).normal(size=[5, 2]).astype(np.float32):
        for optimizer, variable in zip(optimizers, (ours, theirs), strict=True):
            optimizer.apply_gradients([(tf.constant(gradient), variable)])
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_the_lasso_drops_the_restless_input_that_explains_nothing():
    rng, (encoder, fitted) = np.random.default_rng(0), made(learning_rate=0.003)
    seen = rng.normal(size=[512, 3]).astype(np.float32)
    target = np.float32(seen[:, 0] + rng.normal(size=512))
    encoder.input_scale.restlessness.assign([1.0, 1.0, 0.0])
    fitted.lasso.assign(0.5)

    @tf.function(autograph=False)
    def step(rows):
        batch, wanted = encoder(tf.gather(seen, rows)), tf.gather(target, rows)[None, None]
        fitted.fit(batch, tf.zeros([1, 128], tf.int32), wanted, tf.ones([1, 128]), 1)

    for _ in range(1000):
        step(rng.integers(512, size=128))
    useful, useless, spared = np.linalg.norm(fitted.average.head[0][0], axis=1)
    assert useless < 0.1 * min(useful, spared)
    assert float(fitted.noise) == pytest.approx(0.5, abs=0.1)


def test_a_backup_takes_a_part_of_the_action_that_another_network_ranks_first():
    _, fitted = made()
    step = Transition(STATES[:1], tf.constant([0]), tf.zeros(1), tf.ones(1), STATES[1:2])
    batch, values = sequences.of_transitions(step, tf.ones(1)), tf.constant([[[0, 0], [1.0, 3]]])
    target = fitted.targets(values, tf.ones([2, 2], bool), batch, 1.0, ranks=-values)
    np.testing.assert_allclose(target, [[[3 - 2 * constants.DOUBLE]]])
