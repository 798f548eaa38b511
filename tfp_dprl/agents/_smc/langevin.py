"""SMC-DQN's default kernel: Langevin moves with a mass that needs no tuning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, mcmc
from tfp_dprl.agents._smc.whitened_q_function import WhitenedQFunction
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import transitions as tr

# Each pair is for the network and for the linear path. The linear path is close to perfectly
# conditioned, so it can move far in a step, and momentum would only make it ring.
_MOMENTUM_DECAY = (0.9, 0.3)
_MAX_DRIFT = (0.02, 0.5)

_MASS_MEMORY = 0.9
_MASS_FLOOR = 0.1
_POWER_ITERATIONS = 2
_DIFFERENCE = 0.01
_MAX_KINETIC_TEMPERATURE = 1e8

# Under the mass from gradients, a steady gradient moves its parameter by this many prior
# deviations a step, times the square of the step size.
_GRADIENT_DRIFT = 0.008
_GRADIENT_MEMORY = 500  # In steps.


class TunedLangevin(tf.Module):
    """A `make_kernel_fn` that keeps `SymplecticEulerLangevin`'s mass and momentum.

    Curvatures span many orders of magnitude: 1 for a parameter that no data have touched,
    millions for a state visited in every episode. The mass is scaled so that the stiffest
    direction has curvature about 1, which makes one step size fit every problem.

    On minibatches of real-valued states that mass holds back the units that are seldom
    active, and they are the ones that learn about rare states. There it follows the root
    mean square of each parameter's gradients instead.

    Args:
      q: The Q-function.
      members: The number of particles.
      with_network: Whether particles hold the network's parameters, or the linear path alone.
      step_size: In units where that curvature is 1.
      temperature: Below 1 sharpens the posterior.
      seed: For the probes of the curvature.
    """

    def __init__(
        self,
        q: WhitenedQFunction,
        members: int,
        *,
        with_network: bool,
        step_size: float,
        temperature: float,
        seed: tf.Tensor,
    ) -> None:
        super().__init__()
        self._q, self._step_size, self._temperature = q, step_size, temperature
        self._num_inner = q.network.num_parameters if with_network else 0
        sizes = [self._num_inner, q.num_linear]
        self._decay = np.repeat(np.array(_MOMENTUM_DECAY, np.float32), sizes)
        self._max_drift = np.repeat(np.array(_MAX_DRIFT, np.float32), sizes)
        self._seeds = _seeds.Stream(seed)
        self._mass = tf.Variable(tf.ones([members, sum(sizes)]), trainable=False)
        self._momentum = tf.Variable(tf.zeros_like(self._mass), trainable=False)
        self._steps = tf.Variable(0, trainable=False)
        self._linear_curvature = tf.Variable(tf.zeros([1, q.num_linear]), trainable=False)
        self._row_norms = tf.Variable(tf.zeros([members, self._num_inner]), trainable=False)
        self._stiffest = tf.Variable(tf.zeros_like(self._row_norms), trainable=False)
        self._squares = tf.Variable(tf.zeros_like(self._mass), trainable=False)
        self.num_gradients = tf.Variable(0.0, trainable=False)

    def __call__(self, target_log_prob_fn: Callable[..., tf.Tensor], stage: Any) -> Any:
        kernel = mcmc.SymplecticEulerLangevin(
            target_log_prob_fn,
            self._step_size,
            momentum_decay=self._decay,
            temperature=self._temperature,
            mass=self._mass.read_value(),
            max_kinetic_temperature=_MAX_KINETIC_TEMPERATURE,
            raise_on_divergence=False,
        )
        return _Continued(kernel, self._momentum, self._steps)

    def tame(self, particles: tf.Tensor) -> tf.Tensor:
        """The identity, with its gradient limited to a fraction of a prior deviation a step.

        A unit that was inactive when the mass was tuned, or a row that the minibatch lacked,
        can be far stiffer than its mass. The limit is never below three standard deviations
        of the gradient in equilibrium.
        """
        limit = tf.maximum(self._max_drift * self._mass, 3 * tf.sqrt(self._mass))

        def limited(gradient: tf.Tensor) -> tf.Tensor:
            if self._num_inner:
                share = 1 / self.num_gradients.assign(
                    tf.minimum(self.num_gradients + 1, _GRADIENT_MEMORY)
                )
                self._squares.assign_add(share * (tf.square(gradient) - self._squares))
            return tf.maximum(tf.minimum(gradient, limit), -limit)

        @tf.custom_gradient
        def identity(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            return tf.identity(x), limited

        return identity(particles)

    def follow_gradients(self) -> None:
        """Sets the mass from the gradients that have passed through `tame`."""
        self._mass.assign(1 + tf.sqrt(self._squares) / (_GRADIENT_DRIFT * (1 - self._decay)))

    def follow_curvature(
        self, particles: tf.Tensor, batch: tr.Transition, precisions: tf.Tensor, memory: float
    ) -> None:
        """Sets the mass for a likelihood in which row i has the precision `precisions[i]`.

        `memory` is how much of the linear path's last curvature to keep at least.
        """
        weights = precisions[:, None] * tf.one_hot(batch.action, self._q.num_actions)
        masses = []
        if self._num_inner:
            masses.append(
                self._network_mass(particles[:, : self._num_inner], batch.observation, weights)
            )
        if self._q.num_linear:
            mass = self._linear_mass(batch.observation, weights, memory)
            masses.append(tf.tile(mass, [particles.shape[0], 1]))
        self._mass.assign(tf.concat(masses, 1))

    def _linear_mass(self, observation: Any, weights: tf.Tensor, memory: float) -> tf.Tensor:
        """The absolute row sums of the Hessian, which bound its curvature (Gershgorin)."""
        inputs = self._q.linear_inputs(observation)
        inputs = inputs if isinstance(inputs, OneHot) else tf.abs(inputs)
        ones = tf.ones([1, self._q.num_linear])
        with tf.GradientTape() as tape:
            tape.watch(ones)
            energy = 0.5 * tf.reduce_sum(weights * self._q.linear_term(ones, inputs) ** 2)
        sums = tape.gradient(energy, ones)
        return 1 + self._linear_curvature.assign(tf.maximum(sums, memory * self._linear_curvature))

    def _network_mass(self, inner: tf.Tensor, observation: Any, weights: tf.Tensor) -> tf.Tensor:
        """The row norms of the Gauss-Newton matrix, times the largest curvature they leave."""
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(inner)
            values = self._q.network_term(inner, observation)

        def gauss_newton(direction: tf.Tensor) -> tf.Tensor:
            step = _DIFFERENCE / tf.reduce_max(tf.abs(direction), 1, keepdims=True)
            change = self._q.network_term(inner + step * direction, observation) - values
            return tape.gradient(values, inner, output_gradients=weights * change) / step

        signs = tf.where(tf.random.stateless_uniform(inner.shape, self._seeds()) < 0.5, -1.0, 1.0)
        probe = gauss_newton(signs)
        blended = tf.sqrt(_MASS_MEMORY * self._row_norms**2 + (1 - _MASS_MEMORY) * probe**2)
        norms = self._row_norms.assign(tf.maximum(blended, 0.7 * tf.abs(probe)))
        norms = 1 + norms + _MASS_FLOOR * tf.reduce_mean(norms, 1, keepdims=True)
        scale = tf.math.rsqrt(norms)

        # Power iteration, from where it ended last time. The signs keep the vector off zero.
        vector = self._stiffest + 0.3 * tf.math.l2_normalize(scale * probe, 1)
        for _ in range(_POWER_ITERATIONS):
            vector = scale * gauss_newton(scale * tf.math.l2_normalize(vector + 1e-6 * signs, 1))
        self._stiffest.assign(tf.math.l2_normalize(vector, 1))
        return norms * tf.maximum(tf.norm(vector, axis=1, keepdims=True), 1.0)


class _Continued(tfp.mcmc.TransitionKernel):
    """Carries the momentum over from the last stage: a few steps are too few to gather any."""

    is_calibrated = False

    def __init__(
        self, kernel: mcmc.SymplecticEulerLangevin, momentum: tf.Variable, steps: tf.Variable
    ) -> None:
        self.inner_kernel, self._momentum, self._steps = kernel, momentum, steps

    def bootstrap_results(self, init_state: tf.Tensor) -> mcmc.LangevinResults:
        return self.inner_kernel.bootstrap_results(init_state)._replace(
            momentum=self._momentum.read_value(), step=self._steps.read_value()
        )

    def one_step(
        self, current_state: tf.Tensor, previous_kernel_results: Any, seed: Any = None
    ) -> tuple[tf.Tensor, mcmc.LangevinResults]:
        state, results = self.inner_kernel.one_step(current_state, previous_kernel_results, seed)
        self._momentum.assign(results.momentum)
        self._steps.assign(1)
        return state, results
