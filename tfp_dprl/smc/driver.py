"""The tempered SMC loop: reweight, resample, move."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.smc import _checks, diagnostics, kernels, moves, paths, resampling, weights
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.schedules import AdaptiveSchedule, FixedSchedule
from tfp_dprl.smc.state import State, count_particles, finite_particles, float_dtype

MAX_VALUES = 2**28


@tf.autograph.experimental.do_not_convert
def sample(
    prior: tfp.distributions.Distribution,
    log_likelihood_fn: paths.LogLikelihood,
    *,
    num_particles: int = 1000,
    jit_compile: bool | Literal["density"] = "density",
    seed: _seeds.Seed | None = None,
    **options: Any,
) -> tuple[State, Info]:
    """Samples a posterior and estimates its evidence, by tempering from the prior.

    ```python
    prior = tfp.distributions.Normal(0.0, 1.0)
    state, info = sample(prior, lambda x: tfp.distributions.Normal(x, 1.0).log_prob(1.0), seed=0)
    state.expectation(), state.log_evidence  # About 0.5 and -1.52.
    ```

    Args:
      prior: a TFP distribution, which may be joint or constrained.
      log_likelihood_fn: maps particles, shaped like `prior.sample(n)`, to `[n]`; or `Minibatched`.
      num_particles: at least 2. All particles together may hold up to 2**28 numbers.
      jit_compile: as for `temper`.
      seed: an integer or a seed pair.
      **options: as for `temper`.

    Returns:
      The weighted posterior sample and the run's diagnostics, as `temper` does.
    """
    _checks.require_count("num_particles", num_particles, 2)
    prior = paths.as_one_event(prior)
    size = sum(shape.num_elements() or 1 for shape in tf.nest.flatten(prior.event_shape))
    if num_particles * size > MAX_VALUES:
        raise ValueError(
            f"num_particles={num_particles} of {size} numbers each is over the limit of "
            f"{MAX_VALUES} numbers. Use at most {MAX_VALUES // size} particles."
        )
    path = paths.Path.from_prior(prior, log_likelihood_fn)
    if options.get("make_kernel_fn") is None and paths.default_bijector(prior) is None:
        raise ValueError(
            f"The prior {prior.name} has no default bijector; it may be discrete. "
            "Pass a make_kernel_fn whose proposals stay in its support."
        )
    prior_seed, seed = _seeds.split(_seeds.as_pair(seed))
    state = State.from_particles(prior.sample(num_particles, seed=prior_seed))
    return temper(state, path, jit_compile=jit_compile, seed=seed, **options)


@tf.autograph.experimental.do_not_convert
def temper(
    state: State,
    path: paths.Path,
    *,
    make_kernel_fn: moves.KernelFn | None = None,
    num_moves: int | tf.Tensor | None = None,
    num_final_moves: int | tf.Tensor | None = None,
    schedule: AdaptiveSchedule | FixedSchedule | None = None,
    resample_threshold: float = 1.0,
    resample_fn: Callable[..., tf.Tensor] | None = None,
    waste_free: bool = False,
    progress: bool = False,
    jit_compile: bool | Literal["density"] = False,
    seed: _seeds.Seed | None = None,
) -> tuple[State, Info]:
    """Carries a weighted sample from the start of `path` to its end.

    Called eagerly, it traces and runs one graph, and raises if the run fails. Called inside a
    `tf.function` it joins that graph and cannot raise: a failure clears `info.ok` and makes the
    log evidence NaN, and `info.check()` turns it into an error.

    Args:
      state: a weighted sample from the path's density at temperature 0.
      path: the densities to pass through.
      make_kernel_fn: maps `(target_log_prob_fn, stage)` to a `tfp.mcmc` kernel; see `Stage`.
        By default `hmc()`, or `langevin()` if the path is stochastic.
      num_moves: kernel steps a stage. By default 4; 9 if `waste_free`; 100 if the path is
        stochastic.
      num_final_moves: kernel steps at temperature 1, if not `num_moves`.
      schedule: picks the temperatures. By default `AdaptiveSchedule()`.
      resample_threshold: resample when the ESS is below this fraction: 1 always, 0 never.
      resample_fn: one of `tfp.experimental.mcmc.resample_*`. By default systematic.
      waste_free: resample only `particles / (num_moves + 1)` ancestors and keep every state that
        their chains visit (Dau and Chopin, 2022).
      progress: print a line for each stage to standard error. Not with `jit_compile=True`.
      jit_compile: what XLA compiles: the whole loop (True), nothing (False), or as much as it can
        of the path's functions and their gradients ("density").
      seed: an integer or a seed pair. Inside a `tf.function`, pass a new pair with each call.

    Returns:
      The state at the end of the path, with the log ratio of the two normalising constants added
      to its `log_evidence`, and the run's diagnostics.

    Raises:
      TemperingError: every particle was NaN, the stages ran out, or a Langevin chain diverged.
    """
    state = _as_state(state)
    if not isinstance(path, paths.Path):
        raise TypeError(f"path must be a Path, such as Path.from_prior(...), got {path!r}.")
    if not isinstance(schedule, AdaptiveSchedule | FixedSchedule | None):
        raise TypeError(f"schedule must be an AdaptiveSchedule or FixedSchedule, got {schedule!r}.")
    if isinstance(resample_threshold, str) or not 0 <= resample_threshold <= 1:
        raise ValueError(
            f"resample_threshold runs from 0 (never) to 1 (always), got {resample_threshold!r}."
        )
    if jit_compile not in (True, False, "density"):
        raise ValueError(f'jit_compile must be True, False or "density", got {jit_compile!r}.')
    if jit_compile == "density":
        path, jit_compile = paths.with_compiled_densities(path), False
    if progress and jit_compile:
        raise ValueError("XLA cannot print: drop progress=True or jit_compile=True.")
    if make_kernel_fn is not None:
        _check_kernel_fn(make_kernel_fn)
    if num_moves is None:
        num_moves = 9 if waste_free else 100 if path.stochastic else 4
    for name, value in (("num_moves", num_moves), ("num_final_moves", num_final_moves)):
        if value is not None and not tf.is_tensor(value):
            _checks.require_count(name, value, 0)
    num_chains = count_particles(state.particles)
    if waste_free:
        num_chains = _waste_free_chains(num_chains, num_moves, num_final_moves, resample_threshold)

    run: Callable[..., tuple[State, Info]] = functools.partial(
        _run,
        path=path,
        schedule=schedule or AdaptiveSchedule(),
        resample=functools.partial(
            resampling.resample,
            count=num_chains,
            threshold=resample_threshold,
            resample_fn=resample_fn or tfp.experimental.mcmc.resample_systematic,
        ),
        make_kernel_fn=make_kernel_fn or (kernels.langevin() if path.stochastic else kernels.hmc()),
        num_moves=num_moves,
        num_final_moves=num_final_moves,
        waste_free=waste_free,
        progress=progress,
    )
    seed = _seeds.as_pair(seed)
    if tf.executing_eagerly() or jit_compile:
        function = tf.function(lambda *args: run(*args), jit_compile=jit_compile, autograph=False)
        # Tracing by hand spares callers TensorFlow's warning about frequent retracing.
        state, info = function.get_concrete_function(state, seed)(state, seed)
    else:
        state, info = run(state, seed)
    if tf.executing_eagerly():
        info = info._trimmed()
        info.check()
        if info.num_nan:
            message = f"{int(info.num_nan)} NaN particles were given zero weight."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    return state, info


def _run(
    state: State,
    seed: tf.Tensor,
    *,
    path: paths.Path,
    schedule: AdaptiveSchedule | FixedSchedule,
    resample: Callable[..., tuple[Any, tf.Tensor, tf.Tensor]],
    make_kernel_fn: moves.KernelFn,
    num_moves: int | tf.Tensor,
    num_final_moves: int | tf.Tensor | None,
    waste_free: bool,
    progress: bool,
) -> tuple[State, Info]:
    dtype = state.log_weights.dtype

    def stage(state: State, info: Info, step_scale: tf.Tensor, seed: tf.Tensor) -> Any:
        seed, batch_seed, resample_seed, move_seed = _seeds.split(seed, 4)

        # Reweight.
        log_ratio = tf.cast(path.log_ratio(state.particles, batch_seed), dtype)
        state, info = _drop_invalid(state, info, log_ratio)
        alive = state.log_weights > float("-inf")
        # Centring keeps a large common term from swamping the weights in float32.
        peak = tf.reduce_max(tf.where(alive, log_ratio, dtype.min))
        log_ratio = tf.where(alive & ~info.all_nan, log_ratio - peak, tf.zeros_like(peak))
        temperature, met_target = schedule._next_temperature(
            info.num_stages, info.temperature, state.log_weights, log_ratio
        )
        temperature = tf.where(info.all_nan, info.temperature, temperature)
        step = temperature - info.temperature
        log_weights = state.log_weights + step * log_ratio
        log_gain = weights.log_total(log_weights)
        log_weights -= log_gain

        # Resample.
        particles, next_log_weights, resampled = resample(
            state.particles, log_weights, seed=resample_seed
        )

        # Move.
        report = moves.Report.blank(step_scale)
        count = num_moves
        if num_final_moves is not None:
            count = tf.where(
                temperature < 1, tf.cast(num_moves, tf.int32), tf.cast(num_final_moves, tf.int32)
            )
        if tf.is_tensor(count) or count:
            target = moves.Target(path, state.particles, temperature, batch_seed)
            kernel = make_kernel_fn(
                target,
                moves.Stage(
                    index=info.num_stages,
                    temperature=temperature,
                    particles=target.to_chain(state.particles),
                    log_weights=log_weights,
                    step_scale=step_scale,
                ),
            )
            particles, report = moves.move(
                particles,
                target,
                kernel,
                num_moves=count,
                keep_all=waste_free,
                report=report,
                seed=move_seed,
            )

        info = diagnostics.record(
            info._replace(
                diverged=report.diverged & ~info.all_nan,
                step_size=report.step_size,
                met_ess_target=info.met_ess_target & met_target,
            ),
            temperatures=temperature,
            ess=weights.ess(log_weights),
            conditional_ess=weights.conditional_ess(state.log_weights, step * log_ratio),
            acceptance=report.acceptance,
            resampled=resampled,
            progress=progress,
        )
        log_evidence = state.log_evidence + log_gain + step * peak
        return State(particles, next_log_weights, log_evidence), info, report.step_scale, seed

    def unfinished(_: State, info: Info, *__: tf.Tensor) -> tf.Tensor:
        failed = info.all_nan | info.diverged
        return (info.temperature < 1) & (info.num_stages < schedule.max_stages) & ~failed

    state, info, _, _ = tf.while_loop(
        unfinished,
        stage,
        (state, diagnostics.start(schedule.max_stages, dtype), tf.ones([], dtype), seed),
        parallel_iterations=1,
    )
    # A kernel without a Metropolis test may have made a NaN in the last stage.
    state, info = _drop_invalid(state, info, tf.zeros_like(state.log_weights))
    log_evidence = tf.where(info.ok, state.log_evidence, tf.constant(float("nan"), dtype))
    return state._replace(log_evidence=log_evidence), info


def _drop_invalid(state: State, info: Info, log_ratio: tf.Tensor) -> tuple[State, Info]:
    """Gives zero weight to NaN particles and those of zero likelihood, and counts the NaN ones."""
    nothing = tf.constant(float("-inf"), log_ratio.dtype)
    # NaN fails every comparison.
    valid = (
        finite_particles(state.particles) & (log_ratio < -nothing) & (state.log_weights < -nothing)
    )
    newly_invalid = ~valid & (state.log_weights != nothing)
    log_weights = tf.where(valid & (log_ratio > nothing), state.log_weights, nothing)
    all_nan = tf.reduce_all(log_weights == nothing)
    # With no survivor the run ends after this stage; equal weights keep its arithmetic defined.
    log_weights = tf.where(all_nan, weights.uniform_like(log_weights), log_weights)
    log_share = weights.log_total(log_weights)
    log_weights -= log_share
    particles = resampling.replace_dead(state.particles, log_weights)
    return State(particles, log_weights, state.log_evidence + log_share), info._replace(
        num_nan=info.num_nan + tf.reduce_sum(tf.cast(newly_invalid, tf.int32)),
        all_nan=info.all_nan | all_nan,
    )


def _as_state(state: State) -> State:
    """Checks a state, converts it to tensors and normalises its weights."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a State, such as State.from_particles(...), got {state!r}.")
    particles = tf.nest.map_structure(tf.convert_to_tensor, state.particles)
    count = count_particles(particles)
    dtype = float_dtype(particles)
    log_weights, log_evidence = (
        tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype) for value in state[1:]
    )
    if not log_weights.shape.is_compatible_with([count]):
        raise ValueError(f"log_weights must have shape [{count}], got {log_weights.shape}.")
    log_weights = weights.normalise(tf.ensure_shape(log_weights, [count]))
    return State(particles, log_weights, tf.ensure_shape(log_evidence, []))


def _check_kernel_fn(make_kernel_fn: moves.KernelFn) -> None:
    try:
        inspect.signature(make_kernel_fn).bind("target_log_prob_fn", "stage")
    except TypeError:
        raise TypeError(
            "make_kernel_fn must be a function of (target_log_prob_fn, stage) that returns a "
            f"kernel, such as smc.hmc(), got {make_kernel_fn!r}."
        ) from None


def _waste_free_chains(count: int, num_moves: Any, num_final_moves: Any, threshold: float) -> int:
    if tf.is_tensor(num_moves) or num_final_moves is not None or threshold != 1:
        raise ValueError(
            "waste_free resamples at every stage and runs chains of one fixed length: give an "
            "integer num_moves, and leave num_final_moves and resample_threshold unset."
        )
    if count % (num_moves + 1):
        raise ValueError(
            f"waste_free needs the {count} particles to be a multiple of num_moves + 1 = "
            f"{num_moves + 1}. Change either."
        )
    return count // (num_moves + 1)
