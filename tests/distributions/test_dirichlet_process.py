from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl.distributions import BayesianBootstrap, DirichletProcess, DiscreteMeasure

tfd = tfp.distributions
SEED = (1, 2)
NORMAL = tfd.Normal(0.0, 1.0)
DATA = np.array([-1.5, 0.2, 0.4, 2.0], np.float32)


class Pair(NamedTuple):
    state: object
    action: object


def joint_base():
    return tfd.JointDistributionNamed(Pair(tfd.Sample(NORMAL, 3), tfd.Categorical([0.0, 0.0])))


def assert_mean(samples, expected):
    """Within 4 standard errors."""
    samples = np.asarray(samples, np.float64)
    error = samples.std(0) / np.sqrt(len(samples))
    np.testing.assert_array_less(abs(samples.mean(0) - expected), 4 * error)


def assert_dirichlet(samples, shapes):
    """A Dirichlet's stick fractions are independent Betas."""
    samples = np.asarray(samples, np.float64)
    fractions = (samples / np.cumsum(samples[:, ::-1], -1)[:, ::-1])[:, :-1]
    for k, column in enumerate(fractions.T):
        assert stats.kstest(column, stats.beta(shapes[k], sum(shapes[k + 1 :])).cdf).pvalue > 1e-3
    correlations = np.corrcoef(fractions.T)[np.triu_indices(len(shapes) - 1, 1)]
    np.testing.assert_array_less(abs(correlations), 4 / np.sqrt(len(samples)))


def test_mean_prior_mass_after_one_observation():
    draw = DirichletProcess(2.0, NORMAL).posterior([0.5]).sample_factored(4000, SEED)
    assert_mean(np.exp(draw.prior_log_weights).sum(-1), 2 / 3)  # Eq. 7 as printed: 3 / 4.


@pytest.mark.parametrize("observations", [DATA[:0], DATA])
def test_partitions_are_dirichlet(observations):
    process = DirichletProcess(5.0, NORMAL)
    process = process.posterior(observations) if len(observations) else process
    edges = np.array([-np.inf, -0.5, 0.3, 1.0, np.inf], np.float32)
    masses = np.diff(process.sample(3000, seed=SEED).cdf(edges[:, None]), axis=0).T
    assert_dirichlet(
        masses, 5 * np.diff(stats.norm.cdf(edges)) + np.histogram(observations, edges)[0]
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda counts: BayesianBootstrap(DATA, counts=counts),
        lambda counts: DirichletProcess(1e-10, NORMAL).posterior(DATA, counts=counts),
        lambda counts: DirichletProcess(0.0, NORMAL, 3).posterior(DATA, counts=counts),
    ],
)
def test_vanishing_concentration_gives_the_bootstrap_and_counts_are_multiplicities(make):
    weights = make([3, 0, 1, 2]).sample(3000, seed=SEED).weights.numpy()
    assert not weights[:, 1].any() and not weights[:, 4:].any()
    assert_dirichlet(weights[:, [0, 2, 3]], [3, 1, 2])


def test_variance_of_the_fitted_constant():
    """Eq. 16 with a constant model and squared loss is minimised by the draw's mean."""
    means = DirichletProcess(2.0, NORMAL).posterior(DATA).sample(10_000, seed=SEED).mean()
    mean, square = DATA.sum() / 6, (np.square(DATA).sum() + 2) / 6
    assert_mean(means, mean)
    assert_mean((means - mean) ** 2, (square - mean**2) / 7)


@pytest.mark.medium
@pytest.mark.parametrize("jit", [False, True])
def test_float32_weights_over_sixteen_orders_of_concentration(jit):
    @tf.function(jit_compile=jit)
    def draw(concentration, seed):
        prior = DirichletProcess(concentration, NORMAL, 100)
        return [p.sample(200, seed=seed).log_weights for p in (prior, prior.posterior(DATA))]

    for log_weights in draw(tf.constant(np.logspace(-10, 6, 17), tf.float32), tf.constant(SEED)):
        assert log_weights.dtype == tf.float32 and np.isfinite(log_weights).all()
        np.testing.assert_allclose(np.exp(log_weights).sum(-1), 1, atol=1e-5)


def test_a_million_observations_need_nothing_larger_than_linear():
    size = 1_000_000
    draw = tf.function(lambda x: DirichletProcess(2.0, NORMAL).posterior(x).sample(seed=SEED))
    operations = draw.get_concrete_function(tf.TensorSpec([size])).graph.get_operations()
    sizes = [out.shape.num_elements() or 0 for op in operations for out in op.outputs]
    assert max(sizes) == size + 58
    weights = np.exp(draw(tf.zeros([size])).log_weights.numpy().astype(np.float64))
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    assert stats.kstest(size * weights[:size:100], "expon").pvalue > 1e-3


