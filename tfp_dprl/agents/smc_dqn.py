"""SMC-DQN: Thompson sampling with particles that track a posterior over Q-networks."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, smc
from tfp_dprl.agents._smc import likelihoods
from tfp_dprl.agents._smc.base import SmcBase
from tfp_dprl.agents._smc.evidence import Evidence, Terms
from tfp_dprl.agents._smc.langevin import TunedLangevin
from tfp_dprl.agents._smc.whitened_q_function import WhitenedQFunction
from tfp_dprl.agents.smc_settings import SmcDqnSettings
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import require
from tfp_dprl.rl._loops import when
from tfp_dprl.rl.store import Reader

tfd = tfp.distributions

_STEPS_PER_TUNING = 4
_SAMPLES_PER_TUNING = 8
_MOVES_PER_BATCH = 8  # A step of more moves would overfit one minibatch, and draws one for each.
_PRIOR_REACH = 1.5  # In deviations of the prior, for clip_targets.


class SmcDqnAgent(SmcBase):
    """Algorithm 3 of van der Vaart, Yorke-Smith and Spaan (2024).

    The members are particles of a posterior over the Q-network, given the data and the
    target networks. When either changes, tempered SMC carries them to the new posterior.
    Each episode follows one particle, drawn uniformly.

    `SmcDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments. `optimizer` is accepted and not used.

    Args:
      prior: A scalar TFP distribution on the real line, for each parameter before the
        settings' scales are applied. By default, the standard normal.
      make_kernel_fn: As for `smc.temper`, on `[particles, parameters]`. By default,
        `mcmc.SymplecticEulerLangevin` with a mass that tunes itself.
      resample_fn: As for `smc.temper`. It matters only with a `resample_threshold`.
    """

    _settings_type = SmcDqnSettings
    _default_hidden_sizes = (32, 32)
    _q: WhitenedQFunction

    def __init__(
        self,
        *args: Any,
        prior: tfp.distributions.Distribution | None = None,
        make_kernel_fn: Callable[..., tfp.mcmc.TransitionKernel] | None = None,
        resample_fn: Callable[..., tf.Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        if prior is not None and not (
            isinstance(prior, tfd.Distribution) and prior.event_shape == prior.batch_shape == []
        ):
            raise ValueError(
                f"prior must be a scalar TFP distribution, like tfd.Laplace(0., 1.); got {prior}."
            )
        self._prior, self._make_kernel_fn, self._resample_fn = prior, make_kernel_fn, resample_fn
        super().__init__(*args, **kwargs)

    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Reader) -> None:
        """One step brings in the new rows (Eq. 11); each later one, new targets (Eq. 12)."""
        settings = self._settings
        self._limit_values(self._prior_range())
        moves = settings.num_moves * (settings.max_stages - 1) + settings.num_final_moves
        evidence = Evidence(
            self._store,
            read,
            new_rows,
            lambda parameters, batch: self._q.targets(parameters, batch, self._gamma),
            self._weigh,
            exact_rows=settings.exact_rows,
            batch_size=settings.batch_size,
            reuses_batch=moves <= _MOVES_PER_BATCH,
        )
        changes = tf.size(new_rows) // settings.target_period
        changes = tf.clip_by_value(changes, 1, settings.max_target_updates)
        is_naive = settings.tempering == "data"
        start = self._first_moving(read(new_rows[:1]))

        def step(i: tf.Tensor, state: smc.State, old_targets: tf.Tensor) -> Any:
            self._tune(
                state.particles,
                lambda: evidence.sample(self._seeds()),
                is_due=i % _STEPS_PER_TUNING == 0,
                is_exact=evidence.is_exact,
                memory=0.9,
            )
            targets = tf.cond(i == 0, lambda: old_targets, lambda: state.particles)
            path = self._path(evidence.terms(i == 0, old_targets, targets, self._seeds()))
            return i + 1, self._temper(state, path, settings.tempering != "none"), targets

        _, state, targets = tf.while_loop(
            lambda i, *_: i <= (0 if is_naive else changes),
            step,
            (0, self._state(start), self._targets[:, start:]),
            parallel_iterations=1,
        )
        self._keep(state, state.particles if is_naive else targets)

    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        """Moves on the minibatch's estimate of the posterior, with no reweighting."""
        self._limit_values(self._prior_range())
        start = self._first_moving(batch)
        state = self._state(start)
        calls = self._sample_calls.assign_add(1)
        # The linear path's mass is cheap, and must cover every row of this very batch.
        is_due = (calls % _SAMPLES_PER_TUNING == 1) | self._q.ignores_network(batch.observation)
        self._tune(
            state.particles,
            lambda: (batch, counts),
            is_due=is_due,
            is_exact=tf.constant(False),
            memory=0.999,
        )
        targets = self._q.targets(self._targets, batch, self._gamma)
        terms = Terms(batch, counts, counts, targets, targets)
        state = self._temper(state, self._path(lambda seed: terms), False, num_moves=1)
        refresh = calls % self._settings.target_period == 0
        self._keep(state, tf.where(refresh, state.particles, self._targets[:, start:]))

    def _path(self, get_terms: Callable[[tf.Tensor], Terms]) -> smc.Path:
        """`prior * old likelihood ** (1 - t) * new likelihood ** t`, in one network pass."""

        def log_likelihoods(particles: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
            terms = get_terms(seed)
            values = self._q.taken(particles, terms.batch)
            ends = (terms.old_counts, terms.old_targets), (terms.new_counts, terms.new_targets)

            def under(likelihood: Callable[..., tf.Tensor]) -> list[tf.Tensor]:
                return [
                    tf.linalg.matvec(likelihood(values, targets, self._settings.noise_std), counts)
                    for counts, targets in ends
                ]

            kind = self._settings.likelihood
            own = functools.partial(under, likelihoods.own_log_likelihood)
            mixture = functools.partial(under, likelihoods.mixture_log_likelihood)
            if kind == "auto" and not isinstance(terms.batch.observation, OneHot):
                return tf.cond(self._q.is_real_valued, own, mixture)
            return own() if kind == "own" else mixture()

        def log_ratio(particles: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            old, new = log_likelihoods(particles, seed)
            return new - old

        def tempered(particles: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            langevin = self._langevin(particles)
            old, new = log_likelihoods(langevin.tame(particles) if langevin else particles, seed)
            return self._log_prior(particles) + (1 - temperature) * old + temperature * new

        return smc.Path(None, log_ratio, tempered_fn=tempered, stochastic=True)

    def _weigh(self, batch: tr.Transition, counts: tf.Tensor) -> tf.Tensor:
        """Counts for less the one-hot states and actions whose rewards are noisy."""
        if not self._settings.estimate_reward_noise:
            return counts
        position = tr.one_hot_position(self._q.feature_vectors(batch.observation))
        variances = likelihoods.reward_variances(
            position * self._q.num_actions + batch.action, batch.reward / self._q.unit, counts
        )
        return counts / tf.where(position < 0, 1.0, 1 + variances / self._settings.noise_std**2)

    def _temper(
        self, state: smc.State, path: smc.Path, is_tempered: bool, num_moves: int | None = None
    ) -> smc.State:
        settings = self._settings
        resamples = is_tempered and settings.resample_threshold > 0
        if not is_tempered:
            path = smc.Path(
                None,
                lambda x, seed: tf.zeros(x.shape[:1]),
                tempered_fn=path.tempered_fn,
                stochastic=True,
            )
        state, info = smc.temper(
            # Members are drawn uniformly, so without resampling old weights have no effect but
            # to pile up on one particle, after which the ESS would allow any step.
            state if resamples else smc.State.from_particles(state.particles),
            path,
            make_kernel_fn=self._make_kernel_fn or self._langevin(state.particles),
            num_moves=settings.num_moves,
            num_final_moves=num_moves or settings.num_final_moves,
            schedule=smc.AdaptiveSchedule(
                target_ess=settings.target_ess, max_stages=settings.max_stages, always_finish=True
            )
            if is_tempered
            else smc.FixedSchedule([1.0]),
            resample_threshold=settings.resample_threshold if resamples else 0.0,
            resample_fn=self._resample_fn,
            seed=self._seeds(),
        )
        return self._record(state, info)

    # Bookkeeping.

    def _make_q_function(self, *args: Any, **kwargs: Any) -> WhitenedQFunction:
        settings = self._settings
        return WhitenedQFunction(
            *args,
            mean=settings.prior_mean,
            linear_std=settings.prior_linear_std,
            network_std=settings.prior_network_std,
            one_hot_share=settings.prior_one_hot_share,
            **kwargs,
        )

    def _build(self, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        if optimizer is not None:
            warnings.warn("SmcDqnAgent samples its parameters and ignores optimizer.", stacklevel=4)
        prior_seed, kernel_seed = _seeds.split(seed)
        shape = [settings.num_members, self._q.num_parameters]
        prior = tfd.Normal(0.0, 1.0) if self._prior is None else self._prior
        particles = prior.sample(shape, seed=prior_seed)
        self._targets = tf.Variable(particles, trainable=False)
        self._log_weights = tf.Variable(tf.zeros(shape[:1]), trainable=False)
        self._sample_calls = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._kernels = [
            TunedLangevin(
                self._q,
                settings.num_members,
                with_network=with_network,
                step_size=settings.step_size,
                temperature=settings.temperature,
                seed=kernel_seed,
            )
            for with_network in (False, True)
            if self._make_kernel_fn is None
        ]
        self._report("ess", "stages", "stage_cap_hits", "nan_particles")
        return particles

    def _log_prior(self, particles: tf.Tensor) -> tf.Tensor:
        if self._prior is None:
            return -0.5 * tf.reduce_sum(tf.square(particles), 1)
        return tf.reduce_sum(self._prior.log_prob(particles), 1)

    def _prior_range(self) -> list[float]:
        settings = self._settings
        reach = _PRIOR_REACH * max(settings.prior_linear_std, settings.prior_network_std)
        return [settings.prior_mean - reach, settings.prior_mean + reach]

    def _first_moving(self, batch: tr.Transition) -> int:
        """Parameters that the data do not touch are a draw from the prior, and stay one."""
        return self._q.network.num_parameters if self._q.ignores_network(batch.observation) else 0

    def _state(self, start: int) -> smc.State:
        return smc.State(self._members[:, start:], self._log_weights.read_value(), tf.zeros([]))

    def _keep(self, state: smc.State, targets: tf.Tensor) -> None:
        start = self._q.num_parameters - targets.shape[1]
        self._members[:, start:].assign(state.particles)
        self._targets[:, start:].assign(targets)
        self._log_weights.assign(state.log_weights)

    def _langevin(self, particles: tf.Tensor) -> TunedLangevin | None:
        """The default kernel for particles of this width, unless the user gave another."""
        return self._kernels[particles.shape[1] > self._q.num_linear] if self._kernels else None

    def _tune(
        self,
        particles: tf.Tensor,
        sample: Callable[[], tuple[tr.Transition, tf.Tensor]],
        *,
        is_due: tf.Tensor,
        is_exact: tf.Tensor,
        memory: float,
    ) -> None:
        """Updates the default kernel's mass. The curvature is costly, and waits until `is_due`."""
        langevin = self._langevin(particles)
        if langevin is None:
            return

        def follow_curvature() -> None:
            batch, counts = sample()
            precisions = counts / self._settings.noise_std**2
            langevin.follow_curvature(particles, batch, precisions, memory)

        by_gradients = self._q.is_real_valued & ~is_exact & (langevin.num_gradients > 0)
        when(by_gradients, langevin.follow_gradients)
        when(is_due & ~by_gradients, follow_curvature)

    def _record(self, state: smc.State, info: smc.Info) -> smc.State:
        """Updates the diagnostics, and lets no state through from a step that failed."""
        report = self._diagnostics
        report["ess"].assign(info.ess[info.num_stages - 1])
        report["stages"].assign(tf.cast(info.num_stages, tf.float32))
        report["stage_cap_hits"].assign_add(tf.cast(~info.met_ess_target, tf.float32))
        report["nan_particles"].assign_add(tf.cast(info.num_nan, tf.float32))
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
