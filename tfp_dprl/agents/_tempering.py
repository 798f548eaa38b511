"""One step of SMC-DQN (Algorithm 2), from one posterior to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, smc
from tfp_dprl._graph import require
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.smc.moves import KernelFn


class Choices(NamedTuple):
    """The arguments of `SmcDqnAgent`; None is a default."""

    prior: tfp.distributions.Distribution | None
    make_kernel_fn: KernelFn | None
    resample_fn: Callable[..., tf.Tensor] | None

    def log_prior(self, points: tf.Tensor) -> tf.Tensor:
        """Of `[particles, size]` points, up to a constant."""
        if self.prior is None:
            return -0.5 * tf.reduce_sum(tf.square(points), 1)
        return tf.reduce_sum(self.prior.log_prob(points), 1)


class Tempering:
    """Runs `smc.temper`, and keeps its diagnostics.

    Every step makes the same number of kernel steps, however many stages it needs and whatever
    `tempering` is, so its cost is flat and the ablations get as many as the full agent.

    Attributes:
      diagnostics: Of the last step: its `stages`, and their mean `conditional_ess`; the `ess` of
        its last reweighting, before any resampling. The others are totals.
    """

    def __init__(self, settings: SmcDqnSettings, choices: Choices) -> None:
        self._settings, self._choices = settings, choices
        totals = ("stages", "steps", "resamplings", "stage_cap_hits", "nan_particles")
        start = {"ess": 1.0, "conditional_ess": 1.0} | dict.fromkeys(totals, 0.0)
        self.diagnostics = {name: tf.Variable(x, trainable=False) for name, x in start.items()}

    def step(
        self, state: smc.State, path: smc.Path, end: smc.Path, kernel_fn: KernelFn, seed: tf.Tensor
    ) -> smc.State:
        """Follows `path`, and makes the remaining moves on `end`, which stays where that ends."""
        settings, (path_seed, move_seed), stages = self._settings, _seeds.split(seed), 1
        if settings.tempering != "none":
            state, info = smc.temper(
                state,
                path,
                schedule=smc.AdaptiveSchedule(
                    target_ess=settings.target_ess,
                    max_stages=settings.max_stages,
                    always_finish="last",
                ),
                resampling=smc.Resampling(
                    resample_threshold=settings.resample_threshold or 0.0,
                    resample_fn=self._choices.resample_fn,
                ),
                moves=self._moves(kernel_fn, settings.num_moves, num_final_moves=0),
                seed=path_seed,
            )
            state, stages = self._checked(state, info), info.num_stages
            self._record(info)
        moves = settings.num_final_moves + settings.num_moves * (settings.max_stages - stages)
        self.diagnostics["steps"].assign_add(1)
        return state._replace(
            particles=self.move(state.particles, end, kernel_fn, moves, move_seed)
        )

    def move(
        self, points: tf.Tensor, end: smc.Path, kernel_fn: KernelFn, moves: Any, seed: tf.Tensor
    ) -> tf.Tensor:
        """Only runs the kernel."""
        state, info = smc.temper(
            smc.State.from_particles(points),
            end,
            schedule=smc.FixedSchedule([1.0]),
            resampling=smc.Resampling(resample_threshold=0.0),
            moves=self._moves(kernel_fn, moves),
            seed=seed,
        )
        return self._checked(state, info).particles

    def _moves(self, default: KernelFn, count: Any, **more: Any) -> smc.Moves:
        kernel_fn = self._choices.make_kernel_fn or default
        return smc.Moves(make_kernel_fn=kernel_fn, num_moves=count, diagnose=False, **more)

    def _checked(self, state: smc.State, info: smc.Info) -> smc.State:
        """Lets no state through from a run that failed."""
        self.diagnostics["nan_particles"].assign_add(tf.cast(info.num_nan, tf.float32))
        with (
            require(
                ~info.diverged,
                "The Langevin chain diverged with step_size {}. Lower it, or raise noise_std.",
                info.step_size,
            ),
            require(
                ~info.all_nan,
                "Every particle or its likelihood is NaN. Lower the kernel's step size, and check "
                "that the network gives finite values.",
            ),
        ):
            return tf.nest.map_structure(tf.identity, state)

    def _record(self, info: smc.Info) -> None:
        report, count = self.diagnostics, info.num_stages
        report["ess"].assign(info.ess[count - 1])
        report["conditional_ess"].assign(tf.reduce_mean(info.conditional_ess[:count]))
        report["stages"].assign(tf.cast(count, tf.float32))
        report["resamplings"].assign_add(tf.reduce_sum(tf.cast(info.resampled, tf.float32)))
        report["stage_cap_hits"].assign_add(tf.cast(~info.met_ess_target, tf.float32))


def standstill(log_prob: Callable[..., tf.Tensor], *, stochastic: bool = False) -> smc.Path:
    """The path that stays at the density `log_prob(points, seed)`."""
    return smc.Path(log_prob, lambda points, _: tf.zeros(points.shape[:1]), stochastic=stochastic)