def test_sample_is_the_factored_draw_with_data_atoms_first():
    data = Pair(np.arange(6.0).reshape(2, 3), [1, 0])
    posterior = DirichletProcess(2.0, joint_base(), 4).posterior(data)
    g, draw = posterior.sample(5, seed=SEED), posterior.sample_factored(5, SEED)
    assert isinstance(g, DiscreteMeasure) and isinstance(g.atoms, Pair)
    assert g.weights.shape == [5, 6] and posterior.event_shape == [6]
    np.testing.assert_array_equal(g.log_weights, np.concatenate(draw[:2], -1))
    np.testing.assert_array_equal(g.atoms.state[3, :2], data.state)
    np.testing.assert_array_equal(g.atoms.action[:, 2:], draw.prior_atoms.action)


def test_factored_draw_with_every_size_unknown():
    specs = [([], tf.float32), ([], tf.int32), ([None, 3], tf.float32), ([None], tf.int32)]

    @tf.function(input_signature=[tf.TensorSpec(*spec) for spec in specs])
    def draw(concentration, truncation, states, counts):
        prior = DirichletProcess(concentration, joint_base(), truncation)
        return prior.posterior(Pair(states, counts), counts=counts).sample_factored(seed=SEED)

    for concentration, rows in [(2.0, 0), (0.0, 0), (0.0, 1), (2.0, 5)]:
        data, prior, atoms = draw(concentration, 7, tf.zeros([rows, 3]), tf.range(rows))
        assert (data.shape, prior.shape, atoms.state.shape) == ([rows], [7], [7, 3])
        assert np.exp(data).sum() + np.exp(prior).sum() == pytest.approx(1)


@pytest.mark.parametrize("start", [DirichletProcess(2.0, NORMAL).posterior, BayesianBootstrap])
def test_chained_updates_equal_one(start):
    chained = start(DATA[:1]).posterior(DATA[1:], counts=[2, 1, 3]).sample(seed=SEED)
    joint = start(DATA, counts=[1, 2, 1, 3]).sample(seed=SEED)
    np.testing.assert_array_equal(chained.log_weights, joint.log_weights)
    np.testing.assert_array_equal(chained.atoms, joint.atoms)


def test_batch_members_get_their_own_base_and_independent_atoms():
    centres = np.array([[0.0], [100.0], [200.0]], np.float32)
    atoms = DirichletProcess([1.0, 2.0], tfd.Normal(centres, 1.0), 4).sample(5, seed=SEED).atoms
    assert atoms.shape == [5, 3, 2, 4]
    assert (abs(atoms - centres[..., None]) < 6).numpy().all()
    shared = DirichletProcess([1.0, 2.0], NORMAL, 4).sample(5, seed=SEED).atoms
    assert len(np.unique(shared)) == 40 and len(np.unique(atoms)) == 120


def test_slicing():
    prior = DirichletProcess([1.0, 50.0], tfd.Normal([[0.0], [10.0], [20.0]], 1.0), 5)
    posterior = prior.posterior(DATA, counts=[[1, 1, 1, 1], [0, 0, 0, 50]])
    assert posterior.batch_shape == [3, 2] and posterior[1:, 0].batch_shape == [2]
    assert float(posterior[2, 1].predictive().mean()) == pytest.approx(11.0)
    assert float(posterior.predictive()[2, 1].mean()) == pytest.approx(11.0)
    assert BayesianBootstrap(DATA, counts=np.eye(4))[3].sample(seed=SEED).mean() == 2.0


@pytest.mark.parametrize("autobatched", [False, True])
def test_a_dependent_joint_base_slices_and_crosses_tf_function(autobatched):
    kind = tfd.JointDistributionNamedAutoBatched if autobatched else tfd.JointDistributionNamed
    base = kind({"x": NORMAL, "y": lambda x: tfd.Normal(x, 1e-3)})
    posterior = DirichletProcess([1.0, 2.0], base, 3).posterior({"x": DATA, "y": DATA})
    atoms = tf.function(lambda p: p.sample(2, seed=SEED))(posterior[1]).atoms
    assert atoms["x"].shape == [2, 7]
    np.testing.assert_allclose(atoms["x"], atoms["y"], atol=0.01)


