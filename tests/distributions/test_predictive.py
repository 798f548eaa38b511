import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl import distributions

tfd = tfp.distributions
DATA = np.array([0.0, 1.0, 1.0], np.float32)


def predictive(concentration):
    return (
        distributions.DirichletProcess(concentration, tfd.Normal(2.0, 3.0))
        .posterior(DATA)
        .predictive()
    )


@pytest.mark.medium
def test_quantiles_fall_on_the_base_or_exactly_on_an_observation():
    found = predictive(1.0).quantile([0.0, 0.01, 0.2, 0.6, 0.95, 1.0]).numpy()
    low, high = stats.norm(2, 3).ppf([0.04, 0.8])
    np.testing.assert_allclose(found, [-np.inf, low, 0, 1, high, np.inf], rtol=1e-5)
    np.testing.assert_allclose(tf.function(predictive([0.0, 1.0]).quantile)(0.95), [1, high], 1e-5)


def test_the_spread_is_the_mixtures():
    second = (np.sum(DATA**2) + 2**2 + 3**2) / 4
    np.testing.assert_allclose(
        predictive([0.0, 1.0]).stddev(), [DATA.std(), (second - 1) ** 0.5], 1e-5
    )


def test_the_cdf_of_nan_is_nan():
    draw = distributions.BayesianBootstrap(DATA).sample(seed=(0, 0))
    for measure in (draw, predictive(1.0)):
        np.testing.assert_array_equal(measure.cdf([np.nan, np.inf]), [np.nan, 1])


def test_a_joint_distribution_says_that_a_process_has_no_density():
    joint = tfd.JointDistributionNamed(
        {"g": distributions.DirichletProcess(1.0, tfd.Normal(0.0, 1.0)), "x": lambda g: g}
    )
    with pytest.raises(TypeError, match=r"no density.*StickBreakingWeights"):
        joint.log_prob(joint.sample(seed=(0, 0)))


def test_sticks_of_low_concentration_have_finite_coordinates():
    sticks = distributions.StickBreakingWeights(0.1, 30)
    bijector, weights = (
        sticks.experimental_default_event_space_bijector(),
        sticks.sample(200, (0, 0)),
    )
    free = bijector.inverse(weights).numpy()
    assert np.isfinite(free).all()
    np.testing.assert_allclose(bijector.forward(free), weights, rtol=1e-3, atol=1e-35)
    plain = distributions.stick_breaking_weights.StickBreaking()(tfp.bijectors.Sigmoid())
    mild = np.linspace(-2, 2, 5, dtype=np.float32)
    np.testing.assert_allclose(
        *(b.forward_log_det_jacobian(mild, 1) for b in (bijector, plain)), 1e-5
    )
