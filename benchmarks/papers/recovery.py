"""Tempering beside MCMC alone, after a change of targets (Eq. 12). Prints a Markdown table.

    python -m benchmarks.papers.recovery

Q is linear in 20 features, so both posteriors are known. The particles start as exact draws of the
old one. The new mean is two deviations away, along the direction that the kernel moves in most
slowly. Both methods make ten Langevin steps.
"""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import mcmc, smc

SIZE, DISTANCE, STAGES, MOVES, SEEDS = 20, 2.0, 5, 2, range(101, 106)


def errors(count, condition, stages):
    """For each seed, how far the mean is from the new posterior's, in its deviations."""
    precisions = np.geomspace(2, 2 * condition, SIZE, dtype=np.float32)
    deviations, gains = precisions**-0.5, np.sqrt(precisions - 1)
    mean = DISTANCE * deviations * np.eye(SIZE, dtype=np.float32)[0]

    def likelihood(targets):
        return lambda weights: -0.5 * tf.reduce_sum((gains * weights - targets) ** 2, 1)

    prior = tfp.distributions.Normal(tf.zeros(SIZE), 1.0)
    path = smc.Path.from_prior(prior, likelihood(mean * precisions / gains), replaces=likelihood(0))

    def kernel(target, _):
        return mcmc.SymplecticEulerLangevin(target, 0.7 * deviations.min())

    @tf.function(autograph=False)
    def run(seed):
        points = deviations * tf.random.stateless_normal([count, SIZE], seed)
        state, _ = smc.temper(
            smc.State.from_particles(points),
            path,
            schedule=smc.FixedSchedule(np.linspace(0, 1, stages + 1)),
            resampling=smc.Resampling(resample_threshold=float(stages > 1)),
            moves=smc.Moves(make_kernel_fn=kernel, num_moves=STAGES * MOVES // stages),
            seed=seed,
        )
        return abs(tf.reduce_mean(state.particles[:, 0]) - mean[0]) / deviations[0]

    return [float(run(tf.constant([0, seed]))) for seed in SEEDS]


def main():
    print("| Condition number | Particles | Tempering | MCMC alone |\n" + "|---" * 4 + "|")
    for condition, count in [(1000, 1000), (1000, 10), (10, 10)]:
        cells = ("; ".join(f"{x:.2f}" for x in errors(count, condition, n)) for n in (STAGES, 1))
        print(f"| {condition:,} | {count:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