def test_composite_tensors_are_traced_once():
    @tf.function
    def draw(posterior):
        return posterior.sample(3, seed=SEED)

    for concentration in (1.0, 2.0):
        posterior = DirichletProcess(concentration, NORMAL, 5).posterior(DATA * concentration)
        np.testing.assert_allclose(draw(posterior).mean(), draw.python_function(posterior).mean())
    assert draw.experimental_get_tracing_count() == 1
    parts = tf.nest.flatten(posterior, expand_composites=True)
    rebuilt = tf.nest.pack_sequence_as(posterior, parts, expand_composites=True)
    np.testing.assert_array_equal(rebuilt.observations, 2 * DATA)


def test_default_truncation_under_xla():
    draw = tf.function(lambda p, seed: p.sample(2, seed=seed).weights, jit_compile=True)
    assert draw(DirichletProcess(2.0, NORMAL), tf.constant(SEED)).shape == [2, 58]


def test_variables_are_held_by_reference():
    concentration, data = tf.Variable(2.0), tf.Variable(DATA)
    posterior = DirichletProcess(concentration, NORMAL).posterior(data)
    assert len(posterior.trainable_variables) == 2
    concentration.assign(20.0)
    data.assign(-DATA)
    atoms = posterior.sample(seed=SEED).atoms
    assert atoms.shape == [4 + 473]
    np.testing.assert_array_equal(atoms[:4], -DATA)
    concentration.assign(-1.0)
    with pytest.raises(ValueError, match="concentration"):
        posterior.sample(seed=SEED)


def test_validate_args_checks_inside_a_graph():
    @tf.function
    def draw(concentration):
        return DirichletProcess(concentration, NORMAL, 3, validate_args=True).sample(seed=SEED)

    with pytest.raises(tf.errors.InvalidArgumentError, match="concentration"):
        draw(tf.constant(-1.0))


def test_float64_follows_the_base():
    g = DirichletProcess(2, tfd.Normal(np.float64(0), 1)).posterior([1, 2]).sample(seed=SEED)
    assert g.weights.dtype == g.atoms.dtype == tf.float64


def test_predictive():
    prior = DirichletProcess(2.0, NORMAL, 1)
    predictive = prior.posterior(DATA).predictive()
    expected = (2 + 2 * stats.norm.cdf(0.3)) / 6
    assert float(predictive.cdf(0.3)) == pytest.approx(expected)
    samples = predictive.sample(5000, seed=SEED).numpy()
    assert_mean(samples <= 0.3, expected)
    assert_mean(np.isin(samples, DATA), 4 / 6)
    assert float(prior.posterior([]).predictive().cdf(0.3)) == pytest.approx(stats.norm.cdf(0.3))
    assert float(BayesianBootstrap(DATA).predictive().cdf(0.3)) == pytest.approx(0.5)


def test_predictive_of_a_joint_base():
    data = Pair(np.full((2, 3), 50.0), [7, 7])
    predictive = DirichletProcess([2.0, 6.0], joint_base()).posterior(data).predictive()
    samples = predictive.sample(2000, seed=SEED)
    np.testing.assert_array_equal(samples.action == 7, samples.state[..., 0] == 50)
    assert_mean(samples.action == 7, [0.5, 0.25])


PRIOR = DirichletProcess(1.0, NORMAL)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DirichletProcess(-1.0, NORMAL), "concentration must be .* got -1"),
        (lambda: DirichletProcess(np.nan, NORMAL, 3), "concentration must be"),
        (lambda: DirichletProcess(1e6, NORMAL), "1,000,000 atoms"),
        (lambda: DirichletProcess(1.0, NORMAL, 10**12), "truncation must be"),
        (lambda: DirichletProcess(1.0, stats.norm()), "TFP distribution"),
        (lambda: PRIOR.posterior([1.0, np.nan]), "observations must be finite"),
        (lambda: PRIOR.posterior(np.zeros((4, 2))), "one row each"),
        (lambda: PRIOR.posterior(DATA, counts=[1, 2]), "same number of rows"),
        (lambda: PRIOR.posterior([1.0], counts=[-1]), "counts must be"),
        (lambda: PRIOR.log_prob(PRIOR.sample()), "no density"),
        (lambda: DirichletProcess(1.0, joint_base()).posterior(DATA), "nested like"),
        (lambda: DirichletProcess(1.0, tfd.Bernoulli(0.0)).posterior([0.5]), "whole numbers"),
        (lambda: BayesianBootstrap([]), "empty"),
        (lambda: BayesianBootstrap([1.0], counts=[0]), "all 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call()
