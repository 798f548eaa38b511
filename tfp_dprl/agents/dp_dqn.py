"""DP-DQN: Thompson sampling with a Dirichlet-process posterior over transitions."""

import math
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.agents import _measure
from tfp_dprl.agents._descent import ROWS_PER_FIT, STEPS_PER_CALL, TdDescent
from tfp_dprl.agents._loops import repeat
from tfp_dprl.agents._measure import Measure
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.agents.dp_settings import DpDqnSettings
from tfp_dprl.distributions import DirichletProcess
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.base_measures import BaseMeasure
from tfp_dprl.rl.scaling import value_range
from tfp_dprl.rl.states import SeenStates, States, UniformStates
from tfp_dprl.rl.store import Reader, Rows

tfd = tfp.distributions

_MIN_ATOMS = 100
_PRIOR_SHARE_IN_MAZES = 1e-3


class DpDqnAgent(EnsembleAgent):
    """Algorithm 2 of "Bayesian neural networks with Dirichlet process priors for RL".

    For each episode it draws a distribution over transitions from a Dirichlet-process
    posterior, fits the Q-network to that draw, and acts greedily on the fit. The members
    are its latest fits.

    `DpDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments.

    Args:
      base_measure: Where prior atoms come from: `rl.SeenStates`, `rl.OneHotStates`,
        `rl.BoxStates`, `rl.SpecStates`, a TFP distribution over observations, or a joint
        one over a dict with the fields of `rl.Transition`, in the rewards' own units.
    """

    _settings_type = DpDqnSettings
    _members_in_turn = True

    def __init__(
        self,
        *args: Any,
        base_measure: States | tfp.distributions.Distribution | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        settings = self._settings
        if base_measure is None:
            # A replay sample shows too little of what has been seen.
            from_store = settings.prior_states == "seen" and self._replay_size is None
            base_measure = SeenStates() if from_store else UniformStates()
        self._base_measure = BaseMeasure(
            base_measure,
            self.time_step_spec.observation,
            self._q,
            reward_mean=settings.prior_reward,
            reward_std=settings.prior_reward_std,
        )

    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Reader) -> None:
        """For each coming episode, draws a measure and fits the network to it."""
        settings = self._settings
        # Round a circle, the maximum over a network's errors would keep optimism alive for good.
        earned = self._value_range[1] / self._q.unit
        self._q.fades_above.assign(tf.where(self._q.is_maze, earned, math.inf))
        draws = tf.clip_by_value(episodes, 1, settings.num_members)
        steps = settings.steps_per_transition * tf.cast(tf.size(new_rows) / draws, tf.float32)
        steps = tf.cast(tf.clip_by_value(steps, settings.min_steps, settings.max_steps), tf.int32)

        def draw_and_fit(_: tf.Tensor) -> None:
            rows = self._store._rows(ROWS_PER_FIT, read, self._seeds())
            atoms = _MIN_ATOMS + _measure.count_revisited_states(rows) * self._q.num_actions
            measure = self._draw(rows, settings.truncation or atoms, self._seeds())
            # Against a part of the rows, the prior counts for the same part of itself.
            log_share = tf.cast(tf.math.log(tf.size(rows.ids) / self._store.size), tf.float32)
            self._fit(
                measure._replace(atom_log_weights=measure.atom_log_weights + log_share), steps
            )
            self._members.assign(tf.concat([self._descent.parameters(), self._members[:-1]], 0))

        repeat(draws, draw_and_fit)
        self.collect_policy._rewind()

    def _draw(self, rows: Rows, num_atoms: tf.Tensor | int, seed: tf.Tensor) -> Measure:
        """One draw from the posterior given `rows` (Eq. 15)."""
        settings = self._settings
        atoms_seed, weights_seed, balance_seed = _seeds.split(seed, 3)
        atoms, usable = self._base_measure.sample(num_atoms, rows, atoms_seed)
        self._limit_values(value_range(atoms, self._gamma) / self._q.unit)
        # Weights do not depend on atoms, so the process can be over row numbers, with -1 for
        # "an atom from the base measure", and no stored transition has to be read.
        prior = DirichletProcess(float(settings.concentration), tfd.Deterministic(-1), num_atoms)
        draw = prior.posterior(rows.ids, counts=rows.count).sample_factored(seed=weights_seed)
        log_total = tf.math.log(tf.reduce_sum(rows.count) + settings.concentration)
        of_rows, of_atoms = draw.data_log_weights + log_total, draw.prior_log_weights + log_total
        if not settings.random_weights:
            of_rows = tf.math.log(rows.count)
            of_atoms = tf.math.log(settings.concentration / tf.cast(num_atoms, tf.float32))
        measure = Measure(rows, of_rows, atoms, tf.where(usable, of_atoms, -math.inf))
        prior_mass = tf.reduce_sum(tf.exp(measure.atom_log_weights - log_total))
        self._diagnostics["prior_mass"].assign(prior_mass)
        if settings.loss == "literal":
            return measure
        # Circles would spread a tried pair's share of the prior to every state, undiminished.
        fading = tf.where(self._q.is_maze, math.log(_PRIOR_SHARE_IN_MAZES), 0.0)
        measure = measure._replace(atom_log_weights=measure.atom_log_weights + fading)
        if settings.estimate_reward_noise:
            measure = _measure.doubting_rewards(measure, self._q)
        return _measure.balanced(measure, self._q, settings.radius, balance_seed)

    def _fit(self, measure: Measure, steps: tf.Tensor) -> None:
        """Minimises the TD error under `measure` (Eq. 16), from where the last fit ended."""
        calls = (steps + STEPS_PER_CALL - 1) // STEPS_PER_CALL
        transitions, weights = _measure.minibatches(
            measure,
            (calls, STEPS_PER_CALL, self._settings.batch_size),
            self.time_step_spec.observation,
            self._seeds(),
        )
        repeat(calls, lambda call: self._descent.step(transitions(call), weights))

    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        """One step on the sample and on the prior atoms of the current episode's draw."""
        ids, keys = tf.range(tf.size(counts)), tr.state_keys(batch.observation)
        rows = Rows(ids, counts, keys, batch.action, batch.reward, lambda i: tr.take(batch, i))
        seed = _seeds.fold_in(self._seeds.state, self.collect_policy._num_draws)
        measure = self._draw(rows, self._settings.truncation or _MIN_ATOMS, seed)
        # Sampling has already weighted the data, and one row's weight could not be kept anyway.
        weights = tf.concat([counts, tf.exp(measure.atom_log_weights)], 0)
        both = tr.join([batch, measure.atoms], self.time_step_spec.observation)
        self._descent.step(both, tf.math.divide_no_nan(weights, tf.reduce_sum(weights))[None, None])
        # The newest member follows the fit, and stays as it is once the next draw begins.
        is_new = self._draw_number != self.collect_policy._num_draws
        older = tf.cond(is_new, lambda: self._members[:-1], lambda: self._members[1:])
        self._members.assign(tf.concat([self._descent.parameters(), older], 0))
        self._draw_number.assign(self.collect_policy._num_draws)
        self.collect_policy._rewind()

    def _build(self, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        initial = self._q.network.initial_parameters(settings.num_members, seed=seed)
        self._descent = TdDescent(
            self._q,
            initial[:1],
            optimizer,
            learning_rate=settings.learning_rate,
            gamma=self._gamma,
            target_period=settings.target_period,
        )
        self._draw_number = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._report("prior_mass")
        return initial
