"""`temper`: checks the options, puts a sampler together, and runs it in a graph."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _progress, _seeds, _xla
from tfp_dprl.smc import kernels, options, paths, weights
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.options import Moves, Resampling
from tfp_dprl.smc.resampling import resample
from tfp_dprl.smc.schedules import AdaptiveSchedule, Cautious, FixedSchedule
from tfp_dprl.smc.stages import Sampler
from tfp_dprl.smc.state import State, count_particles, float_dtype


@tf.autograph.experimental.do_not_convert
def temper(
    state: State,
    path: paths.Path,
    *,
    schedule: AdaptiveSchedule | FixedSchedule | None = None,
    resampling: Resampling | None = None,
    moves: Moves | None = None,
    seed: _seeds.Seed | None = None,
    progress: bool | None = None,
    jit_compile: bool | Literal["density"] = False,
    **keywords: Any,
) -> tuple[State, Info]:
    """Carries a weighted sample from the start of `path` to its end.

    Called eagerly, it traces and runs one graph. It raises if the run fails, and warns if the
    result is in doubt. Called inside a `tf.function` it joins that graph and cannot raise. Either
    kind of trouble clears `info.ok`, and `info.check()` turns it into an error.

    Args:
      state: a weighted sample from the path's density at temperature 0.
      path: the densities to pass through.
      schedule: picks the temperatures. By default `AdaptiveSchedule()`, with shorter steps after
        a stage that chose to make many moves.
      resampling: by default systematic, at every stage.
      moves: by default HMC, until the particles have mixed.
      seed: an integer or a seed pair. Inside a `tf.function`, pass a new pair with each call.
      progress: True prints a line for each stage to standard error; not with `jit_compile=True`.
        By default an eager call shows a bar once it has taken a few seconds.
      jit_compile: what XLA compiles: the whole loop (True), nothing (False), or as much as it can
        of the path's functions and their gradients ("density").
      **keywords: any field of `Resampling` or `Moves`, such as `num_moves=10`.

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
        schedule=schedule,
        resampling=resampling,
        moves=moves,
        progress=progress,
        jit_compile=jit_compile,
        **keywords,
    )

    def run(state: State, seed: tf.Tensor) -> tuple[State, Info]:
        state, info = job.sampler.run(state._replace(particles=encode(state.particles)), seed)
        return state._replace(particles=decode(state.particles)), info

    return job.launch(run, state, _seeds.as_pair(seed))


class Job:
    """A `Sampler` from `temper`'s options, and how it is compiled and watched."""

    def __init__(
        self,
        path: paths.Path,
        num_particles: int,
        *,
        jit_compile: bool | Literal["density"],
        schedule: AdaptiveSchedule | FixedSchedule | None = None,
        resampling: Resampling | None = None,
        moves: Moves | None = None,
        progress: bool | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(path, paths.Path):
            raise TypeError(f"path must be a Path, such as Path.from_prior(...), got {path!r}.")
        if not isinstance(schedule, AdaptiveSchedule | FixedSchedule | None):
            raise TypeError(
                f"schedule must be an AdaptiveSchedule or FixedSchedule, got {schedule!r}."
            )
        resampling, moves = options.with_keywords(resampling, moves, keywords)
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
        plan = moves._plan(path.stochastic)
        if schedule is None:
            adapts = moves._fixed is None
            schedule = Cautious(easy_moves=1.25 * plan.least) if adapts else AdaptiveSchedule()
        default_kernel = kernels.langevin() if path.stochastic else kernels.hmc()
        self.sampler = Sampler(
            path=path,
            schedule=schedule,
            resample=functools.partial(
                resample,
                count=moves._chains(num_particles, resampling),
                threshold=resampling.resample_threshold,
                resample_fn=resampling.resample_fn or tfp.experimental.mcmc.resample_systematic,
            ),
            make_kernel_fn=moves.make_kernel_fn or default_kernel,
            plan=plan,
            num_final_moves=moves.num_final_moves,
            diagnose=moves.diagnose,
            on_stage=self._show,
        )
        self._prints, self._jit_compile = bool(progress), jit_compile
        self._wants_bar = progress is None and tf.executing_eagerly() and not jit_compile
        self._bar: Any = None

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

    def _show(self, info: Info) -> None:
        """Prints a stage, or counts it on the bar."""

        def advance(temperature: float) -> None:
            self._bar.set_postfix_str(f"temperature {temperature:.2g}", refresh=False)
            self._bar.update()

        if self._prints:
            ess, rate = (x[info.num_stages - 1] for x in (info.stages.ess, info.stages.acceptance))
            columns = " temperature", info.temperature, " ESS", ess, " acceptance", rate
            tf.print("stage", info.num_stages, *columns)
        if self._wants_bar:
            tf.numpy_function(advance, [info.temperature], [])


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
