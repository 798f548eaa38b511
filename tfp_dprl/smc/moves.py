"""Runs a `tfp.mcmc` kernel over the particles at one temperature."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, mcmc
from tfp_dprl.smc import jumps, mixing, weights
from tfp_dprl.smc.paths import Path

_RENEWED = 0.7  # Once this share of the particles has jumped, one move may be enough.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """What `make_kernel_fn(target_log_prob_fn, stage)` may tune its kernel from, once a stage.

    Attributes:
      index: stages completed so far.
      temperature: where on the path the moves take place.
      particles: the reweighted cloud before resampling, as the kernel sees it: unconstrained, and
        a flat list of parts if it is nested.
      log_weights: their normalised log weights.
      step_scale: where the step size adaptation of `tuned` ended in the stage before.
    """

    index: tf.Tensor
    temperature: tf.Tensor
    particles: Any
    log_weights: tf.Tensor
    step_scale: tf.Tensor

    @functools.cached_property
    def stddev(self) -> Any:
        """The weighted standard deviation of each coordinate. Computed only if it is read."""
        return tf.nest.map_structure(lambda x: weights.stddev(self.log_weights, x), self.particles)


KernelFn: TypeAlias = Callable[[Callable[..., tf.Tensor], Stage], tfp.mcmc.TransitionKernel]


class Plan(NamedTuple):
    """How many moves a stage makes.

    Attributes:
      least, most: Between these, moves go on until the particles have forgotten their start.
      measured: Whether to measure that. If not, `least` and `most` must be equal.
      keep_all: Every state visited becomes a particle.
      jumps: Whether `jumps.jump` comes first.
    """

    least: Any
    most: Any
    measured: bool
    keep_all: bool
    jumps: bool = False


class Report(NamedTuple):
    """How a stage's moves went.

    Attributes:
      step_size: That of a Langevin kernel, and otherwise 0.
      correlation: With the start. It is 0 if it was not measured.
      excess: The part of that which the error of measuring it does not explain.
      divergences: The share of the proposals whose energy blew up.
      clustering: How much they fell on the same particles: at most about 1 if by chance.
      jumped: The share of the particles that jumped.
    """

    acceptance: tf.Tensor
    diverged: tf.Tensor
    step_size: tf.Tensor
    step_scale: tf.Tensor
    num_moves: tf.Tensor
    correlation: tf.Tensor
    excess: tf.Tensor
    divergences: tf.Tensor
    clustering: tf.Tensor
    jumped: tf.Tensor

    @classmethod
    def blank(cls, step_scale: tf.Tensor) -> "Report":
        zero = tf.zeros_like(step_scale)
        return cls(zero, tf.constant(False), zero, step_scale, tf.constant(0), *[zero] * 5)


class Target:
    """One density of a path, in the space and with the calling convention of `tfp.mcmc`.

    A kernel holds this object, so setting `seed` while tracing hands it a new minibatch without
    building the kernel again.
    """

    def __init__(self, path: Path, particles: Any, temperature: tf.Tensor, seed: tf.Tensor) -> None:
        self.stochastic = path.stochastic
        self.seed = seed
        self._path = path
        self._temperature = temperature
        self._particles = particles
        self._free = self._unconstrain(particles)

    def __call__(self, *parts: tf.Tensor) -> tf.Tensor:
        free = tf.nest.pack_sequence_as(self._free, parts)
        log_prob = self._path.log_prob(self.from_chain(parts), self._temperature, self.seed)
        if self._path.bijector is None:
            return log_prob
        ranks = tf.nest.map_structure(lambda part: part.shape.rank - 1, free)
        return log_prob + tf.cast(
            self._path.bijector.forward_log_det_jacobian(free, ranks), log_prob.dtype
        )

    def to_chain(self, particles: Any) -> Any:
        """Particles as a kernel's state."""
        free = self._free if particles is self._particles else self._unconstrain(particles)
        return tf.nest.flatten(free) if tf.nest.is_nested(free) else free

    def from_chain(self, chain: Any) -> Any:
        """A kernel's state as particles."""
        particles = tf.nest.pack_sequence_as(self._free, tf.nest.flatten(chain))
        if self._path.bijector is not None:
            particles = self._path.bijector.forward(particles)
        return tf.nest.pack_sequence_as(self._particles, tf.nest.flatten(particles))

    def _unconstrain(self, particles: Any) -> Any:
        if self._path.bijector is None:
            return particles

        def tidy(part: tf.Tensor) -> tf.Tensor:
            # A particle that has rounded onto the edge of its support maps to infinity. The new
            # tensor also defeats the bijector's cache, which would cut gradients.
            inside = tf.math.is_finite(part)
            finite = tf.where(inside, part, tf.zeros_like(part))
            edge = tf.where(part > 0, tf.reduce_max(finite, 0), tf.reduce_min(finite, 0))
            return tf.where(inside, part, edge)

        return tf.nest.map_structure(tidy, self._path.bijector.inverse(particles))


