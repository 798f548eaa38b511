"""Independent runs in one graph, and what their agreement says."""

import math
from collections.abc import Callable

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.smc import weights
from tfp_dprl.smc.diagnostics import Doubts, Failures, Info
from tfp_dprl.smc.state import State

_MAX_R_HAT = 1.05
# Runs disagree if their log evidences spread by more than 1, and by this many times their errors.
_MAX_SPREAD_IN_ERRORS = 4.0


def pooled(
    one_run: Callable[[tf.Tensor], tuple[State, Info]], num_runs: int, seed: tf.Tensor
) -> tuple[State, Info]:
    """All runs' particles, each run with an equal share, and the mean of their evidences."""
    traced = tf.function(one_run, autograph=False).get_concrete_function(
        tf.TensorSpec([2], tf.int32)
    )
    states, infos = tf.map_fn(
        traced,
        tf.stack(_seeds.split(seed, num_runs)),
        fn_output_signature=tf.nest.map_structure(
            tf.TensorSpec.from_tensor, traced.structured_outputs
        ),
        parallel_iterations=num_runs,
    )
    state = State(
        tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), states.particles),
        tf.reshape(states.log_weights, [-1]) - math.log(num_runs),
        tfp.math.reduce_logmeanexp(states.log_evidence),
    )
    parts = tf.nest.flatten(state.particles)
    r_hats = [tf.reduce_max(r_hat(state.log_weights, part, num_runs)) for part in parts]
    largest = tf.reduce_max([tf.cast(value, state.log_weights.dtype) for value in r_hats])
    spread = tf.math.reduce_std(states.log_evidence) * math.sqrt(num_runs / (num_runs - 1))
    expected = tf.sqrt(tf.reduce_mean(infos.log_evidence_error**2))
    too_spread = spread > tf.maximum(_MAX_SPREAD_IN_ERRORS * expected, 1)

    doubts = Doubts(*map(tf.reduce_any, infos.doubts))
    return state, Info(
        infos.stages,
        Failures(
            tf.reduce_any(infos.all_nan),
            tf.reduce_any(infos.diverged),
            tf.reduce_max(infos.step_size),
            tf.reduce_sum(infos.num_nan),
        ),
        doubts._replace(runs_disagree=(largest > _MAX_R_HAT) | too_spread),
        num_stages=tf.reduce_max(infos.num_stages),
        temperature=tf.reduce_min(infos.temperature),
        met_ess_target=tf.reduce_all(infos.met_ess_target),
        # A few runs often agree by chance, more closely than the weights' variance allows.
        log_evidence_error=tf.maximum(spread, expected) / math.sqrt(num_runs),
        r_hat=largest,
    )


def run_means(log_weights: tf.Tensor, values: tf.Tensor, num_runs: int) -> tf.Tensor:
    """`[runs, ...]`: each run's weighted mean."""
    pairs = zip(tf.split(log_weights, num_runs), tf.split(values, num_runs), strict=True)
    return tf.stack([weights.mean(*pair) for pair in pairs])


def r_hat(log_weights: tf.Tensor, values: tf.Tensor, num_runs: int) -> tf.Tensor:
    """Gelman and Rubin's ratio, with runs for chains: 1 if they agree, and for a constant."""
    values = tf.cast(values, tf.float64)
    values -= values[0]
    means = run_means(log_weights, values, num_runs)
    centres = tf.repeat(means, values.shape[0] // num_runs, 0)
    within = weights.mean(log_weights, tf.square(values - centres))
    between = tf.math.reduce_variance(means, 0) * (num_runs / (num_runs - 1))
    return tf.sqrt(1 + tf.where(between > 0, between / within, 0))
