"""Times `smc.sample` beside BlackJAX's adaptive tempered SMC on Bayesian logistic regression.

    taskset -c 0 python -m benchmarks.inference.smc_speed --peer-python .venv-peers/bin/python

Each sampler runs in its own process, one after the other, on the same data with the same
likelihood formula. Times are CPU seconds of that process, so other load disturbs them little.
The error is against an importance-sampling estimate of the evidence made with NumPy.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np

PARTICLES = 1000


def make_data(num_rows, num_weights):
    """Features times a sign, so that a row's log-likelihood is `-softplus(row @ weights)`."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(num_rows, num_weights))
    chance = 1 / (1 + np.exp(-features @ rng.normal(size=num_weights)))
    signs = np.where(rng.random(num_rows) < chance, -1.0, 1.0)
    return (features * signs[:, None]).astype(np.float32)


def reference_log_evidence(rows, num_batches=40, batch_size=5000, dof=30):
    """Importance sampling from a Student t at the mode. Returns the estimate and its error."""
    from scipy import special, stats

    rows = rows.astype(np.float64)
    mode = np.zeros(rows.shape[1])
    for _ in range(30):
        chance = special.expit(rows @ mode)
        hessian = np.eye(rows.shape[1]) + (rows.T * chance * (1 - chance)) @ rows
        mode -= np.linalg.solve(hessian, mode + rows.T @ chance)
    proposal = stats.multivariate_t(mode, np.linalg.inv(hessian), df=dof, seed=0)
    log_weights = []
    for _ in range(num_batches):
        draws = proposal.rvs(batch_size)
        log_joint = stats.norm.logpdf(draws).sum(1) - np.logaddexp(0, draws @ rows.T).sum(1)
        log_weights.append(log_joint - proposal.logpdf(draws))
    peak = np.max(log_weights)
    weights = np.exp(np.concatenate(log_weights) - peak)
    return peak + np.log(weights.mean()), stats.sem(weights) / weights.mean()


def build_ours(rows, options):
    import tensorflow as tf
    import tensorflow_probability as tfp

    from tfp_dprl import smc

    prior = tfp.distributions.Sample(tfp.distributions.Normal(0.0, 1.0), rows.shape[1])

    def log_likelihood(weights):
        return -tf.reduce_sum(tf.nn.softplus(tf.matmul(weights, rows, transpose_b=True)), 1)

    @tf.function(autograph=False)
    def sample(seed):
        return smc.sample(prior, log_likelihood, num_particles=PARTICLES, seed=seed)

    def run(seed):
        state, info = sample(tf.constant([0, seed]))
        info.check()
        return float(state.log_evidence), int(info.num_stages)

    return run


def build_blackjax(rows, options):
    import blackjax
    import jax
    import jax.numpy as jnp

    def log_prior(weights):
        return jax.scipy.stats.norm.logpdf(weights).sum()

    def log_likelihood(weights):
        return -jax.nn.softplus(rows @ weights).sum()

    hmc_parameters = {
        "step_size": options.peer_step_size,
        "inverse_mass_matrix": jnp.ones(rows.shape[1]),
        "num_integration_steps": 5,
    }
    sampler = blackjax.adaptive_tempered_smc(
        log_prior,
        log_likelihood,
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        blackjax.smc.extend_params(hmc_parameters),
        blackjax.smc.resampling.systematic,
        target_ess=0.5,
        num_mcmc_steps=5,
    )

    def stage(carry):
        key, state, log_evidence, count = carry
        key, stage_key = jax.random.split(key)
        state, info = sampler.step(stage_key, state)
        return key, state, log_evidence + info.log_likelihood_increment, count + 1

    @jax.jit
    def sample(key):
        key, prior_key = jax.random.split(key)
        state = sampler.init(jax.random.normal(prior_key, (PARTICLES, rows.shape[1])))
        return jax.lax.while_loop(lambda c: c[1].tempering_param < 1, stage, (key, state, 0.0, 0))

    def run(seed):
        _, _, log_evidence, count = sample(jax.random.key(seed))
        return float(log_evidence), int(count)

    return run


BUILDERS = {"tfp_dprl": build_ours, "blackjax": build_blackjax}


def work(options):
    """Runs one sampler on every seed and prints its measurements as JSON."""
    run = BUILDERS[options.worker](make_data(*options.size), options)
    clock, results = [time.process_time()], []
    # Seed 0 runs twice: the difference between the two times is the cost of compiling.
    for seed in [0, *range(options.seeds)]:
        results.append(run(seed))
        clock.append(time.process_time())
    print(json.dumps({"clock": clock, "results": results[1:]}))


def measure(name, python, options, truth):
    """Runs one sampler in a fresh process and summarises it."""
    worker = subprocess.run(
        [python, "-m", __spec__.name, f"--worker={name}", *sys.argv[1:]],
        env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ},
        capture_output=True,
        text=True,
    )
    if worker.returncode:
        sys.exit(f"{name} failed under {python}:\n{worker.stderr[-2000:]}")
    output = json.loads(worker.stdout.splitlines()[-1])
    log_evidence, stages = np.transpose(output["results"])
    start, (first, *later) = output["clock"][0], np.diff(output["clock"])
    squares = (log_evidence - truth) ** 2
    error = np.sqrt(squares.mean())
    return {
        "log evidence, RMS error": error,
        "  its standard error": squares.std(ddof=1) / np.sqrt(len(squares)) / (2 * error),
        "log evidence, mean error": np.mean(log_evidence - truth),
        "stages": stages.mean(),
        "imports, s": start,
        "tracing and compiling, s": first - later[0],
        "one compiled run, s": np.median(later),
        "first run, compiling included, s": first,
        "process start to first result, s": start + first,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", help="a Python that has blackjax; else ours runs alone")
    parser.add_argument("--seeds", type=int, default=40, help="runs of each sampler")
    parser.add_argument("--size", nargs=2, type=int, default=[1000, 25], help="rows and weights")
    parser.add_argument("--peer-step-size", type=float, default=0.08, help="BlackJAX's HMC step")
    parser.add_argument("--worker", choices=BUILDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("--seeds must be at least 2")
    if options.peer_python and not shutil.which(options.peer_python):
        parser.error(f"--peer-python: no program at {options.peer_python}")
    if options.worker:
        return work(options)

    truth, error = reference_log_evidence(make_data(*options.size))
    print(f"Reference log evidence {truth:.3f} +- {error:.3f}; {options.seeds} seeds each.")
    columns = {"tfp_dprl": measure("tfp_dprl", sys.executable, options, truth)}
    if options.peer_python:
        columns["blackjax"] = measure("blackjax", options.peer_python, options, truth)
        ours, peer = columns.values()
        comparable = [row for row in ours if "RMS" in row or row.endswith(", s")]
        columns["ratio"] = {row: ours[row] / peer[row] for row in comparable}
    print(" " * 34 + "".join(f"{name:>10}" for name in columns))
    for row in columns["tfp_dprl"]:
        cells = (f"{column[row]:10.3f}" for column in columns.values() if row in column)
        print(f"{row:34}" + "".join(cells))


if __name__ == "__main__":
    main()