def move(
    particles: Any,
    target: Target,
    kernel: tfp.mcmc.TransitionKernel,
    *,
    stage: Stage,
    plan: Plan,
    report: Report,
    seed: tf.Tensor,
) -> tuple[Any, Report]:
    """Applies `kernel` as often as `plan` says."""
    if not isinstance(kernel, tfp.mcmc.TransitionKernel):
        raise TypeError(f"make_kernel_fn must return a tfp.mcmc.TransitionKernel, got {kernel!r}.")
    if isinstance(kernel, mcmc.SymplecticEulerLangevin):
        # The driver supplies minibatches and reports divergence, alike in every execution mode.
        kernel = kernel.copy(stochastic=False, raise_on_divergence=False)
    # Other kernels cache a density and a gradient, which a new minibatch makes stale.
    restart = target.stochastic and not _is_langevin(kernel)
    start, dtype = target.to_chain(particles), report.acceptance.dtype
    origin, origin_log_prob = start, None
    if plan.jumps and jumps.can_jump(start):
        jump_seed, seed = _seeds.split(seed)
        cloud = stage.particles, stage.log_weights
        start, origin_log_prob, share = jumps.jump(start, target, *cloud, jump_seed)
        report = report._replace(jumped=tf.cast(share, dtype))
        plan = plan._replace(least=tf.where(share > _RENEWED, 1, plan.least))
    first = () if restart else kernel.bootstrap_results(start)

    def log_prob(results: Any) -> tf.Tensor | None:
        found = _find(_find(results, "accepted_results", results), "target_log_prob", None)
        return found if tf.is_tensor(found) else None

    origin_log_prob = log_prob(first) if origin_log_prob is None else origin_log_prob
    gauge = mixing.Gauge(origin, origin_log_prob, dtype) if plan.measured else None

    def step(index: tf.Tensor, chain: Any, results: Any, report: Report, *others: Any) -> Any:
        memory, seed, kept = others
        seed, step_seed, batch_seed = _seeds.split(seed, 3)
        outer_seed, target.seed = target.seed, batch_seed
        chain, stepped = kernel.one_step(
            chain, kernel.bootstrap_results(chain) if restart else results, seed=step_seed
        )
        target.seed, results = outer_seed, () if restart else stepped
        chain = tf.nest.map_structure(lambda x, like: tf.ensure_shape(x, like.shape), chain, start)
        if plan.keep_all:
            kept = tf.nest.map_structure(lambda array, x: array.write(index + 1, x), kept, chain)
        if gauge:
            gain = _find(stepped, "log_accept_ratio", None)
            memory = gauge.update(memory, index + 1, chain, log_prob(results), gain)
        return index + 1, chain, results, _record(report, stepped), memory, seed, kept

    def goes_on(index: tf.Tensor, _: Any, __: Any, report: Report, memory: Any, *___: Any) -> Any:
        least, most = (tf.cast(count, tf.int32) for count in plan[:2])
        is_wanted = index < least
        if gauge:
            is_wanted |= (memory.correlation > gauge.tolerance) & (index < most)
        return is_wanted & ~report.diverged

    def history(part: tf.Tensor) -> tf.TensorArray:
        return tf.TensorArray(part.dtype, plan.most + 1, element_shape=part.shape).write(0, part)

    def chain_by_chain(array: tf.TensorArray, like: tf.Tensor) -> tf.Tensor:
        visits = tf.transpose(array.stack(), [1, 0, *range(2, like.shape.rank + 1)])
        return tf.reshape(visits, [like.shape[0] * (plan.most + 1), *like.shape[1:]])

    count, chain, _, report, memory, _, kept = tf.while_loop(
        goes_on,
        step,
        (
            tf.constant(0),
            start,
            first,
            report,
            gauge.start() if gauge else (),
            seed,
            tf.nest.map_structure(history, start) if plan.keep_all else (),
        ),
        parallel_iterations=1,
    )
    if plan.keep_all:
        chain = tf.nest.map_structure(chain_by_chain, kept, start)
    if gauge:
        mean, variance = tf.nn.moments(memory.divergences, 0)
        report = report._replace(
            correlation=memory.correlation,
            excess=tf.maximum(memory.correlation - gauge.error, 0),
            divergences=tf.math.divide_no_nan(mean, tf.cast(count, dtype)),
            clustering=tf.math.divide_no_nan(variance, mean),
        )
    acceptance = tf.math.divide_no_nan(report.acceptance, tf.cast(count, dtype))
    return target.from_chain(chain), report._replace(acceptance=acceptance, num_moves=count)


def acceptances(results: Any, dtype: tf.DType) -> tf.Tensor:
    """Each particle's acceptance probability in a kernel's results; 1 if it never rejects."""
    log_ratio = _find(results, "log_accept_ratio", None)
    if log_ratio is None:
        return tf.ones([], dtype)
    chance = tf.exp(tf.minimum(tf.cast(log_ratio, dtype), 0))
    return tf.where(tf.math.is_nan(log_ratio), tf.zeros_like(chance), chance)


def _record(report: Report, results: Any) -> Report:
    dtype = report.acceptance.dtype
    diverged = _find(results, "diverged", None)
    if diverged is not None:
        step_size = tf.cast(_find(results, "step_size", 0), dtype)
        report = report._replace(diverged=diverged, step_size=step_size)
    return report._replace(
        acceptance=report.acceptance + tf.reduce_mean(acceptances(results, dtype)),
        step_scale=tf.cast(_find(results, "step_scale", report.step_scale), dtype),
    )


def _find(results: Any, field: str, default: Any) -> Any:
    """A field of a kernel's results, or of the results of a kernel that it wraps."""
    while results is not None and not hasattr(results, field):
        results = getattr(results, "inner_results", None)
    return getattr(results, field, default)


def _is_langevin(kernel: tfp.mcmc.TransitionKernel) -> bool:
    while hasattr(kernel, "inner_kernel"):
        kernel = kernel.inner_kernel
    return isinstance(kernel, mcmc.SymplecticEulerLangevin)
