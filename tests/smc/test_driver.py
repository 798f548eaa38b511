"""Failures, execution modes, costs and input checks of `temper` and `sample`."""

import re

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_dprl import mcmc, smc

tfd = tfp.distributions
PRIOR = tfd.Normal(0.0, 1.0)
NAN = float("nan")


def sharp(x):
    return -0.5 * ((x - 1) / 0.01) ** 2


def cloud(count=100):
    return smc.State.from_particles(np.random.default_rng(0).normal(size=count).astype("f"))


def langevin(step_size):
    return lambda target_log_prob_fn, _: mcmc.SymplecticEulerLangevin(target_log_prob_fn, step_size)


def test_nan_particles_get_zero_weight_and_are_reported():
    particles = tf.constant([0.0, NAN, 1.0, -1.0, 2.0])
    # The likelihood ignores the NaN particle's value, is NaN at -1, and is zero at 2.
    log_ratio = tf.constant([0.0, 0.0, np.log(3), NAN, -np.inf], tf.float32)
    with pytest.warns(RuntimeWarning, match="2 NaN particles"):
        state, info = smc.temper(
            smc.State.from_particles(particles),
            smc.Path.from_prior(PRIOR, lambda _: log_ratio),
            num_moves=0,
            resample_threshold=0,
        )
    assert info.num_nan == 2
    np.testing.assert_allclose(np.exp(state.log_weights), [0.25, 0, 0.75, 0, 0], rtol=1e-5)
    np.testing.assert_allclose(state.log_evidence, np.log(4 / 5), rtol=1e-5)
    np.testing.assert_allclose(state.expectation(), 0.75, rtol=1e-5)
    assert np.all(np.isfinite(state.particles))


@pytest.mark.medium
def test_a_likelihood_that_is_nan_on_most_of_the_prior_truncates_it():
    with pytest.warns(RuntimeWarning, match="NaN particles"):
        state, _ = smc.sample(PRIOR, lambda x: 1e-9 * tf.sqrt(x - 1), num_particles=4000, seed=0)
    tail, share = stats.truncnorm(1, np.inf), stats.norm.sf(1)
    assert np.min(state.particles) >= 1
    assert abs(state.expectation() - tail.mean()) < 4 * tail.std() / np.sqrt(4000 * share)
    assert abs(state.log_evidence - np.log(share)) < 4 * np.sqrt((1 / share - 1) / 4000)


