"""DP-DQN: Thompson sampling with a Dirichlet-process posterior over transitions."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._graph import when
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.agents.dp_literal import ATOMS, LiteralDraws
from tfp_dprl.agents.dp_revised import RevisedDraws
from tfp_dprl.agents.dp_settings import DpDqnSettings
from tfp_dprl.distributions import BayesianBootstrap
from tfp_dprl.learning import deviations
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.learner import Sample
from tfp_dprl.learning.states import SeenStates, States
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View


class DpDqnAgent(EnsembleAgent):
    """Algorithm 2 of "Bayesian neural networks with Dirichlet process priors for RL".

    For each episode it draws random weights on the data and a share for the prior, and acts
    greedily on the values of that draw.

    `DpDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments.

    Args:
      base_measure: Where prior mass goes: `rl.SeenStates`, `rl.OneHotStates`, `rl.BoxStates`,
        `rl.SpecStates`, a TFP distribution over observations, or a joint one over a dict with
        the fields of `rl.Transition`, in the rewards' own units. By default everywhere, or
        under the other losses `rl.SeenStates()`. Or an `rl.Transition` from a simulator or an old
        system, whose rows are together worth `concentration` real ones. The constructor then
        stores and fits them, and they take the place of the prior's optimism.
      prior_actions: A TFP distribution over the actions of prior atoms, as the environment takes
        them; a draw beyond the bounds is dropped. By default they are uniform. With it,
        `base_measure` is by default `rl.SeenStates()`.
    """

    _settings_type = DpDqnSettings

    def __init__(
        self,
        *args: Any,
        base_measure: States | tr.Transition | tfp.distributions.Distribution | None = None,
        prior_actions: tfp.distributions.Distribution | None = None,
        **kwargs: Any,
    ) -> None:
        self._prior = lambda: (base_measure, prior_actions)  # They are not the agent's state.
        super().__init__(*args, **kwargs)

    def _prior_rows(self, settings: Any) -> tuple[tr.Transition, float] | None:
        rows, actions = self._prior()
        if not isinstance(rows, tr.Transition):
            return None
        self._refuse_memory("A base measure")
        if actions is not None:
            raise ValueError("This base_measure has actions itself; leave out prior_actions.")
        if settings.loss != "balanced" or self._replay_size or not settings.concentration:
            raise ValueError(
                "A Transition as base_measure needs a concentration above 0, the default loss, and "
                "no replay_size. Otherwise give a joint TFP distribution over its fields."
            )
        return rows, settings.concentration

    def _make_posterior(self, parts: Parts, seed: tf.Tensor) -> Posterior:
        settings, (states, actions) = parts.settings, self._prior()
        if states is not None or actions is not None or settings.loss != "balanced":
            self._refuse_memory("A base measure")
        if isinstance(states, tr.Transition):
            return DpDraws(parts, None, seed, is_optimistic=False)
        if states is None and settings.loss == "balanced" and actions is None:
            return DpDraws(parts, None, seed)
        base = BaseMeasure(
            SeenStates() if states is None else states,
            parts.spec,
            parts.encoder.actions,
            actions,
            reward_mean=settings.prior_reward,
            reward_std=settings.prior_reward_std,
        )
        kinds: Any = {"balanced": DpDraws, "literal": LiteralDraws, "revised": RevisedDraws}
        return kinds[settings.loss](parts, base, seed)


class DpDraws(Posterior):
    """A draw's value is a mean, plus a deviation, plus the prior's mass ahead times its price.

    The learner fits the first and the last, which all draws share. Here the deviations are drawn.

    Attributes:
      pulls: What the present weights on the data add to the normal equations of the counts' model.
    """

    members: deviations.DirichletDeviations

    def __init__(
        self, parts: Parts, base: BaseMeasure | None, seed: tf.Tensor, *, is_optimistic: bool = True
    ) -> None:
        settings, (learner_seed, exploration_seed) = parts.settings, _seeds.split(seed)
        self.exploration = parts.exploration(
            settings.prior_reward, exploration_seed, base, None if is_optimistic else 0.0
        )
        super().__init__(parts.learner(learner_seed, exploration=self.exploration), settings)
        self._base, values, counts = lambda: base, self.learner.values, self.exploration.counts
        self.members = deviations.DirichletDeviations(
            parts.encoder,
            min(settings.num_members, constants.PROBES),
            settings.num_members,
            values.target,
            values.average,
            counts,
        )
        self.pulls = tf.Variable(tf.transpose(self.members.shifts, [1, 0, 2]), trainable=False)
        self.diagnostics["prior_mass"] = tf.Variable(0.0, trainable=False)

    def update(self, data: View) -> None:
        learner = self.learner
        is_rescaled = learner.rescale(data)
        root = self.exploration.count(data, is_rescaled)
        sampler = learner.fit(data)
        self._fit_atoms(tf.cast(data.store.size, tf.float32), learner.num_steps(data))

        def redraw() -> None:
            rows, counts = sampler.cover(self._rows_in_a_draw, learner.seeds())
            self._draw_weights(data.read(rows), counts, data.store.priority.gather(rows))

        when(data.ended | is_rescaled, redraw)
        self._deviate(root)

    def update_from_sample(self, sample: Sample) -> None:
        def redraw(root: tf.Tensor) -> None:
            batch, weights = sample.first_steps()
            self._draw_weights(batch, weights * sample.size / tf.reduce_sum(weights), 1.0)
            self._deviate(root)

        self.learner.fit_sample(sample, redraw)
        self._fit_atoms(sample.size, 1.0)

    def _draw_weights(self, batch: tr.Transition, counts: tf.Tensor, leverage: Any) -> None:
        """Gives each member Dirichlet weights on rows that stand for `counts` transitions each."""
        settings, learner, encoder = self._settings, self.learner, self.learner.encoder
        if not settings.random_weights:
            return
        rows = tf.range(tf.size(counts))
        draw = BayesianBootstrap(rows).sample_factored(self.members.count, seed=learner.seeds())
        weights = tf.exp(draw.data_log_weights) * tf.cast(tf.size(rows), tf.float32)
        batch = batch._replace(reward=learner.limited(batch.reward, leverage))
        errors = learner.errors(learner.values.target, batch)[0][0]
        noise = tf.transpose((weights - 1) * tf.sqrt(counts) * errors)
        features = self.exploration.counts.features(encoder(batch.observation).vectors)
        noise = tf.ensure_shape(noise, [None, self.members.count])
        self.pulls.assign(deviations.pulls(features, encoder.actions.nearest(batch.action), noise))
        if settings.concentration:
            pooled = tf.norm(tf.cast(errors * tf.sqrt(counts / tf.reduce_sum(counts)), tf.float64))
            self.members.spreads.assign([tf.cast(pooled, tf.float32), learner.unseen_spread()])

    def _deviate(self, root: tf.Tensor) -> None:
        """Works out the members' deviations under the present counts."""
        typical = self.exploration.typical
        self.members.shifts.assign(deviations.solved(root, self.pulls))
        self.members.gain.assign(deviations.damping(typical))
        odds = (self.optimism.concentration if self.optimism else 0.0) * typical
        self.diagnostics["prior_mass"].assign(odds / (1 + odds))

    def _fit_atoms(self, size: tf.Tensor, steps: Any) -> None:
        """Atoms with rewards of their own are worth `concentration` rows, as in Eq. 16."""
        base, settings = self._base(), self._settings
        if base is not None and base.has_rewards and settings.concentration:
            atoms, usable = base.sample(
                settings.truncation or ATOMS, None, 1.0, self.learner.seeds()
            )
            share = steps * settings.concentration / (size + settings.concentration)
            self.learner.nudge(atoms, share * tf.cast(usable, tf.float32))

    @property
    def _rows_in_a_draw(self) -> int:
        return min(constants.DRAW_ROWS, self.learner.encoder.block_rows)
