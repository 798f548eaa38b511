"""The tempered SMC loop: reweight, resample, move. It is Algorithm 2 of the SMC-DQN paper."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.smc import diagnostics, moves, resampling, weights
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.paths import Path
from tfp_dprl.smc.schedules import AdaptiveSchedule, FixedSchedule
from tfp_dprl.smc.state import State, finite_particles


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampler:
    """The parts of a run, with no choice left to a default.

    Attributes:
      resample: From particles, log weights and `seed=` to the same two, and whether it resampled.
      plan: The moves of a stage, and `num_final_moves` those of the last if they differ.
      on_stage: Gets the diagnostics after each stage.
    """

    path: Path
    schedule: AdaptiveSchedule | FixedSchedule
    resample: Callable[..., tuple[Any, tf.Tensor, tf.Tensor]]
    make_kernel_fn: moves.KernelFn
    plan: moves.Plan
    num_final_moves: Any
    diagnose: bool
    on_stage: Callable[[Info], None]

    def run(self, state: State, seed: tf.Tensor) -> tuple[State, Info]:
        """From temperature 0 to 1, in the present graph."""
        dtype, most = state.log_weights.dtype, self.schedule.max_stages

        def stage(state: State, info: Info, step_scale: tf.Tensor, seed: tf.Tensor) -> Any:
            seed, batch_seed, resample_seed, move_seed = _seeds.split(seed, 4)
            state, info, step = self._reweight(state, info, batch_seed)
            particles, log_weights, resampled = self.resample(*state[:2], seed=resample_seed)
            particles, report = self._move(
                particles, state, info, step_scale, batch_seed, move_seed
            )
            ess = weights.ess(state.log_weights)
            info = diagnostics.with_error(info, report, step.size, step.kept)
            if self.diagnose:
                info = diagnostics.with_doubts(info, report, log_weights.shape[0], ess, step.kept)
            info = diagnostics.record(info, report, ess, step.kept, resampled)
            self.on_stage(info)
            return State(particles, log_weights, state.log_evidence), info, report.step_scale, seed

        def unfinished(_: State, info: Info, *__: tf.Tensor) -> tf.Tensor:
            return (info.temperature < 1) & (info.num_stages < most) & ~info.failures._any

        start = state, diagnostics.start(most, dtype), tf.ones([], dtype), seed
        state, info, _, _ = tf.while_loop(unfinished, stage, start, parallel_iterations=1)
        # A kernel without a Metropolis test may have made a NaN in the last stage.
        state, info = _drop_invalid(state, info, tf.zeros_like(state.log_weights))
        nan = tf.constant(float("nan"), dtype)
        return state._replace(log_evidence=tf.where(info._finished, state.log_evidence, nan)), info

    def _reweight(self, state: State, info: Info, seed: tf.Tensor) -> tuple[State, Info, "_Step"]:
        """Picks the next temperature, and weights the particles for it."""
        dtype = state.log_weights.dtype
        log_ratio = tf.cast(self.path.log_ratio(state.particles, seed), dtype)
        state, info = _drop_invalid(state, info, log_ratio)
        alive, all_nan = state.log_weights > float("-inf"), info.failures.all_nan
        # Centring keeps a large common term from swamping the weights in float32.
        peak = tf.reduce_max(tf.where(alive, log_ratio, dtype.min))
        log_ratio = tf.where(alive & ~all_nan, log_ratio - peak, tf.zeros_like(peak))
        temperature, is_met = self.schedule._next_temperature(info, state.log_weights, log_ratio)
        temperature = tf.where(all_nan, info.temperature, temperature)
        rise = temperature - info.temperature
        log_weights = state.log_weights + rise * log_ratio
        log_gain = weights.log_total(log_weights)
        return (
            State(
                state.particles, log_weights - log_gain, state.log_evidence + log_gain + rise * peak
            ),
            info._replace(temperature=temperature, met_ess_target=info.met_ess_target & is_met),
            _Step(
                weights.ess(state.log_weights) * log_weights.shape[0],
                weights.conditional_ess(state.log_weights, rise * log_ratio),
            ),
        )

    def _move(
        self, particles: Any, weighted: State, info: Info, step_scale: tf.Tensor, *seeds: tf.Tensor
    ) -> tuple[Any, moves.Report]:
        """Runs a kernel that is tuned on the `weighted` cloud, as it was before resampling."""
        (batch_seed, move_seed), plan = seeds, self.plan
        report, temperature = moves.Report.blank(step_scale), info.temperature
        if self.num_final_moves is not None:
            final = tf.cast(self.num_final_moves, tf.int32)
            least, most = (tf.where(temperature < 1, tf.cast(n, tf.int32), final) for n in plan[:2])
            plan = plan._replace(least=least, most=most)
        if not tf.is_tensor(plan.most) and not plan.most:
            return particles, report
        target = moves.Target(self.path, weighted.particles, temperature, batch_seed)
        stage = moves.Stage(
            index=info.num_stages,
            temperature=temperature,
            particles=target.to_chain(weighted.particles),
            log_weights=weighted.log_weights,
            step_scale=step_scale,
        )
        kernel = self.make_kernel_fn(target, stage)
        return moves.move(
            particles, target, kernel, stage=stage, plan=plan, report=report, seed=move_seed
        )


class _Step(NamedTuple):
    """A reweighting: the effective `size` of the sample before it, and the share that it `kept`."""

    size: tf.Tensor
    kept: tf.Tensor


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
    failures = info.failures._replace(
        num_nan=info.failures.num_nan + tf.reduce_sum(tf.cast(newly_invalid, tf.int32)),
        all_nan=info.failures.all_nan | all_nan,
    )
    state = State(particles, log_weights, state.log_evidence + log_share)
    return state, info._replace(failures=failures)
