import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl.bijectors import StickBreaking

tfd = tfp.distributions


@pytest.mark.parametrize("jit", [None, False, True])
def test_values_worked_out_by_hand(jit):
    def evaluate(fractions, weights):
        bijector = StickBreaking()
        return (
            bijector.forward(fractions),
            bijector.inverse(weights),
            bijector.forward_log_det_jacobian(fractions),
            bijector.inverse_log_det_jacobian(weights),
        )

    if jit is not None:
        evaluate = tf.function(evaluate, jit_compile=jit)
    fractions, weights = [0.5, 0.2, 0.25], [0.5, 0.1, 0.1, 0.3]
    expected = weights, fractions, np.log(0.5 * 0.4), -np.log(0.5 * 0.4)
    results = evaluate(tf.constant(fractions), tf.constant(weights))
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-5)


def test_log_det_is_that_of_the_jacobian():
    fractions = tf.constant(np.random.default_rng(0).uniform(size=6))
    with tf.GradientTape() as tape:
        tape.watch(fractions)
        free_weights = StickBreaking().forward(fractions)[:-1]
    _, expected = np.linalg.slogdet(tape.jacobian(free_weights, fractions))
    np.testing.assert_allclose(StickBreaking().forward_log_det_jacobian(fractions), expected)


def test_beta_fractions_have_the_dirichlet_density():
    shapes = np.array([0.7, 2.0, 1.5, 4.0])
    later = np.cumsum(shapes[::-1])[::-1][1:]
    pushed = StickBreaking()(tfd.Independent(tfd.Beta(shapes[:-1], later), 1))
    points = stats.dirichlet(shapes).rvs(5, random_state=0)
    np.testing.assert_allclose(pushed.log_prob(points), stats.dirichlet(shapes).logpdf(points.T))


def test_float32_round_trip_survives_tiny_remainders():
    fractions = np.random.default_rng(0).beta(1, 2, size=(500, 99)).astype(np.float32)
    weights = StickBreaking().forward(fractions).numpy()
    assert (weights > 0).all()
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(StickBreaking().inverse(weights.copy()), fractions, rtol=1e-3)


def test_edges_of_the_simplex():
    bijector = StickBreaking()
    np.testing.assert_array_equal(bijector.forward(tf.zeros([2, 0])), [[1.0], [1.0]])
    np.testing.assert_array_equal(bijector.forward([0.0, 1.0, 0.5]), [0, 1, 0, 0])
    np.testing.assert_array_equal(bijector.inverse([0.0, 1.0, 0.0, 0.0]), [0, 1, 0])


def test_event_shapes():
    bijector = StickBreaking()
    assert bijector.forward_event_shape([2, 3]) == [2, 4]
    assert bijector.inverse_event_shape([2, 3]) == [2, 2]
    assert bijector.forward_event_shape([None]).as_list() == [None]
    assert list(bijector.forward_event_shape_tensor([2, 3])) == [2, 4]
    assert list(bijector.inverse_event_shape_tensor([2, 3])) == [2, 2]


def test_is_a_composite_tensor_and_takes_unknown_shapes():
    apply = tf.function(lambda bijector, x: bijector.forward(x))
    concrete = apply.get_concrete_function(StickBreaking(), tf.TensorSpec([None, None]))
    np.testing.assert_allclose(concrete(StickBreaking(), tf.constant([[0.25]])), [[0.25, 0.75]])


def test_validate_args():
    bijector = StickBreaking(validate_args=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Fractions"):
        bijector.forward([1.5])
    with pytest.raises(tf.errors.InvalidArgumentError, match="sum to 1"):
        bijector.inverse([0.5, 0.6])
