import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import mcmc

pytestmark = pytest.mark.filterwarnings("ignore:supplied `TransitionKernel` is not calibrated")

CHAINS = 40_000
VARIANCE_TOLERANCE = 4 * np.sqrt(2 / CHAINS)  # Four standard errors, as a fraction.


def standard_normal(x):
    return -0.5 * x**2


def run(kernel, state, num_steps, results=None, jit_compile=False, seed=0):
    """The last state and results of TFP's own chain driver."""

    @tf.function(jit_compile=jit_compile, autograph=False)
    def chain():
        return tfp.mcmc.sample_chain(
            1,
            state,
            previous_kernel_results=results,
            kernel=kernel,
            num_burnin_steps=num_steps - 1,
            trace_fn=lambda *_: (),
            return_final_kernel_results=True,
            seed=(0, seed),
        )

    states, _, final = chain()
    return tf.nest.map_structure(lambda x: x[0], states), final


def stationary_variance(step_size, friction):
    return (4 - 2 * step_size * friction) / (4 - 2 * step_size * friction - step_size**2)


@pytest.mark.parametrize(
    ("step_size", "friction", "temperature", "jit_compile"),
    [(0.8, 0.5, 1.0, False), (0.8, 0.5, 1.0, True), (0.3, 2.0, 0.25, False)],
)
def test_stationary_variance_is_that_of_the_discrete_chain(
    step_size, friction, temperature, jit_compile
):
    kernel = mcmc.SymplecticEulerLangevin(
        standard_normal, tf.constant(step_size), friction=friction, temperature=temperature
    )
    state, results = run(kernel, tf.zeros(CHAINS), 60, jit_compile=jit_compile)
    variance = temperature * stationary_variance(step_size, friction)
    assert abs(np.var(state) / variance - 1) < VARIANCE_TOLERANCE
    assert abs(results.kinetic_temperature / variance - 1) < VARIANCE_TOLERANCE
    assert not results.diverged
    assert not kernel.is_calibrated


@pytest.mark.parametrize("steps_between_restarts", [1, 3])
def test_restarts_keep_the_stationary_distribution(steps_between_restarts):
    """A momentum drawn as N(0, 1) would about halve this variance, and a zero one do worse."""
    kernel = mcmc.SymplecticEulerLangevin(standard_normal, 0.5, momentum_decay=0.9)
    one_step = tf.function(kernel.one_step)
    state = tf.zeros(CHAINS)
    for step in range(60):
        if step % steps_between_restarts == 0:
            results = kernel.bootstrap_results(state)
        state, results = one_step(state, results, tf.constant([0, step]))
    assert abs(np.var(state) / stationary_variance(0.5, 0.2) - 1) < VARIANCE_TOLERANCE


def test_masses_for_each_part_coordinate_and_chain():
    """A mass equal to the precision makes each coordinate behave as a standard normal."""
    scales = np.geomspace(0.01, 100, 2 * CHAINS).reshape(CHAINS, 2)
    kernel = mcmc.SymplecticEulerLangevin(
        lambda x, y: tf.reduce_sum(standard_normal(x / scales), 1) + standard_normal(y / 5),
        0.8,
        friction=0.5,
        mass=[scales**-2, 1 / 25],
    )
    (x, y), _ = run(kernel, [tf.zeros([CHAINS, 2], tf.float64), tf.zeros(CHAINS, tf.float64)], 40)
    covariance = np.cov(np.c_[x / scales, y / 5].T) / stationary_variance(0.8, 0.5)
    np.testing.assert_allclose(covariance, np.eye(3), atol=VARIANCE_TOLERANCE)


def test_noiseless_steps_follow_the_cosine_cycle_and_rescale_momentum_with_mass():
    state, results = tf.constant([1.0]), None
    position, momentum, old_mass = 1.0, 0.0, 4.0
    for step, mass in enumerate([4.0, 4.0, 4.0, 9.0, 9.0, 9.0]):
        kernel = mcmc.SymplecticEulerLangevin(
            standard_normal, 0.5, friction=0.4, temperature=0.0, mass=mass, cycle_length=4
        )
        state, results = kernel.one_step(state, results or kernel.bootstrap_results(state))

        size = 0.5 * (1 + np.cos(np.pi * (step % 4) / 4)) / 2
        decay = 1 - 0.4 * size
        if step == 0:
            momentum = size * position / (1 + decay)
        momentum = decay * momentum * np.sqrt(mass / old_mass) - size * position
        position, old_mass = position + size * momentum / mass, mass
        np.testing.assert_allclose(state, position, rtol=1e-5)
        np.testing.assert_allclose(results.momentum * np.sqrt(mass), momentum, rtol=1e-5)


