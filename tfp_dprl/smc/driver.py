"""The tempered SMC loop: reweight, resample, move."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _progress, _seeds, _xla
from tfp_dprl._checks import check_count
from tfp_dprl.smc import diagnostics, kernels, moves, paths, resampling, weights
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.schedules import AdaptiveSchedule, Cautious, FixedSchedule
from tfp_dprl.smc.state import State, count_particles, finite_particles, float_dtype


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
    progress: bool | None = None,
    jit_compile: bool | Literal["density"] = False,
    seed: _seeds.Seed | None = None,
    max_moves: int | None = None,
    diagnose: bool = True,
) -> tuple[State, Info]:
    """Carries a weighted sample from the start of `path` to its end.

    Called eagerly, it traces and runs one graph. It raises if the run fails, and warns if the
    result is in doubt. Called inside a `tf.function` it joins that graph and cannot raise. Either
    kind of trouble clears `info.ok`, and `info.check()` turns it into an error.

    Args:
      state: a weighted sample from the path's density at temperature 0.
      path: the densities to pass through.
      make_kernel_fn: maps `(target_log_prob_fn, stage)` to a `tfp.mcmc` kernel; see `Stage`.
        By default `hmc()`, or `langevin()` if the path is stochastic.
      num_moves: kernel steps a stage. By default they go on until the particles have forgotten
        where they began, and are at least 4, or 100 if the path is stochastic. 9 if `waste_free`.
      num_final_moves: kernel steps at temperature 1, if not `num_moves`.
      schedule: picks the temperatures. By default `AdaptiveSchedule()`, with shorter steps after
        a stage that chose to make many moves.
      resample_threshold: resample when the ESS is below this fraction: 1 always, 0 never.
      resample_fn: one of `tfp.experimental.mcmc.resample_*`. By default systematic.
      waste_free: resample only `particles / (num_moves + 1)` ancestors and keep every state that
        their chains visit (Dau and Chopin, 2022).
      progress: True prints a line for each stage to standard error; not with `jit_compile=True`.
        By default an eager call shows a bar once it has taken a few seconds.
      jit_compile: what XLA compiles: the whole loop (True), nothing (False), or as much as it can
        of the path's functions and their gradients ("density").
      seed: an integer or a seed pair. Inside a `tf.function`, pass a new pair with each call.
      max_moves: the cap on the default `num_moves`: 200, or 2,000 if the path is stochastic.
      diagnose: whether poor mixing or too few survivors clear `info.ok`. Without it, a given
        `num_moves` spares the cost of measuring them.

    Returns:
      The state at the end of the path, with the log ratio of the two normalising constants added
      to its `log_evidence`, and the run's diagnostics. After a failure the evidence is NaN.

    Raises:
      TemperingError: every particle was NaN, the stages ran out, or a Langevin chain diverged.
    """
    state = _as_state(state)
    encode: Callable[[Any], Any] = paths.unchanged
    decode = encode
    if isinstance(path, paths.Recoded):
        (_, encode, decode), path = path.recoding, path.inner
    job = Job(
        path,
        count_particles(state.particles),
        make_kernel_fn=make_kernel_fn,
        num_moves=num_moves,
        num_final_moves=num_final_moves,
        schedule=schedule,
        resample_threshold=resample_threshold,
        resample_fn=resample_fn,
        waste_free=waste_free,
        progress=progress,
        jit_compile=jit_compile,
        max_moves=max_moves,
        diagnose=diagnose,
    )

    def run(state: State, seed: tf.Tensor) -> tuple[State, Info]:
        state, info = job.carry(state._replace(particles=encode(state.particles)), seed)
        return state._replace(particles=decode(state.particles)), info

    return job.launch(run, state, _seeds.as_pair(seed))


class Job:
    """`temper`'s options, checked and with their defaults filled in."""

    def __init__(
        self,
        path: paths.Path,
        num_particles: int,
        *,
        jit_compile: bool | Literal["density"],
        make_kernel_fn: moves.KernelFn | None = None,
        num_moves: int | tf.Tensor | None = None,
        num_final_moves: int | tf.Tensor | None = None,
        schedule: AdaptiveSchedule | FixedSchedule | None = None,
        resample_threshold: float = 1.0,
        resample_fn: Callable[..., tf.Tensor] | None = None,
        waste_free: bool = False,
        progress: bool | None = None,
        max_moves: int | None = None,
        diagnose: bool = True,
    ) -> None:
        if not isinstance(path, paths.Path):
            raise TypeError(f"path must be a Path, such as Path.from_prior(...), got {path!r}.")
        if not isinstance(schedule, AdaptiveSchedule | FixedSchedule | None):
            raise TypeError(
                f"schedule must be an AdaptiveSchedule or FixedSchedule, got {schedule!r}."
            )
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
        if jit_compile and not _xla.available():
            raise ValueError(
                "XLA does not compile on this machine's devices: drop jit_compile=True."
            )
        if make_kernel_fn is not None:
            _check_kernel_fn(make_kernel_fn)
        for name, value in (("num_moves", num_moves), ("num_final_moves", num_final_moves)):
            if value is not None and not tf.is_tensor(value):
                check_count(name, value, low=0)
        if waste_free:
            num_moves = 9 if num_moves is None else num_moves
            num_particles = _waste_free_chains(
                num_particles, num_moves, num_final_moves, resample_threshold
            )
        if num_moves is None:
            least, most = (100, 2000) if path.stochastic else (4, 200)
            if max_moves is not None:
                check_count("max_moves", max_moves)
                least, most = min(least, max_moves), max_moves
            self.plan = moves.Plan(least, most, measured=True, keep_all=False)
        elif max_moves is None:
            self.plan = moves.Plan(num_moves, num_moves, measured=diagnose, keep_all=waste_free)
        else:
            raise ValueError("max_moves caps the default num_moves. Leave it out if that is fixed.")

        if schedule is None:
            adapts = num_moves is None
            schedule = Cautious(easy_moves=1.25 * self.plan.least) if adapts else AdaptiveSchedule()
        self.path, self.schedule = path, schedule
        self.make_kernel_fn = make_kernel_fn or (
            kernels.langevin() if path.stochastic else kernels.hmc()
        )
        self.resample = functools.partial(
            resampling.resample,
            count=num_particles,
            threshold=resample_threshold,
            resample_fn=resample_fn or tfp.experimental.mcmc.resample_systematic,
        )
        self.num_final_moves, self.diagnose = num_final_moves, diagnose
        self.progress, self._jit_compile = bool(progress), jit_compile
        self._wants_bar = progress is None and tf.executing_eagerly() and not jit_compile
        self._bar: Any = None

    def carry(self, state: State, seed: tf.Tensor) -> tuple[State, Info]:
        """One run, in the present graph."""
        return _run(self, state, seed)

    def launch(self, run: Callable[..., tuple[State, Info]], *arguments: Any) -> tuple[State, Info]:
        """Calls `run` in a graph. An eager call also reports trouble."""
        if not tf.executing_eagerly() and not self._jit_compile:
            return run(*arguments)
        function = tf.function(run, jit_compile=self._jit_compile, autograph=False)
        # Tracing by hand spares callers TensorFlow's warning about frequent retracing.
        traced = function.get_concrete_function(*arguments)
        with _progress.late_bar(self._wants_bar, desc="Tempering", unit=" stages") as self._bar:
            state, info = traced(*arguments)
        if tf.executing_eagerly():
            info = info._trimmed()
            for message in info._warnings():
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        return state, info

    def moves_at(self, temperature: tf.Tensor) -> moves.Plan:
        if self.num_final_moves is None:
            return self.plan
        final = tf.cast(self.num_final_moves, tf.int32)
        least, most = (
            tf.where(temperature < 1, tf.cast(n, tf.int32), final) for n in self.plan[:2]
        )
        return self.plan._replace(least=least, most=most)

    def show(self, temperature: tf.Tensor) -> None:
        """Counts a stage on the bar."""

        def advance(temperature: float) -> None:
            self._bar.set_postfix_str(f"temperature {temperature:.2g}", refresh=False)
            self._bar.update()

        if self._wants_bar:
            tf.numpy_function(advance, [temperature], [])