FAILURES = {
    "all_nan": (lambda x: NAN * x, {"make_kernel_fn": langevin(0.1)}, "Every particle is NaN"),
    "hit_stage_cap": (
        sharp,
        {"schedule": smc.AdaptiveSchedule(max_stages=2), "num_moves": 0},
        "stage cap",
    ),
    "diverged": (
        lambda x: -(x**2),
        {"make_kernel_fn": langevin(2.5), "num_moves": 20},
        r"step_size, which is\W+2.5",
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_failure_raises_when_eager(failure):
    log_likelihood_fn, options, message = FAILURES[failure]
    with pytest.raises(smc.TemperingError, match=message) as raised:
        smc.sample(PRIOR, log_likelihood_fn, jit_compile=False, seed=0, **options)
    assert getattr(raised.value.info, failure)


@pytest.mark.medium
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("failure", FAILURES)
def test_failure_never_passes_for_a_posterior_in_a_graph(failure, jit_compile):
    log_likelihood_fn, options, message = FAILURES[failure]
    path = smc.Path.from_prior(PRIOR, log_likelihood_fn)
    state, info = tf.function(
        lambda state: smc.temper(state, path, resample_threshold=0, seed=0, **options),
        jit_compile=jit_compile,
    )(cloud())
    assert [name for name in FAILURES if getattr(info, name)] == [failure]
    assert not info.ok
    assert np.isnan(state.log_evidence)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.function(lambda info: info.check(), autograph=False)(info)


@pytest.mark.parametrize(("budget", "met"), [(2, False), (100, True)])
def test_a_stage_budget_always_finishes(budget, met):
    _, info = smc.temper(
        cloud(),
        smc.Path.from_prior(PRIOR, lambda x: sharp(x) / 300),
        schedule=smc.AdaptiveSchedule(max_stages=budget, always_finish=True),
        num_moves=0,
        seed=0,
    )
    assert info.temperatures[-1] == 1
    assert 1 < info.num_stages <= budget
    assert bool(info.met_ess_target) == met == (np.min(info.conditional_ess) > 0.499)


def test_parts_and_their_keywords_give_the_same_run():
    path, moves = smc.Path.from_prior(PRIOR, sharp), smc.Moves(num_moves=0)
    resampling = smc.Resampling(resample_threshold=0.3)
    runs = [
        smc.temper(cloud(1000), path, seed=0, **options)
        for options in (
            {"moves": moves, "resampling": resampling},
            {"moves": moves, "resample_threshold": 0.3},
        )
    ]
    tf.nest.map_structure(np.testing.assert_array_equal, *runs)
    assert 0 < np.mean(runs[0][1].stages.resampled) < 1
    with pytest.raises(TypeError, match=r"no option num_move. The keywords .*num_moves"):
        smc.temper(cloud(), path, num_move=1)


def test_resampling_follows_the_threshold():
    _, info = smc.temper(
        cloud(1000),
        smc.Path.from_prior(PRIOR, sharp),
        schedule=smc.AdaptiveSchedule(target_ess=0.9),
        resample_threshold=0.5,
        num_moves=0,
        seed=0,
    )
    np.testing.assert_array_equal(info.resampled, info.ess < 0.5)
    assert 0 < np.mean(info.resampled) < 1


def recording_path(calls, stochastic):
    """A path that notes, as it runs, each evaluation and the seed that it was given."""

    def note(kind, seed):
        tf.numpy_function(lambda seed: calls.append((kind, tuple(seed))), [seed], [])

    def log_ratio(x, seed):
        note("ratio", seed)
        return -(x**2)

    def tempered(x, temperature, seed):
        note("tempered", seed)
        return -(0.5 + temperature) * x**2

    return smc.Path(None, log_ratio, tempered_fn=tempered, stochastic=stochastic)


@pytest.mark.medium
@pytest.mark.parametrize("stochastic", [False, True])
def test_langevin_costs_one_gradient_a_step_and_one_ratio_a_stage(stochastic):
    calls = []
    smc.temper(
        cloud(),
        recording_path(calls, stochastic),
        make_kernel_fn=langevin(0.1),
        schedule=smc.FixedSchedule([0.5, 1]),
        num_moves=2,
        num_final_moves=tf.constant(3),
        seed=0,
    )
    assert [kind for kind, _ in calls] == ["ratio", *2 * ["tempered"], "ratio", *3 * ["tempered"]]
    assert len({seed for _, seed in calls}) == len(calls)


@pytest.mark.parametrize(("stochastic", "evaluations"), [(False, 1 + 3), (True, 2 * 3)])
def test_stock_kernels_restart_on_each_minibatch(stochastic, evaluations):
    calls = []
    smc.temper(
        cloud(),
        recording_path(calls, stochastic),
        make_kernel_fn=lambda fn, _: tfp.mcmc.RandomWalkMetropolis(fn),
        schedule=smc.FixedSchedule([1]),
        num_moves=3,
        seed=0,
    )
    seeds = [seed for kind, seed in calls if kind == "tempered"]
    assert len(seeds) == evaluations
    if stochastic:
        assert seeds[::2] == seeds[1::2], "a Metropolis test must compare on one minibatch"
        assert len(set(seeds)) == 3


@pytest.mark.medium
@pytest.mark.parametrize("jit_compile", [False, True])
def test_runs_inside_control_flow_on_data_of_unknown_length(jit_compile):
    @tf.function(input_signature=[tf.TensorSpec([None])], jit_compile=jit_compile)
    def learn(data):
        state = cloud(2000)
        for index in tf.range(3):
            if index == 1:
                path = smc.Path(
                    lambda x, _: -0.5 * x**2,
                    lambda x, _: -0.5 * tf.reduce_sum((x[:, None] - data) ** 2, 1),
                )
                state, _ = smc.temper(
                    state, path, make_kernel_fn=langevin(0.05), num_moves=60, seed=[0, index]
                )
        return state

    for count in (3,) if jit_compile else (3, 8):
        state, variance = learn(tf.ones(count)), 1 / (1 + count)
        assert abs(state.expectation() - count * variance) < 4 * np.sqrt(variance / 1000)
        assert abs(state.stddev() ** 2 / variance - 1) < 4 * np.sqrt(2 / 1000)
    graph = learn.get_concrete_function().graph.as_graph_def()
    assert not any("PyFunc" in node.op for f in graph.library.function for node in f.node_def)


@pytest.mark.medium
@pytest.mark.parametrize("stock_kernel", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_nested_constrained_float64_particles(stock_kernel):
    prior = tfd.JointDistributionNamed(
        {"rate": tfd.Gamma(np.float64(2), 1), "shares": tfd.Dirichlet(np.ones(3))}
    )

    def hmc(fn, stage):
        return tfp.mcmc.HamiltonianMonteCarlo(fn, [0.4 * x for x in stage.stddev], 4)

    state, _ = smc.sample(
        prior,
        lambda p: tfd.Poisson(p["rate"]).log_prob(9) + 5 * tf.math.log(p["shares"][:, 0]),
        num_particles=2000,
        make_kernel_fn=hmc if stock_kernel else None,
        jit_compile=False,
        seed=0,
    )
    mean = state.expectation()
    rate, shares = stats.gamma(11, scale=0.5), stats.dirichlet([6, 1, 1])
    assert state.log_evidence.dtype == tf.float64
    assert abs(mean["rate"] - rate.mean()) < 4 * rate.std() / np.sqrt(1000)
    assert np.all(abs(mean["shares"] - shares.mean()) < 4 * np.sqrt(shares.var() / 1000))
    np.testing.assert_allclose(np.sum(state.particles["shares"], 1), 1)


def test_discrete_particles_move_under_a_suitable_kernel():
    def flip(fn, _):
        return tfp.mcmc.RandomWalkMetropolis(fn, lambda parts, seed: [1 - parts[0]])

    state, _ = smc.sample(
        tfd.Bernoulli(probs=0.5), lambda x: tf.cast(x, tf.float32), make_kernel_fn=flip, seed=0
    )
    assert abs(state.expectation() - np.e / (1 + np.e)) < 4 * 0.45 / np.sqrt(500)


def test_a_likelihood_outside_tensorflow_works_with_a_random_walk():
    def log_likelihood(x):
        return tf.numpy_function(lambda x: -0.5 * (x - 1) ** 2, [x], tf.float32)

    state, _ = smc.sample(PRIOR, log_likelihood, make_kernel_fn=smc.random_walk(), seed=0)
    assert abs(state.expectation() - 0.5) < 4 * np.sqrt(0.5 / 500)


def test_a_collapsed_cloud_spreads_out_again():
    path = smc.Path.from_prior(tfd.Normal(tf.zeros(2), 1.0), lambda x: 0 * x[:, 0])
    state, _ = smc.temper(smc.State.from_particles(tf.ones([500, 2])), path, num_moves=80, seed=0)
    assert np.all(abs(state.stddev() ** 2 - 1) < 4 * np.sqrt(2 / 500))


@pytest.mark.medium
def test_seeds_and_progress(capfd):
    first, again, other = (
        smc.sample(PRIOR, sharp, num_moves=0, progress=True, seed=seed) for seed in (3, 3, (0, 4))
    )
    np.testing.assert_array_equal(first[0].particles, again[0].particles)
    assert first[0].log_evidence != other[0].log_evidence
    lines = re.findall(r"stage \d+ +temperature", capfd.readouterr().err)
    assert len(lines) == sum(info.num_stages for _, info in (first, again, other))


def sample(prior=PRIOR, log_likelihood_fn=sharp, **options):
    return smc.sample(prior, log_likelihood_fn, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(num_particles=1), "num_particles must be a whole number from 2"),
        (lambda: sample(num_particles=10**9), "over the limit"),
        (lambda: sample(log_likelihood_fn=tf.reduce_sum), "one value for each particle"),
        (lambda: sample(log_likelihood_fn=lambda x: x[:, None]), "one value for each particle"),
        (lambda: sample(prior="normal"), "must be a TFP distribution"),
        (lambda: sample(prior=tfd.Poisson(1.0)), "no default bijector"),
        (lambda: sample(tfd.JointDistributionSequential([PRIOR, tfd.Poisson(1.0)])), "bijector"),
        (lambda: sample(tfd.JointDistributionSequential([tfd.Normal([0.0, 0], 1)])), "scalar"),
        (lambda: sample(resample_threshold="never"), "resample_threshold runs from 0"),
        (lambda: sample(num_moves=-1), "num_moves must be"),
        (lambda: sample(schedule=[0.5, 1]), "schedule must be"),
        (lambda: sample(jit_compile="yes"), "jit_compile must be"),
        (lambda: sample(progress=True, jit_compile=True), "XLA cannot print"),
        (lambda: sample(waste_free=True, num_moves=6), "multiple of num_moves"),
        (lambda: sample(waste_free=True, resample_threshold=0.5), "resamples at every stage"),
        (lambda: sample(make_kernel_fn=lambda fn, stage: None), "must return a tfp.mcmc"),
        (lambda: sample(make_kernel_fn=smc.hmc), r"such as smc.hmc\(\)"),
        (lambda: sample(make_kernel_fn=lambda fn: None), r"\(target_log_prob_fn, stage\)"),
        (lambda: smc.temper(tf.zeros(3), None), "state must be a State"),
        (lambda: smc.temper(cloud(), sharp), "path must be a Path"),
        (lambda: smc.State.from_particles([tf.zeros(3), tf.zeros(4)]), "same static"),
        (lambda: smc.Path(None, sharp), "log_base_fn or tempered_fn"),
        (lambda: smc.FixedSchedule([0.2, 0.9]), "end at 1"),
        (lambda: smc.FixedSchedule([0.5, 0.5, 1]), "rise strictly"),
        (lambda: smc.AdaptiveSchedule(target_ess=500), "fraction"),
        (lambda: smc.Minibatched(None, (tf.zeros(3), tf.zeros(4)), batch_size=2), "rows"),
        (lambda: sample(PRIOR, smc.Minibatched(lambda x, _: x, tf.ones(9), batch_size=2)), "sum"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
