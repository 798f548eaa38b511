"""DP-DQN: Thompson sampling with a Dirichlet-process posterior over transitions."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import STEPS_PER_CALL, TdDescent, draw_by_weight
from tfp_dprl.agents._loops import repeat
from tfp_dprl.agents.base import EnsembleAgent, Settings
from tfp_dprl.distributions import DirichletProcess
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.base_measures import BaseMeasure
from tfp_dprl.rl.states import SeenStates, States, UniformStates
from tfp_dprl.rl.store import Rows

tfd = tfp.distributions

# A fit cannot look at more rows than this anyway, and the limit keeps its cost flat.
_ROWS_PER_DRAW = 16_384
_MIN_ATOMS = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class DpDqnSettings(Settings):
    num_members: int = 5
    concentration: float = 2.0
    truncation: int | None = None
    prior_reward: float = 2.0
    prior_reward_std: float = 0.3
    prior_states: str = "seen"
    loss: str = "balanced"
    random_weights: bool = True
    learning_rate: float = 1e-3
    batch_size: int = 128
    steps_per_transition: float = 2.0
    min_steps: int = 16
    max_steps: int = 400
    target_period: int = 4
    atom_rate: float = 1.0
    radius: float = 0.25
    replay_concentration: float = 25.0

    @classmethod
    def paper(cls) -> "DpDqnSettings":
        return cls(
            truncation=100,
            prior_reward=0.0,
            prior_reward_std=1.0,
            prior_states="uniform",
            loss="literal",
            normalize=False,
        )


class _Measure(NamedTuple):
    """One draw from the posterior: weights on stored rows, and weighted prior atoms."""

    rows: Rows
    row_weights: tf.Tensor
    atoms: tr.Transition
    atom_weights: tf.Tensor


class DpDqnAgent(EnsembleAgent):
    _settings_type = DpDqnSettings
    _members_in_turn = True

    def __init__(
        self, *args: Any, base_measure: States | tfd.Distribution | None = None, **kwargs: Any
    ) -> None:
        self._get_source = lambda: base_measure
        super().__init__(*args, **kwargs)

    def _build(self, observation_spec: Any, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        source = self._get_source()
        if source is None:
            source = SeenStates() if settings.prior_states == "seen" else UniformStates()
        self._base_measure = BaseMeasure(
            source,
            observation_spec,
            self._q,
            reward_mean=settings.prior_reward,
            reward_std=settings.prior_reward_std,
        )
        initial = self._q.network.initial_parameters(settings.num_members, seed=seed)
        self._descent = TdDescent(
            self._q,
            initial[:1],
            optimizer,
            learning_rate=settings.learning_rate,
            gamma=self._gamma,
            target_period=settings.target_period,
        )
        self._report("prior_mass")
        return initial

    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Callable[..., Any]) -> None:
        """Algorithm 2: for each coming episode, draw a measure and fit the network to it."""
        settings = self._settings
        draws = tf.clip_by_value(episodes, 1, settings.num_members)
        steps = settings.steps_per_transition * tf.cast(tf.size(new_rows) / draws, tf.float32)
        steps = tf.clip_by_value(tf.cast(steps, tf.int32), settings.min_steps, settings.max_steps)

        def draw_and_fit(_: tf.Tensor) -> None:
            rows = self._store.rows(_ROWS_PER_DRAW, read, self._seeds())
            share = tf.cast(tf.size(rows.ids) / self._store.size, tf.float32)
            self._fit(self._draw(rows, share, self._seeds()), steps)
            self._members.assign(tf.concat([self._descent.parameters(), self._members[:-1]], 0))

        repeat(draws, draw_and_fit)
        self.collect_policy._rewind()

    def _draw(self, rows: Rows, share: tf.Tensor, seed: tf.Tensor) -> _Measure:
        settings = self._settings
        weights_seed, atoms_seed = _seeds.split(seed)
        num_atoms = settings.truncation or self._num_atoms(rows)
        atoms, usable = self._base_measure.sample(num_atoms, rows, atoms_seed)
        process = DirichletProcess(settings.concentration, tfd.Deterministic(-1), num_atoms)
        draw = process.posterior(rows.ids, counts=rows.count).sample_factored(seed=weights_seed)
        log_total = tf.math.log(tf.reduce_sum(rows.count) + settings.concentration)
        row_weights = tf.exp(draw.data_log_weights + log_total)
        log_atoms = tf.where(usable, draw.prior_log_weights + log_total, -float("inf"))
        self._diagnostics["prior_mass"].assign(
            tf.reduce_sum(tf.exp(draw.prior_log_weights)) * share
        )
        if settings.loss == "literal":
            return _Measure(rows, row_weights, atoms, tf.exp(log_atoms) * share)
        actions = self._q.num_actions
        row_keys = rows.state_key * actions + tf.cast(rows.action, tf.int64)
        atom_keys = tr.state_keys(atoms.observation) * actions + tf.cast(atoms.action, tf.int64)
        keys, pair = tf.unique(tf.concat([row_keys, atom_keys], 0))
        log_expected = tf.concat([tf.math.log(rows.count), log_atoms], 0)
        top = tf.gather(tf.math.unsorted_segment_max(log_expected, pair, tf.size(keys)), pair)
        top = tf.maximum(top, tf.float32.min)
        totals = tf.gather(
            tf.math.unsorted_segment_sum(tf.exp(log_expected - top), pair, tf.size(keys)), pair
        )
        log_weights = tf.concat([tf.math.log(row_weights), log_atoms], 0)
        weights = tf.math.divide_no_nan(tf.exp(log_weights - top), totals)
        n = tf.size(rows.ids)
        x = self._q.feature_vectors(atoms.observation)
        if tf.is_tensor(x) and settings.radius:
            near = rows.read(self._store.rows(2048, rows.read, self._seeds()).ids)
            y = self._q.feature_vectors(near.observation)
            d = (
                tf.reduce_sum(x**2, 1)[:, None]
                + tf.reduce_sum(y**2, 1)
                - 2 * tf.matmul(x, y, transpose_b=True)
            )
            cov = tf.reduce_any(
                (d < settings.radius**2) & (atoms.action[:, None] == near.action), 1
            )
            return _Measure(
                rows,
                weights[:n],
                atoms,
                tf.where(cov, tf.minimum(tf.exp(log_atoms), weights[n:]), weights[n:]) * share,
            )
        return _Measure(rows, weights[:n], atoms, weights[n:] * share)

    def _num_atoms(self, rows: Rows) -> tf.Tensor:
        keys, state = tf.unique(rows.state_key)
        visits = tf.math.unsorted_segment_sum(rows.count, state, tf.size(keys))
        pairs = tf.reduce_sum(tf.cast(visits > 1, tf.float32)) * self._q.num_actions
        return _MIN_ATOMS + tf.cast(self._settings.atom_rate * pairs, tf.int32)

    def _fit(self, measure: _Measure, steps: tf.Tensor) -> None:
        size = self._settings.batch_size
        sizes = [size, max(size // 4, 1)]
        calls = (steps + STEPS_PER_CALL - 1) // STEPS_PER_CALL
        parts = (measure.row_weights, measure.atom_weights)
        rows, atoms = (
            draw_by_weight(weights, [calls, STEPS_PER_CALL, n], self._seeds())
            for weights, n in zip(parts, sizes, strict=True)
        )
        rows = tf.gather(measure.rows.ids, rows)
        masses = tf.stack([tf.reduce_sum(weights) for weights in parts])
        weights = tf.repeat(masses / tf.reduce_sum(masses) / sizes, sizes)
        weights = tf.broadcast_to(weights, [STEPS_PER_CALL, 1, sum(sizes)])
        order = tf.concat(
            [
                tf.reshape(tf.range(STEPS_PER_CALL * sizes[0]), [STEPS_PER_CALL, -1]),
                tf.reshape(tf.range(STEPS_PER_CALL * sizes[1]), [STEPS_PER_CALL, -1])
                + STEPS_PER_CALL * sizes[0],
            ],
            1,
        )

        def call(i: tf.Tensor) -> None:
            data = measure.rows.read(tf.reshape(rows[i], [-1]))
            prior = tr.take(measure.atoms, tf.reshape(atoms[i], [-1]))
            batch = tr.join([data, prior], self.time_step_spec.observation)
            self._descent.step(tr.take(batch, tf.reshape(order, [-1])), weights)

        repeat(calls, call)

    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        pass
