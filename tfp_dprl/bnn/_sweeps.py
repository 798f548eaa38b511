"""How SMC moves networks: cycles of Langevin dynamics, each scaled to the curvature."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, mcmc
from tfp_dprl.mcmc.mass import mass_from_curvature

_STEP_SIZE = 1.2
_STEADY_STEP_SIZE = 0.7
_LEAST_DAMPING = 0.05
_DAMPING_PER_CYCLE = 8.0
_CURVATURE_DRAWS = 2
# In standard deviations of the gradient in equilibrium. It binds when a particle's noise falls so
# far within a cycle that the step turns unstable, as it can with very few rows.
_GRADIENT_LIMIT = 6.0


class SweepResults(NamedTuple):
    diverged: tf.Tensor
    step_size: tf.Tensor
    cycle: tf.Tensor


class Sweeps(tfp.mcmc.TransitionKernel):
    """One step of this kernel is a cycle of `SymplecticEulerLangevin` whose step falls to 0.

    The particles' spread, by which `smc.langevin` scales its steps, says little about a
    network's posterior: that is wide along its symmetries and narrow across them. And as the
    noise estimate falls the curvature rises a thousandfold, so each cycle measures it anew.

    Args:
      log_prob_fn: `(points, cycle, seed)`. Cycles count from 0; the seed picks the minibatch.
      curvature_fn: Maps the same to a noisy diagonal of the likelihood's curvature.
      length: Steps in the cycle.
      steady: Hold the step constant, and end halfway through the last one. Given exact gradients
        that point has no discretisation bias on a normal target. A falling step leaves about 1%
        of excess variance, which the evidence would add up over all the stages.
      rows_per_batch_row: How many rows each one in a minibatch stands for.
      on_step: Called in the graph after each cycle.
    """

    def __init__(
        self,
        log_prob_fn: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
        curvature_fn: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
        length: tf.Tensor,
        steady: tf.Tensor,
        rows_per_batch_row: Any,
        on_step: Callable[[], None],
    ) -> None:
        self._log_prob_fn, self._curvature_fn = log_prob_fn, curvature_fn
        self._length, self._steady, self._on_step = length, steady, on_step
        self._gradient_limit = _GRADIENT_LIMIT * tf.sqrt(rows_per_batch_row)

    @property
    def is_calibrated(self) -> bool:
        return False

    def bootstrap_results(self, init_state: tf.Tensor) -> SweepResults:
        return SweepResults(tf.constant(False), tf.constant(_STEP_SIZE), tf.constant(0))

    def one_step(
        self, current_state: tf.Tensor, previous_kernel_results: SweepResults, seed: Any = None
    ) -> tuple[tf.Tensor, SweepResults]:
        mass_seed, chain_seed = _seeds.split(seed)
        length = tf.cast(self._length, tf.float32)
        cycle = previous_kernel_results.cycle
        mass = self._mass(current_state, cycle, mass_seed)
        limit = self._gradient_limit * tf.sqrt(mass)
        kernel = mcmc.SymplecticEulerLangevin(
            lambda points, seed: self._log_prob_fn(_clip_gradient(points, limit), cycle, seed),
            _STEP_SIZE,
            momentum_decay=1 - tf.clip_by_value(_DAMPING_PER_CYCLE / length, _LEAST_DAMPING, 0.5),
            mass=mass,
            stochastic=True,
            raise_on_divergence=False,
        )

        def step(points: tf.Tensor, results: Any) -> tuple[tf.Tensor, Any]:
            # Only the step shrinks. If the damping did too, as under the kernel's `cycle_length`,
            # the heat of minibatch noise and discretisation error would have no time to leave.
            factor = tf.cos(math.pi / 2 * tf.cast(results.step, tf.float32) / length)
            step_size = tf.where(self._steady, _STEADY_STEP_SIZE, _STEP_SIZE * factor)
            return kernel.copy(step_size=step_size).one_step(
                points, results, seed=_seeds.fold_in(chain_seed, results.step)
            )

        points, results = tf.while_loop(
            lambda _, results: results.step < self._length,
            step,
            (current_state, kernel.bootstrap_results(current_state)),
            parallel_iterations=1,
        )
        last_move = _STEADY_STEP_SIZE * results.momentum * tf.math.rsqrt(mass)
        points = tf.where(self._steady, points - last_move / 2, points)
        self._on_step()
        return points, previous_kernel_results._replace(diverged=results.diverged, cycle=cycle + 1)

    def _mass(self, points: tf.Tensor, cycle: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        draws = [self._curvature_fn(points, cycle, s) for s in _seeds.split(seed, _CURVATURE_DRAWS)]
        return mass_from_curvature(tf.add_n(draws) / len(draws))


def _clip_gradient(points: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def identity(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(values), lambda gradient: tf.clip_by_value(gradient, -limit, limit)

    return identity(points)
