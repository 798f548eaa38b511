"""SMC-DQN: Thompson sampling with particles that track a posterior over Q-networks."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds, smc
from tfp_dprl.agents._langevin import TunedLangevin
from tfp_dprl.agents._loops import repeat, when
from tfp_dprl.agents.base import EnsembleAgent, Settings
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import require
from tfp_dprl.rl.likelihoods import mixture_log_likelihood, own_log_likelihood
from tfp_dprl.rl.whitened_q_function import WhitenedQFunction

tfd = tfp.distributions


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmcDqnSettings(Settings):
    noise_std: float = 0.1
    likelihood: str = "mixture"
    prior_mean: float = 1.0
    prior_linear_std: float = 0.7
    prior_network_std: float = 0.5
    temperature: float = 1.0
    tempering: str = "both"
    target_ess: float = 0.5
    max_stages: int = 2
    resample_threshold: float = 0.0
    num_moves: int = 2
    num_final_moves: int = 3
    step_size: float = 0.7
    momentum_decay: float = 0.9
    target_period: int = 4
    max_target_updates: int = 50
    exact_rows: int = 1024
    batch_size: int = 256


class _Terms(NamedTuple):
    """Transitions, with the counts and the targets that each end of a path gives them."""

    batch: tr.Transition
    counts: tuple[tf.Tensor, tf.Tensor]
    targets: tuple[tf.Tensor, tf.Tensor]


class SmcDqnAgent(EnsembleAgent):
    _settings_type = SmcDqnSettings
    _default_hidden_sizes = (32, 32)

    def __init__(
        self, *args: Any, prior=None, make_kernel_fn=None, resample_fn=None, **kwargs: Any
    ) -> None:
        self._get = lambda: (prior, make_kernel_fn, resample_fn)
        super().__init__(*args, **kwargs)

    def _make_q_function(self, *args: Any, **kwargs: Any) -> WhitenedQFunction:
        settings = self._settings
        return WhitenedQFunction(
            *args,
            mean=settings.prior_mean,
            linear_std=settings.prior_linear_std,
            network_std=settings.prior_network_std,
            **kwargs,
        )

    def _build(self, observation_spec: Any, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        a, b = _seeds.split(seed)
        particles = tf.random.stateless_normal([settings.num_members, self._q.num_parameters], a)
        self._targets = tf.Variable(particles, trainable=False)
        self._log_weights = tf.Variable(tf.zeros([settings.num_members]), trainable=False)
        self._since = tf.Variable(0, trainable=False)
        self._langevin = TunedLangevin(
            self._q,
            settings.num_members,
            step_size=settings.step_size,
            momentum_decay=settings.momentum_decay,
            temperature=settings.temperature,
            seed=b,
        )
        self._report("ess", "stages", "stage_cap_hits")
        return particles

    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Callable[..., Any]) -> None:
        settings, store = self._settings, self._store
        updates = tf.clip_by_value(
            tf.size(new_rows) // settings.target_period, 1, settings.max_target_updates
        )
        size = store.size
        new_counts = tf.cast(tf.math.bincount(new_rows, minlength=size), tf.float32)

        def exact():
            ids = tf.range(size)
            batch, counts = read(ids), store.counts(ids)
            self._langevin.tune(
                self._members.read_value(), batch, counts / settings.noise_std**2, 0.0
            )

            def step(i, old):
                when(i > 0, lambda: self._targets.assign(self._members))
                new = tf.cond(
                    i > 0, lambda: self._q.targets(self._targets, batch, self._gamma), lambda: old
                )
                terms = _Terms(
                    batch, (tf.where(i > 0, counts, counts - new_counts), counts), (old, new)
                )
                self._temper(lambda seed: terms, False)
                return i + 1, new

            first = self._q.targets(self._targets, batch, self._gamma)
            tf.while_loop(
                lambda i, _: i <= updates,
                step,
                (0, first),
                shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
                parallel_iterations=1,
            )

        def mini():
            B = settings.batch_size
            factor = tf.cast(size / tf.minimum(size, B), tf.float32)

            def tune():
                ids = store.sample_ids(B, self._seeds())
                self._langevin.tune(
                    self._members.read_value(),
                    read(ids),
                    factor * store.counts(ids) / settings.noise_std**2,
                    0.9,
                )

            def step(i):
                when(i % 10 == 0, tune)
                old = self._targets.read_value()
                when(i > 0, lambda: self._targets.assign(self._members))
                new = self._targets.read_value()

                def terms(seed):
                    ids = store.sample_ids(B, seed)
                    batch = read(ids)
                    c = store.counts(ids)
                    return _Terms(
                        batch,
                        (factor * tf.where(i > 0, c, c - tf.gather(new_counts, ids)), factor * c),
                        (
                            self._q.targets(old, batch, self._gamma),
                            self._q.targets(new, batch, self._gamma),
                        ),
                    )

                self._temper(terms, True)

            repeat(updates + 1, step)

        tf.cond(size <= settings.exact_rows, exact, mini)

    def _temper(self, get_terms: Callable[[tf.Tensor], _Terms], stochastic: bool) -> None:
        settings = self._settings
        likelihood = (
            mixture_log_likelihood if settings.likelihood == "mixture" else own_log_likelihood
        )

        def ends(particles: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
            terms = get_terms(seed)
            values = self._q.taken(particles, terms.batch)
            return [
                tf.linalg.matvec(likelihood(values, targets, settings.noise_std), counts)
                for counts, targets in zip(terms.counts, terms.targets, strict=True)
            ]

        def log_ratio(particles: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            start, end = ends(particles, seed)
            return end - start

        def tempered(particles: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            start, end = ends(self._langevin.tame(particles), seed)
            return (
                -0.5 * tf.reduce_sum(particles**2, 1)
                + (1 - temperature) * start
                + temperature * end
            )

        state, info = smc.temper(
            smc.State.from_particles(self._members.read_value()),
            smc.Path(None, log_ratio, tempered_fn=tempered, stochastic=stochastic),
            make_kernel_fn=self._langevin,
            num_moves=settings.num_moves,
            num_final_moves=settings.num_final_moves,
            schedule=smc.AdaptiveSchedule(
                target_ess=settings.target_ess, max_stages=settings.max_stages, always_finish=True
            ),
            resample_threshold=settings.resample_threshold,
            seed=self._seeds(),
        )
        with require(info.ok, "diverged"):
            self._members.assign(tf.identity(state.particles))
        self._diagnostics["stages"].assign(tf.cast(info.num_stages, tf.float32))
        self._diagnostics["ess"].assign(info.conditional_ess[0])

    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        pass
