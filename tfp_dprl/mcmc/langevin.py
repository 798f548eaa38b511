"""Underdamped Langevin dynamics, discretised by the symplectic Euler scheme."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, _xla
from tfp_dprl.mcmc import _noise
from tfp_dprl.mcmc._gradients import seeded, target_gradients


class LangevinResults(NamedTuple):
    """What `SymplecticEulerLangevin` carries from one step to the next.

    Attributes:
      momentum: `m / sqrt(mass)`, in the structure of the state. In these units it stays valid
        when the mass changes: a kernel with a new mass can carry on from these results.
      step: steps taken. At 0 the next step draws the momentum afresh.
      step_size: the (largest) step size before the cyclical factor.
      kinetic_temperature: a scalar for each state part, averaged over chains. Near `temperature`
        in equilibrium; higher when the step or the minibatch noise is too large.
      diverged: whether any chain has diverged at any step so far.
      target_log_prob: at the state, if the kernel stores it.
      proposed_state, proposed_results: empty. `ReplicaExchangeMC` needs them to write to.
    """

    momentum: Any
    step: tf.Tensor
    step_size: tf.Tensor
    kinetic_temperature: Any
    diverged: tf.Tensor
    target_log_prob: Any = ()
    proposed_state: Any = ()
    proposed_results: Any = ()


class SymplecticEulerLangevin(tfp.mcmc.TransitionKernel):
    """The stochastic-gradient sampler of Wenzel et al. (2020).

    With step size h, momentum decay b, temperature T and mass M, one step is

        m <- b m + h grad log p(x) + sqrt(2 (1 - b) T M) noise
        x <- x + h m / M

    It costs one gradient, and `bootstrap_results` costs none. There is no Metropolis correction,
    so the chain only approximates `p ** (1 / T)`: on N(0, 1) its variance is
    `T / (1 - h**2 / (2 + 2 b))`, and it diverges once `h**2 > 2 + 2 b`.

    ```python
    kernel = SymplecticEulerLangevin(lambda x: -0.5 * x**2, step_size=0.1)
    draws = tfp.mcmc.sample_chain(100, tf.zeros(8), kernel=kernel, trace_fn=None, seed=(0, 0))
    ```
    """

    def __init__(
        self,
        target_log_prob_fn: Callable[..., tf.Tensor],
        step_size: Any,
        *,
        momentum_decay: Any = None,
        friction: Any = None,
        temperature: Any = 1.0,
        mass: Any = 1.0,
        cycle_length: Any = None,
        stochastic: bool = False,
        max_kinetic_temperature: float = 1e6,
        raise_on_divergence: bool = True,
        name: str | None = None,
        store_log_prob: bool | None = None,
    ) -> None:
        """Stores the settings. Each number may be a tensor or a variable.

        Args:
          target_log_prob_fn: takes the state parts and returns each chain's log density.
          step_size: h, which is `sqrt(learning_rate / num_data)` in the paper's terms. Like `mass`,
            it may be a list with one for each state part.
          momentum_decay: b, in [0, 1). 0.9 unless this or `friction` is given.
          friction: `(1 - b) / h`, another way to set the decay.
          temperature: T. Below 1 sharpens the target; 0 is gradient ascent with momentum.
          mass: a diagonal M that broadcasts against the state, or a list with one for each part.
          cycle_length: if given, h falls along a cosine towards 0 over this many steps and then
            restarts. The friction stays fixed.
          stochastic: whether to call the target with `seed=`, a new one at each step, from which
            it picks a minibatch.
          max_kinetic_temperature: a kinetic temperature above this, or NaN, is a divergence.
          raise_on_divergence: whether `one_step` raises `tf.errors.InvalidArgumentError`. XLA
            drops assertions, so under it read `results.diverged`.
          name: name scope of the operations.
          store_log_prob: keep each new state's density in the results, for one more evaluation.
            By default only as the kernel of a `ReplicaExchangeMC`, which needs it.
        """
        if momentum_decay is not None and friction is not None:
            raise ValueError("Give momentum_decay or friction, not both: each sets the other.")
        _require("step_size", step_size, "positive", lambda x: x > 0)
        _require("momentum_decay", momentum_decay, "in [0, 1)", lambda x: (x >= 0) & (x < 1))
        _require("friction", friction, "positive", lambda x: x > 0)
        _require("temperature", temperature, "at least 0", lambda x: x >= 0)
        _require("mass", mass, "positive", lambda x: x > 0)
        _require("cycle_length", cycle_length, "at least 1", lambda x: x >= 1)
        if isinstance(step_size, int | float):
            _require("friction", friction, "at most 1 / step_size", lambda x: x * step_size <= 1)
        if store_log_prob is None:
            module = getattr(target_log_prob_fn, "__module__", None)
            store_log_prob = module == tfp.mcmc.ReplicaExchangeMC.__module__
        if store_log_prob and stochastic:
            raise ValueError(
                "store_log_prob, as for ReplicaExchangeMC's swaps, needs the exact density. "
                "Give a target over all the data, and leave out stochastic=True."
            )
        self._parameters: dict[str, Any] = {
            "target_log_prob_fn": seeded(target_log_prob_fn) if stochastic else target_log_prob_fn,
            "store_log_prob": store_log_prob,
            "step_size": step_size,
            "momentum_decay": momentum_decay,
            "friction": friction,
            "temperature": temperature,
            "mass": mass,
            "cycle_length": cycle_length,
            "stochastic": stochastic,
            "max_kinetic_temperature": max_kinetic_temperature,
            "raise_on_divergence": raise_on_divergence,
            "name": name,
        }

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return self._parameters

    @property
    def target_log_prob_fn(self) -> Callable[..., tf.Tensor]:
        """The log density that the chains follow."""
        return self._parameters["target_log_prob_fn"]

    @property
    def is_calibrated(self) -> bool:
        """False: there is no Metropolis correction."""
        return False

    @tf.autograph.experimental.do_not_convert
    def bootstrap_results(self, init_state: Any) -> LangevinResults:
        """Results from which the first step draws a stationary momentum."""
        parts = [tf.convert_to_tensor(part) for part in tf.nest.flatten(init_state)]
        return LangevinResults(
            momentum=tf.nest.pack_sequence_as(init_state, [tf.zeros_like(p) for p in parts]),
            step=tf.constant(0),
            step_size=_largest(self._per_part("step_size", init_state, parts)),
            kinetic_temperature=tf.nest.pack_sequence_as(
                init_state, [tf.zeros([], part.dtype) for part in parts]
            ),
            diverged=tf.constant(False),
            target_log_prob=self._stored_log_prob(parts),
        )

    @tf.autograph.experimental.do_not_convert
    def one_step(
        self, current_state: Any, previous_kernel_results: LangevinResults, seed: Any = None
    ) -> tuple[Any, LangevinResults]:
        """Advances every chain by one step. `seed` follows TFP's rules."""
        settings, previous = self._parameters, previous_kernel_results
        with tf.name_scope(settings["name"] or "symplectic_euler_langevin"):
            parts = [tf.convert_to_tensor(part) for part in tf.nest.flatten(current_state)]
            dtype = parts[0].dtype
            batch_seed, *noise_seeds = _seeds.split(tfp.random.sanitize_seed(seed), 1 + len(parts))
            gradients = target_gradients(
                self.target_log_prob_fn, parts, batch_seed if settings["stochastic"] else None
            )
            step_sizes = self._per_part("step_size", current_state, parts)
            shared = (_as(settings["temperature"], dtype), previous.step)
            next_parts, momenta, kinetic = [], [], []
            for part, momentum, gradient, mass, step_size, noise_seed in zip(
                parts,
                tf.nest.flatten(previous.momentum),
                gradients,
                self._per_part("mass", current_state, parts),
                step_sizes,
                noise_seeds,
                strict=True,
            ):
                step_size, decay = self._step_size_and_decay(step_size, previous.step)
                part, momentum = _fused_advance(_xla.available())(
                    part, momentum, gradient, mass, step_size, decay, *shared, noise_seed
                )
                next_parts.append(part)
                momenta.append(momentum)
                # The discrete chain's momentum has variance 2 T / (1 + b), not T.
                size = tf.cast(tf.size(part), dtype)
                kinetic.append(tf.nn.l2_loss(momentum) * (1 + tf.reduce_mean(decay)) / size)

            stable = tf.reduce_all(tf.stack(kinetic) <= settings["max_kinetic_temperature"])
            results = LangevinResults(
                momentum=tf.nest.pack_sequence_as(current_state, momenta),
                step=previous.step + 1,
                step_size=_largest(step_sizes),
                kinetic_temperature=tf.nest.pack_sequence_as(current_state, kinetic),
                diverged=previous.diverged | ~stable,
                target_log_prob=self._stored_log_prob(next_parts),
            )
            if settings["raise_on_divergence"]:
                message = "The Langevin chain diverged. Raise the mass or lower step_size, which is"
                with tf.control_dependencies([tf.Assert(stable, [message, results.step_size])]):
                    next_parts = [tf.identity(part) for part in next_parts]
            return tf.nest.pack_sequence_as(current_state, next_parts), results

    def _stored_log_prob(self, parts: list[tf.Tensor]) -> Any:
        return self.target_log_prob_fn(*parts) if self._parameters["store_log_prob"] else ()

    def _step_size_and_decay(
        self, step_size: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        settings, dtype = self._parameters, step_size.dtype
        if settings["friction"] is not None:
            damping = step_size * _as(settings["friction"], dtype)
        else:
            decay = settings["momentum_decay"]
            damping = 1 - _as(0.9 if decay is None else decay, dtype)
        if settings["cycle_length"] is not None:
            length = _as(settings["cycle_length"], tf.int32)
            phase = tf.cast(step % length, dtype) / tf.cast(length, dtype)
            factor = 0.5 * (1 + tf.cos(math.pi * phase))
            step_size, damping = factor * step_size, factor * damping
        return step_size, 1 - damping

    def _per_part(self, name: str, state: Any, parts: list[tf.Tensor]) -> list[tf.Tensor]:
        given = self._parameters[name]
        is_per_part = tf.nest.is_nested(state) and tf.nest.is_nested(given)
        values = tf.nest.flatten(given) if is_per_part else [given] * len(parts)
        if len(values) != len(parts):
            raise ValueError(
                f"{name} has {len(values)} parts and the state has {len(parts)}. "
                "Give one tensor for all parts, or one for each."
            )
        values = [_as(value, part.dtype) for value, part in zip(values, parts, strict=True)]
        for value, part in zip(values, parts, strict=True):
            try:
                tf.broadcast_static_shape(value.shape, part.shape).merge_with(part.shape)
            except ValueError:
                raise ValueError(
                    f"{name} has shape {value.shape}; it must broadcast to the state's "
                    f"{part.shape}."
                ) from None
        return values


def _largest(values: list[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(tf.maximum, map(tf.reduce_max, values))


@functools.cache
def _fused_advance(jit_compile: bool) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
    return tf.function(_advance, jit_compile=jit_compile, autograph=False)


def _advance(
    position: tf.Tensor,
    momentum: tf.Tensor,
    gradient: tf.Tensor,
    mass: tf.Tensor,
    step_size: tf.Tensor,
    decay: tf.Tensor,
    temperature: tf.Tensor,
    step: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The noise and the update, fused. `momentum` is in units of sqrt(mass)."""
    scale = tf.math.rsqrt(mass)

    def noise(variance: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(2 * temperature * variance) * _noise.normal_like(position, seed)

    # In equilibrium the momentum has variance 2 T / (1 + b) and leans against the gradient.
    # Drawing it so and then stepping collapses into the first branch. A draw that ignored the
    # lean would cool the chain at every restart. Branches also keep XLA's code vectorised when
    # this function is inlined into a loop, where a select is five times slower.
    momentum = tf.cond(
        tf.equal(step, 0),
        lambda: step_size * scale * gradient / (1 + decay) + noise(1 / (1 + decay)),
        lambda: decay * momentum + step_size * scale * gradient + noise(1 - decay),
    )
    return position + step_size * scale * momentum, momentum


def _as(value: Any, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)


def _require(name: str, value: Any, wanted: str, holds: Callable[[np.ndarray], Any]) -> None:
    """Checks whatever part of `value` is known before the graph runs."""
    for part in tf.nest.flatten(value):
        known = tf.get_static_value(part)
        if known is not None and not np.all(holds(np.asarray(known)) & np.isfinite(known)):
            raise ValueError(f"{name} must be {wanted} and finite, got {known}.")
