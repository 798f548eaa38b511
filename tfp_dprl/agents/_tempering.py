"""One step of SMC-DQN (Algorithm 2), from one posterior over the network to the next."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, mcmc, smc
from tfp_dprl._graph import require
from tfp_dprl.agents._td_density import Conditions, TdDensity
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.mcmc.mass import mass_from_curvature
from tfp_dprl.smc import weights


class _Schedule(smc.AdaptiveSchedule):
    """Keeps to the ESS target, except that the last stage allowed goes all the way."""

    def _next_temperature(self, info: smc.Info, *arguments: tf.Tensor) -> Any:
        temperature, _ = super()._next_temperature(info, *arguments)
        is_forced = (info.num_stages == self.max_stages - 1) & (temperature < 1)
        return tf.where(is_forced, 1.0, temperature), ~is_forced


class Tempering:
    """Runs `smc.temper` on a `TdDensity`.

    Every step makes the same number of kernel steps, however many stages it needs and whatever
    `tempering` is, so its cost is flat and the ablations get as many as the full agent.

    Attributes:
      diagnostics: Of the last step: its `stages`, the `ess` of the weights that it hands on, and
        the mean `conditional_ess` of its stages. The others are totals.
    """

    def __init__(
        self,
        density: TdDensity,
        settings: SmcDqnSettings,
        make_kernel_fn: Callable[..., tfp.mcmc.TransitionKernel] | None,
        resample_fn: Callable[..., tf.Tensor] | None,
    ) -> None:
        self._density, self._settings = density, settings
        self._make_kernel_fn, self._resample_fn = make_kernel_fn, resample_fn
        totals = ("stages", "steps", "resamplings", "stage_cap_hits", "nan_particles")
        start = {"ess": 1.0, "conditional_ess": 1.0} | dict.fromkeys(totals, 0.0)
        self.diagnostics = {name: tf.Variable(x, trainable=False) for name, x in start.items()}

    def step(
        self, points: tf.Tensor, log_weights: Any, old: Conditions, new: Conditions, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the points, with `new.shift` added, and their log weights."""
        settings, (mass_seed, path_seed, move_seed) = self._settings, _seeds.split(seed, 3)
        stiffest = new._replace(noise_std=tf.minimum(old.noise_std, new.noise_std))
        kernel_fn, stages = self._kernel_fn(points, stiffest, mass_seed), 1
        state = smc.State.from_particles(points, log_weights=log_weights)
        if settings.tempering != "none":
            if settings.tempering == "data":
                old = new._replace(counts=old.counts)
            state, info = smc.temper(
                state,
                self._density.path(old, new),
                make_kernel_fn=kernel_fn,
                num_moves=settings.num_moves,
                num_final_moves=0,
                schedule=_Schedule(target_ess=settings.target_ess, max_stages=settings.max_stages),
                resample_threshold=settings.resample_threshold or 0.0,
                resample_fn=self._resample_fn,
                diagnose=False,
                seed=path_seed,
            )
            state, stages = self._checked(state, info), info.num_stages
            self._record(state, info)
        moves = settings.num_final_moves + settings.num_moves * (settings.max_stages - stages)
        points = self._stay(new.shifted(state.particles), new, kernel_fn, moves, move_seed)
        self.diagnostics["steps"].assign_add(1)
        return points, state.log_weights

    def move(self, points: tf.Tensor, given: Conditions, moves: int, seed: tf.Tensor) -> tf.Tensor:
        """Only runs the kernel."""
        mass_seed, move_seed = _seeds.split(seed)
        return self._stay(
            points, given, self._kernel_fn(points, given, mass_seed), moves, move_seed
        )

    def _stay(
        self, points: tf.Tensor, given: Conditions, kernel_fn: Any, moves: Any, seed: tf.Tensor
    ) -> tf.Tensor:
        state, info = smc.temper(
            smc.State.from_particles(points),
            self._density.standstill(given._replace(shift=None)),
            make_kernel_fn=kernel_fn,
            num_moves=moves,
            schedule=smc.FixedSchedule([1.0]),
            resample_threshold=0.0,
            diagnose=False,
            seed=seed,
        )
        return self._checked(state, info).particles

    def _kernel_fn(self, points: tf.Tensor, given: Conditions, seed: tf.Tensor) -> Any:
        settings = self._settings
        if self._make_kernel_fn is not None:
            return self._make_kernel_fn
        if settings.precondition:
            mass = mass_from_curvature(self._density.curvature(points, given, seed))
        else:  # As in Wenzel et al., whose step is sqrt(learning rate / data).
            mass = 1 + tf.reduce_sum(given.counts) / given.noise_std**2
        return lambda target_log_prob_fn, stage: mcmc.SymplecticEulerLangevin(
            target_log_prob_fn, settings.step_size, temperature=settings.temperature, mass=mass
        )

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

    def _record(self, state: smc.State, info: smc.Info) -> None:
        report, count = self.diagnostics, info.num_stages
        report["ess"].assign(weights.ess(state.log_weights))
        report["conditional_ess"].assign(tf.reduce_mean(info.conditional_ess[:count]))
        report["stages"].assign(tf.cast(count, tf.float32))
        report["resamplings"].assign_add(tf.reduce_sum(tf.cast(info.resampled, tf.float32)))
        report["stage_cap_hits"].assign_add(tf.cast(~info.met_ess_target, tf.float32))