def test_each_step_takes_one_gradient_on_a_new_minibatch():
    seeds = []

    def target(x, seed):
        seeds.append(tuple(seed.numpy()))
        return standard_normal(x)

    kernel = mcmc.SymplecticEulerLangevin(target, 0.1, stochastic=True)
    tfp.mcmc.sample_chain(5, tf.zeros(2), kernel=kernel, trace_fn=None, seed=(0, 0))
    assert len(seeds) == len(set(seeds)) == 5


def test_divergence_is_an_error_that_names_the_step_size():
    kernel = mcmc.SymplecticEulerLangevin(standard_normal, 2.25)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"step_size, which is\W+2.25"):
        run(kernel, tf.zeros(4), 30)
    state, results = run(kernel.copy(raise_on_divergence=False), tf.zeros(4), 30, jit_compile=True)
    assert results.diverged
    assert np.all(np.isfinite(state)), "it must be caught before it overflows"


def test_estimated_masses_are_root_mean_square_gradients():
    def target(x, y, seed=None):
        return 3 * x[:, 0] + 4 * x[:, 1] + 0.5 * y**2

    state = [tf.zeros([2, 2]), tf.constant([1.0, -7.0])]
    np.testing.assert_allclose(mcmc.estimate_mass(target, state), [1, np.sqrt(2)], rtol=1e-5)
    diagonal = mcmc.estimate_mass(target, state, per_tensor=False, num_batches=3, seed=0)
    np.testing.assert_allclose(np.hstack(diagonal), [1, 4 / 3, 5 / 3], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step_size": 0.0}, "step_size must be positive"),
        ({"momentum_decay": 1.0}, "momentum_decay must be in"),
        ({"momentum_decay": 0.5, "friction": 1.0}, "not both"),
        ({"friction": 20.0}, "at most 1 / step_size"),
        ({"temperature": -1.0}, "temperature must be"),
        ({"mass": float("nan")}, "mass must be positive"),
        ({"mass": [1.0, 1.0]}, "mass has 2 parts"),
        ({"mass": tf.ones([2, 3])}, "must broadcast"),
        ({"target_log_prob_fn": tf.ones_like}, "no gradient"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        kernel = mcmc.SymplecticEulerLangevin(
            **{"target_log_prob_fn": standard_normal, "step_size": 0.1, **settings}
        )
        kernel.one_step([tf.zeros(3)], kernel.bootstrap_results([tf.zeros(3)]))


def test_a_list_gives_each_part_its_step_size():
    kernel = mcmc.SymplecticEulerLangevin(
        lambda x, y: standard_normal(x) + standard_normal(y), [0.8, 0.3], friction=1.0
    )
    parts, _ = run(kernel, [tf.zeros(CHAINS)] * 2, 60)
    expected = [stationary_variance(0.8, 1), stationary_variance(0.3, 1)]
    np.testing.assert_allclose(np.var(parts, 1), expected, rtol=VARIANCE_TOLERANCE)


def test_a_stochastic_target_gets_its_seed_through_a_transformation():
    def log_normal(x, seed):
        noise = tf.random.stateless_normal(x.shape, seed, stddev=0.1)
        return tfp.distributions.LogNormal(noise, 1.0).log_prob(x)

    inner = mcmc.SymplecticEulerLangevin(log_normal, 0.3, friction=1.0, stochastic=True)
    kernel = tfp.mcmc.TransformedTransitionKernel(inner, tfp.bijectors.Exp())
    state, _ = run(kernel, tf.ones(CHAINS), 60)
    assert abs(np.var(np.log(state)) / stationary_variance(0.3, 1) - 1) < VARIANCE_TOLERANCE
    with pytest.raises(TypeError, match="must take `seed=`"):
        run(inner.copy(target_log_prob_fn=standard_normal), tf.ones(2), 1)


@pytest.mark.medium
def test_replica_exchange_carries_it_between_modes():
    def two_modes(x):
        return tfp.math.log_add_exp(standard_normal(x - 6), standard_normal(x + 6))

    def exchange(**options):
        return tfp.mcmc.ReplicaExchangeMC(
            two_modes,
            [1.0, 0.3, 0.1, 0.03],
            lambda fn: mcmc.SymplecticEulerLangevin(fn, 0.3, friction=0.5, **options),
        )

    state, _ = run(exchange(), tf.fill([1500], 6.0), 2500)
    assert np.mean(state < 0) == pytest.approx(0.5, abs=0.05)
    assert np.var(abs(state)) == pytest.approx(1, abs=0.15)
    with pytest.raises(ValueError, match="needs the exact density"):
        run(exchange(stochastic=True), tf.zeros(2), 1)
