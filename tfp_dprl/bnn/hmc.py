"""Hamiltonian Monte Carlo over the weights: the reference that the papers compare with."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl._checks import check_count, check_size
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn._weight_space import WeightSpace
from tfp_dprl.bnn.fit import Fit


def fit_hmc(
    x: Any,
    y: Any,
    *,
    task: str | None = None,
    network: Any = None,
    noise: Any = None,
    likelihood: Any = None,
    exposure: str | int | None = None,
    offset: str | int | None = None,
    classes: Any = None,
    prior_scale: float = 1.5,
    num_chains: int = 8,
    num_warmup: int = 150,
    num_draws: int = 25,
    thinning: int = 4,
    num_leapfrog_steps: int = 50,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> Fit:
    """Runs TFP's HMC on all the data, for the same model as `fit_smc`.

    The defaults are sized for seconds. A reference run needs many times more of each.

    Args:
      prior_scale: As for `fit_smc`.
      num_chains: Run together, with one step size.
      num_warmup: Trajectories that are discarded. The step size adapts during most of them.
      num_draws: Members taken from each chain.
      thinning: Trajectories from one member to the next.
      num_leapfrog_steps: In a trajectory.

    The other arguments are those of `fit_dp`.
    """
    check_count("num_chains", num_chains)
    check_count("num_warmup", num_warmup)
    check_count("num_draws", num_draws)
    check_count("thinning", thinning)
    check_count("num_leapfrog_steps", num_leapfrog_steps)
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    model, inputs, targets = prepare(x, y, outcome, network)
    space = WeightSpace(model, prior_scale)
    check_size(num_chains * num_draws, space.size, "parameters")
    check_size(num_chains, len(inputs) * model.row_width, "activations over all rows")

    def log_prob(points: tf.Tensor) -> tf.Tensor:
        log_likelihood = space.log_likelihood(points, (inputs, targets))
        return space.log_prior(points) + tf.reduce_sum(log_likelihood, -1)

    kernel = tfp.mcmc.DualAveragingStepSizeAdaptation(
        tfp.mcmc.HamiltonianMonteCarlo(log_prob, 1e-3, num_leapfrog_steps),
        num_adaptation_steps=int(0.8 * num_warmup),
    )
    start_seed, seed = _seeds.split(_seeds.as_pair(seed))
    points = tf.random.stateless_normal([num_chains, space.size], start_seed, stddev=0.5)
    results = kernel.bootstrap_results(points)
    step = tf.function(kernel.one_step, autograph=False).get_concrete_function(
        points, results, seed
    )
    draws, accepted = [], []
    total = num_warmup + num_draws * thinning
    with _descent.progress_bar(total, "Sampling", progress) as bar:
        for index in range(1, total + 1):
            points, results = step(points, results, _seeds.fold_in(seed, index))
            if index > num_warmup:
                accepted.append(tf.cast(results.inner_results.is_accepted, tf.float32))
                if (index - num_warmup) % thinning == 0:
                    draws.append(points)
            bar.update()
    info = {"method": "hmc", "acceptance": float(tf.reduce_mean(accepted))}
    return space.fit(tf.concat(draws, 0), info, inputs)
