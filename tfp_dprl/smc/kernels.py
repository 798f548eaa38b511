"""Values for `make_kernel_fn` that take their mass and step size from the particles."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, mcmc
from tfp_dprl._checks import check_count
from tfp_dprl.smc import moves
from tfp_dprl.smc.whitening import Whitening

_ADAPTATION_RATE = 1.0
_LEAPFROG_RANGE = (2, 16)
_STEP_SCALE_RANGE = (1e-8, 1e3)
# In a funnel's neck only far shorter steps are accepted. Once a stage has made so many moves, this
# share of the particles tries a step that is shorter by up to this factor.
_PLAIN_MOVES, _SHORT_SHARE, _SHORTEST = 3, 0.4, 0.05


def hmc(*, num_leapfrog_steps: int | None = None) -> moves.KernelFn:
    """Hamiltonian Monte Carlo: the default for a path without minibatches.

    By default a trajectory has the length, pi / 2, after which a whitened Gaussian has forgotten
    its start, within 2 to 16 leapfrog steps. So a hard target gets more steps than an easy one.
    """
    if num_leapfrog_steps is not None:
        check_count("num_leapfrog_steps", num_leapfrog_steps)

    def build(fn: Callable[..., tf.Tensor], step_size: tf.Tensor) -> tfp.mcmc.TransitionKernel:
        steps = num_leapfrog_steps
        if steps is None:
            wanted = tf.round(0.75 * math.pi / tf.reduce_max(step_size))
            steps = tf.cast(tf.clip_by_value(wanted, *_LEAPFROG_RANGE), tf.int32)
        return tfp.mcmc.HamiltonianMonteCarlo(fn, step_size, steps)

    return tuned(build)


def nuts(*, max_tree_depth: int = 6) -> moves.KernelFn:
    """The No-U-Turn sampler. Every particle waits for the longest trajectory."""
    check_count("max_tree_depth", max_tree_depth, high=15)
    return tuned(lambda fn, step: tfp.mcmc.NoUTurnSampler(fn, step, max_tree_depth=max_tree_depth))


def mala() -> moves.KernelFn:
    """The Metropolis-adjusted Langevin algorithm: one gradient a move.

    It runs as HMC with one leapfrog step, which is the same algorithm and, unlike TFP's class of
    this name, needs no second gradient when the step size changes.
    """
    return tuned(
        lambda fn, step: tfp.mcmc.HamiltonianMonteCarlo(fn, step, 1), target_acceptance=0.57
    )


def random_walk() -> moves.KernelFn:
    """Random-walk Metropolis, for a likelihood without gradients. It needs many moves."""
    return tuned(
        lambda fn, step: tfp.mcmc.RandomWalkMetropolis(fn, tfp.mcmc.random_walk_normal_fn(step)),
        target_acceptance=0.3,
    )


def langevin(*, step_size: float = 0.05, friction: float = 2.0) -> moves.KernelFn:
    """`SymplecticEulerLangevin`: the default for a stochastic path.

    It rejects nothing, so there is no acceptance rate to adapt to. `step_size` stays fixed, in
    units of the particles' spread.
    """
    return lambda target_log_prob_fn, stage: _WhitenedKernel(
        lambda fn, _: mcmc.SymplecticEulerLangevin(
            fn, step_size, friction=friction, raise_on_divergence=False
        ),
        target_log_prob_fn,
        stage,
        target_acceptance=None,
    )


def tuned(
    build_fn: Callable[[Callable[..., tf.Tensor], tf.Tensor], tfp.mcmc.TransitionKernel],
    *,
    target_acceptance: float = 0.75,
) -> moves.KernelFn:
    """Tunes any Metropolis kernel that has a step size.

    The kernel works on one `[particles, size]` matrix, whitened by the particles' covariance. Its
    step size adapts after every move and is jittered, so that no trajectory length resonates.

    Args:
      build_fn: maps `(target_log_prob_fn, step_size)` to the kernel.
      target_acceptance: the mean acceptance probability to aim for.
    """
    if not 0 < target_acceptance < 1:
        raise ValueError(f"target_acceptance must be in (0, 1), got {target_acceptance}.")
    return lambda target_log_prob_fn, stage: _WhitenedKernel(
        build_fn, target_log_prob_fn, stage, target_acceptance
    )


class _WhitenedResults(NamedTuple):
    white: tf.Tensor
    step_scale: tf.Tensor
    num_moves: tf.Tensor
    inner_results: Any


class _WhitenedKernel(tfp.mcmc.TransitionKernel):
    """Runs a kernel in whitened coordinates and adapts its step size."""

    def __init__(
        self,
        build_fn: Callable[..., tfp.mcmc.TransitionKernel],
        target_log_prob_fn: Callable[..., tf.Tensor],
        stage: moves.Stage,
        target_acceptance: float | None,
    ) -> None:
        whitening = self._whitening = Whitening(stage.particles, stage.log_weights)
        self._build = lambda step_size: build_fn(
            lambda white: target_log_prob_fn(*tf.nest.flatten(whitening.restore(white))), step_size
        )
        self._step_scale = tf.cast(stage.step_scale, tf.nest.flatten(stage.particles)[0].dtype)
        self._target_acceptance = target_acceptance
        self.inner_kernel = self._build(self._step_scale)

    @property
    def is_calibrated(self) -> bool:
        return self.inner_kernel.is_calibrated

    def bootstrap_results(self, init_state: Any) -> _WhitenedResults:
        white = self._whitening.whiten(init_state)
        kernel = self._build(self._step_scale * tf.ones_like(white[:, :1]))
        results = kernel.bootstrap_results(white)
        return _WhitenedResults(white, self._step_scale, tf.constant(0), results)

    def one_step(
        self, current_state: Any, previous_kernel_results: _WhitenedResults, seed: Any = None
    ) -> tuple[Any, _WhitenedResults]:
        white, scale, count, results = previous_kernel_results
        if self._target_acceptance is None:
            white, results = self.inner_kernel.one_step(white, results, seed=seed)
        else:
            jitter_seed, seed = _seeds.split(seed)
            shape = [2, white.shape[0], 1]
            spread, chance = tf.unstack(
                tf.random.stateless_uniform(shape, jitter_seed, dtype=white.dtype, alg="philox")
            )
            is_short = (chance < _SHORT_SHARE) & (count >= _PLAIN_MOVES)
            jitter = tf.where(is_short, 0.5 * _SHORTEST**spread, 0.5 + spread)
            # HMC keeps its acceptance rate in any dimension if the step shrinks at this rate.
            step_size = scale * self._whitening.size**-0.25 * jitter
            kernel = self._build(step_size)
            if not _results_outlive_step_size(kernel):
                results = kernel.bootstrap_results(white)
            white, results = kernel.one_step(white, results, seed=seed)
            usual = tf.cast(~is_short[:, 0], scale.dtype)
            errors = usual * (moves.acceptances(results, scale.dtype) - self._target_acceptance)
            error = tf.math.divide_no_nan(tf.reduce_sum(errors), tf.reduce_sum(usual))
            scale = tf.clip_by_value(scale * tf.exp(_ADAPTATION_RATE * error), *_STEP_SCALE_RANGE)
        return self._whitening.restore(white), _WhitenedResults(white, scale, count + 1, results)


def _results_outlive_step_size(kernel: tfp.mcmc.TransitionKernel) -> bool:
    """NUTS keeps its step size in its results and MALA its drift; other kernels may too."""
    known = type(kernel) in (tfp.mcmc.HamiltonianMonteCarlo, tfp.mcmc.RandomWalkMetropolis)
    return known and not kernel.parameters.get("store_parameters_in_results")
