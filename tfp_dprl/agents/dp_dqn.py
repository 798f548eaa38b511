"""DP-DQN: Thompson sampling with a Dirichlet-process posterior over transitions."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.agents._local_posterior import LocalPosterior
from tfp_dprl.agents._measure import Measure
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.agents.dp_settings import DpDqnSettings
from tfp_dprl.distributions import DirichletProcess
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat, when
from tfp_dprl.rl.base_measures import BaseMeasure
from tfp_dprl.rl.data import View
from tfp_dprl.rl.local_prior import DIRECTIONS, ValuesWithLocalPrior
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.states import SeenStates, States
from tfp_dprl.rl.store import Rows
from tfp_dprl.rl.values import ValueModel

tfd = tfp.distributions

_ATOMS = 100  # The paper's truncation.
_FIXED_DIRECTIONS = 32  # Without random weights: enough that luck at the start matters little.
_SUPPORT_BLOCKS = 8  # Of atoms, to map a base measure afresh: enough for thousands of states.


class DpDqnAgent(EnsembleAgent):
    """Algorithm 2 of "Bayesian neural networks with Dirichlet process priors for RL".

    For each episode it draws random weights on the data and a random share for the prior, fits
    the Q-network to that draw, and acts greedily on the fit. The members are its latest fits.

    `DpDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments.

    Args:
      base_measure: Where prior mass goes: `rl.SeenStates`, `rl.OneHotStates`, `rl.BoxStates`,
        `rl.SpecStates`, a TFP distribution over observations, or a joint one over a dict with
        the fields of `rl.Transition`, in the rewards' own units. By default everywhere, or
        under the literal loss `rl.SeenStates()`.
      prior_actions: A TFP distribution over the actions of prior atoms, as the environment takes
        them; a draw beyond the bounds is dropped. By default they are uniform. With it,
        `base_measure` is by default `rl.SeenStates()`.
    """

    _settings_type = DpDqnSettings

    def __init__(
        self,
        *args: Any,
        base_measure: States | tfp.distributions.Distribution | None = None,
        prior_actions: tfp.distributions.Distribution | None = None,
        **kwargs: Any,
    ) -> None:
        if base_measure is None and prior_actions is not None:
            base_measure = SeenStates()
        # Behind functions: they are not the agent's state.
        self._base_measure, self._prior_actions = lambda: base_measure, lambda: prior_actions
        super().__init__(*args, **kwargs)

    def _default_width(self, num_inputs: int) -> int:
        # Width makes values finer. With many inputs the first layer is most of a step's cost.
        return 128 if num_inputs <= 256 else 64

    def _make_model(self, *parts: Any, seed: tf.Tensor) -> ValueModel:
        settings = self._settings
        if settings.loss == "literal" or not settings.concentration:
            return ValueModel(*parts, plain=not settings.normalize)
        return ValuesWithLocalPrior(
            *parts,
            plain=not settings.normalize,
            num_directions=DIRECTIONS if settings.random_weights else _FIXED_DIRECTIONS,
            confined=self._base_measure() is not None,
            seed=seed,
        )

    def _make_posterior(self, model: Any, spec: Any, optimizer: Any, seed: tf.Tensor) -> "DpDraws":
        settings, source = self._settings, self._base_measure()
        if source is None and settings.loss == "literal":
            source = SeenStates()
        rewards = {"reward_mean": settings.prior_reward, "reward_std": settings.prior_reward_std}
        base = (
            None
            if source is None
            else BaseMeasure(source, spec, model.actions, self._prior_actions(), **rewards)
        )
        return DpDraws(model, self.scales, spec, settings, base, optimizer, seed)


class DpDraws(LocalPosterior):
    """Fits to draws from the posterior, the newest first."""

    def __init__(
        self,
        model: ValueModel,
        scales: Scales,
        spec: Any,
        settings: DpDqnSettings,
        base: BaseMeasure | None,
        optimizer: Any,
        seed: tf.Tensor,
    ) -> None:
        own_seed, network_seed, draw_seed = _seeds.split(seed, 3)
        super().__init__(model, scales, spec, settings, own_seed, draw_seed)
        self._base = base
        initial = model.network.initial_parameters(settings.num_members, seed=network_seed)
        self.descent = self._make_descent(initial[:1], optimizer, settings.weight_decay)
        members = self.descent.as_members(initial, tf.zeros([len(initial), model.num_drawn]))
        self.members = tf.Variable(members, trainable=False)
        self.diagnostics["prior_mass"] = tf.Variable(0.0, trainable=False)

    def update(self, data: View, episodes: tf.Tensor) -> None:
        """For each coming episode, draws a measure and fits the network to it.

        In mid-episode it fits the same draw again, to more data.
        """
        settings = self._settings
        is_rescaled = self._count(data)
        draws = tf.where(is_rescaled, settings.num_members, episodes)  # Old fits suit old scales.
        draws = tf.clip_by_value(draws, 1, settings.num_members)
        steps = self._steps(tf.size(data.pending) / draws, settings.max_steps)

        def draw_and_fit(i: tf.Tensor) -> None:
            when(data.ended | (i > 0), self._redraw)
            rows = data.rows(self.seeds())
            # Against a part of the rows, the prior counts for the same part of itself.
            part = tf.cast(tf.size(rows.ids) / data.store.size, tf.float32)
            measure, directions = self._measure(rows, part), self._drawn(1.0)
            self._fit(measure, directions, data, steps)  # Eq. 16.
            self._keep(directions, self.members[:-1])

        repeat(draws, draw_and_fit)

    def _measure(self, rows: Rows, prior_factor: tf.Tensor | float) -> Measure:
        """The current draw's weights on `rows`, and its prior atoms (Eq. 15)."""
        settings, (weights_seed, atoms_seed) = self._settings, _seeds.split(self._draw_seed())
        count = settings.truncation or _ATOMS
        # Weights do not depend on atoms, so the process can be over row numbers, with -1 for
        # "an atom from the base measure", and no stored transition has to be read.
        prior = DirichletProcess(float(settings.concentration), tfd.Deterministic(-1), count)
        total = tf.reduce_sum(rows.count) + settings.concentration
        of_rows, of_atoms = (
            rows.count / total,
            tf.fill([count], settings.concentration / count / total),
        )
        if settings.random_weights:
            draw = prior.posterior(rows.ids, counts=rows.count).sample_factored(seed=weights_seed)
            of_rows, of_atoms = tf.exp(draw.data_log_weights), tf.exp(draw.prior_log_weights)
        self.diagnostics["prior_mass"].assign(tf.reduce_sum(of_atoms))
        value = settings.prior_reward * self.scales.return_scale()
        self._set_prior_value(value)
        if self._base is None:
            self._follow_scales([value, value])
            return Measure(rows, of_rows)
        atoms, usable = self._base.sample(count, rows, self.scales.return_scale(), atoms_seed)
        worth = tf.math.divide_no_nan(atoms.reward, 1 - self.scales.gamma * atoms.discount)
        self._follow_scales([tf.reduce_min(worth), tf.maximum(tf.reduce_max(worth), value)])
        return Measure(rows, of_rows, atoms, tf.where(usable, prior_factor * of_atoms, 0.0))

    def _directions_seed(self) -> Any:
        return super()._directions_seed() if self._settings.random_weights else (0, 0)

    def update_from_sample(self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor) -> None:
        """One step on the sample. The newest member follows it, and every few steps is kept."""
        rows, is_new, directions = self._count_sample(batch, weights, size)
        measure, batch = self._measure(rows, 1.0), self.scales.limited(batch)
        # Sampling has already weighted the data, and one row's weight could not be kept anyway.
        shares = rows.count / tf.reduce_sum(rows.count)
        if measure.atoms is not None:
            batch = tr.join([batch, measure.atoms], self._spec())
            shares = tf.concat(
                [shares * tf.reduce_sum(measure.row_weights), measure.atom_weights], 0
            )
        self.descent.step(batch, shares[None, None], directions)
        self._keep(directions, tf.cond(is_new, lambda: self.members[:-1], lambda: self.members[1:]))

    def _keep(self, directions: tf.Tensor, older: tf.Tensor) -> None:
        self.members.assign(tf.concat([self.descent.members(directions), older], 0))
        self.fits.assign_add(1)

    def _after_counting(self, rows: Callable[[], Rows], is_rescaled: tf.Tensor) -> None:
        """Shows the local prior where the base measure has mass: more so after a restart."""
        base, share = self._base, self.share
        if base is None or share is None:
            return
        seen = rows()

        def extend(_: tf.Tensor) -> None:
            atoms, usable = base.sample(self._block_rows, seen, 1.0, self.seeds())
            share.extend_support(atoms, usable, self.seeds())

        repeat(tf.where(is_rescaled, _SUPPORT_BLOCKS, 1), extend)
