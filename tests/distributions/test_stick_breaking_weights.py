import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl.bijectors import StickBreaking
from tfp_dprl.distributions import StickBreakingWeights, truncation_level

tfd = tfp.distributions
SEED = (3, 4)


def assert_mean(samples, expected):
    """Within 4 standard errors."""
    samples = np.asarray(samples, np.float64)
    error = samples.std(0) / np.sqrt(len(samples))
    np.testing.assert_array_less(abs(samples.mean(0) - expected), 4 * error)


@pytest.mark.parametrize("truncation", [1, 3])
def test_weights_sum_to_one(truncation):
    weights = StickBreakingWeights(2.0, truncation).sample(1000, seed=SEED)
    assert weights.shape == [1000, truncation]
    np.testing.assert_allclose(np.sum(weights, -1), 1, atol=1e-6)


def test_log_space_samples_are_betas_through_the_bijector():
    weights = StickBreakingWeights(np.float64(3), 5).sample(4000, seed=SEED).numpy()
    for column in StickBreaking().inverse(weights).numpy().T:
        assert stats.kstest(column, stats.beta(1, 3).cdf).pvalue > 1e-3


def test_log_prob_is_that_of_betas_through_the_bijector():
    concentration = np.array([0.5, 4.0])
    betas = tfd.Sample(tfd.Beta(np.float64(1), concentration), 3)
    points = stats.dirichlet(np.ones(4)).rvs((5, 1), random_state=0)
    np.testing.assert_allclose(
        StickBreakingWeights(concentration, 4).log_prob(points),
        StickBreaking()(betas).log_prob(points),
    )


def test_log_prob_of_own_samples_is_finite_at_small_concentration():
    sticks = StickBreakingWeights(0.01, 100)
    assert np.isfinite(sticks.log_prob(sticks.sample(500, seed=SEED))).all()


def test_mean_and_tail_moments():
    sticks = StickBreakingWeights(2.0, 60)
    weights = sticks.sample(20_000, seed=SEED).numpy()
    np.testing.assert_allclose(sticks.mean()[:3], [1 / 3, 2 / 9, 4 / 27], rtol=1e-5)
    assert_mean(weights[:, :3], [1 / 3, 2 / 9, 4 / 27])
    assert_mean(weights[:, 2:].sum(-1) ** 2, 1 / 4)  # Eq. 22
    assert_mean((weights[:, 2:] ** 2).sum(-1), 1 / 12)  # Eq. 23


def test_gradient_reaches_a_variable_concentration():
    concentration = tf.Variable(2.0)
    sticks = StickBreakingWeights(concentration, 3)
    with tf.GradientTape() as tape:
        first = tf.reduce_mean(sticks.sample(20_000, seed=SEED)[:, 0])
    # The mean is 1 / (1 + a); the estimate's standard error is 0.0004.
    assert float(tape.gradient(first, concentration)) == pytest.approx(-1 / 9, abs=0.0016)


def test_batch_slicing_and_event_space():
    sticks = StickBreakingWeights([1.0, 2.0, 3.0], 4)
    assert (sticks.batch_shape, sticks.event_shape) == ([3], [4])
    np.testing.assert_allclose(sticks[1:].mean(), sticks.mean()[1:])
    point = sticks.experimental_default_event_space_bijector()(tf.zeros(3))
    np.testing.assert_allclose(point, [0.5, 0.25, 0.125, 0.125], rtol=1e-6)
    compiled = tf.function(lambda d: d.log_prob(point), jit_compile=True)
    np.testing.assert_allclose(compiled(sticks), sticks.log_prob(point), rtol=1e-5)


def test_truncation_level():
    assert truncation_level(2.0) == 58
    assert truncation_level([2.0, 20.0]) == 473
    assert truncation_level(0.0) == 1
    assert truncation_level(1.0, tolerance=0.1) == 5
    assert tf.function(truncation_level)(tf.constant(20.0)) == 473


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StickBreakingWeights(0.0, 3), "concentration must be finite and positive"),
        (lambda: StickBreakingWeights(1.0, 0), "truncation must be between"),
        (lambda: StickBreakingWeights(1.0, 2.5), "one integer"),
        (lambda: StickBreakingWeights(1.0, 3).log_prob([0.5, 0.5]), "[Ss]hape"),
        (lambda: truncation_level(1e6), "Pass a `truncation`"),
        (lambda: truncation_level(1.0, tolerance=0), "tolerance"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=message):
        call()
