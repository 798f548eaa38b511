"""Measures how the time and memory of one draw from a DP posterior grow with the observations.

    python -m benchmarks.costs.dp_draws

Times are CPU seconds of an eager `sample`, the least of five. Memory is the peak that
TensorFlow's allocator reports during one, above what it held before.
"""

import os
import time

# The allocator keeps its statistics only in this mode.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_dprl as dprl

SIZES = [1_000, 10_000, 100_000, 300_000, 1_000_000]


def measure(posterior):
    seconds = []
    for repeat in range(5):
        tf.config.experimental.reset_memory_stats("CPU:0")
        before = tf.config.experimental.get_memory_info("CPU:0")["current"]
        start = time.process_time()
        posterior.sample(seed=(0, repeat))
        seconds.append(time.process_time() - start)
    return min(seconds), tf.config.experimental.get_memory_info("CPU:0")["peak"] - before


def main():
    prior = dprl.distributions.DirichletProcess(2.0, tfp.distributions.Normal(0.0, 1.0))
    print("| Observations | Milliseconds | Peak MB | Bytes per observation |\n|---|---|---|---|")
    for size in SIZES:
        data = np.random.default_rng(0).normal(size=size).astype(np.float32)
        seconds, peak = measure(prior.posterior(data))
        print(f"| {size:,} | {1000 * seconds:.0f} | {peak / 1e6:.2f} | {peak / size:.0f} |")


if __name__ == "__main__":
    main()