def _run(job: Job, state: State, seed: tf.Tensor) -> tuple[State, Info]:
    path, schedule = job.path, job.schedule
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
        temperature, met_target = schedule._next_temperature(info, state.log_weights, log_ratio)
        temperature = tf.where(info.all_nan, info.temperature, temperature)
        step = temperature - info.temperature
        log_weights = state.log_weights + step * log_ratio
        log_gain = weights.log_total(log_weights)
        log_weights -= log_gain

        # Resample.
        particles, next_log_weights, resampled = job.resample(
            state.particles, log_weights, seed=resample_seed
        )

        # Move.
        report = moves.Report.blank(step_scale)
        plan = job.moves_at(temperature)
        if tf.is_tensor(plan.most) or plan.most:
            target = moves.Target(path, state.particles, temperature, batch_seed)
            kernel = job.make_kernel_fn(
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
                plan=plan,
                report=report,
                seed=move_seed,
            )

        ess = weights.ess(log_weights)
        kept = weights.conditional_ess(state.log_weights, step * log_ratio)
        info = diagnostics.with_error(info, report, state.log_weights, kept)
        if job.diagnose:
            info = diagnostics.with_doubts(info, report, log_weights.shape[0], ess, kept)
        info = diagnostics.record(
            info._replace(
                diverged=report.diverged & ~info.all_nan,
                step_size=report.step_size,
                met_ess_target=info.met_ess_target & met_target,
            ),
            temperatures=temperature,
            ess=ess,
            conditional_ess=kept,
            acceptance=report.acceptance,
            resampled=resampled,
            num_moves=report.num_moves,
            autocorrelation=report.correlation,
            divergences=report.divergences,
            progress=job.progress,
        )
        job.show(temperature)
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
    log_evidence = tf.where(info._finished, state.log_evidence, tf.constant(float("nan"), dtype))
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
