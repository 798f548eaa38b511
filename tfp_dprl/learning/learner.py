"""Fits values to the data in either training loop. Every agent has one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds, _xla
from tfp_dprl._graph import repeat, require, when
from tfp_dprl.learning import optimism, windows
from tfp_dprl.learning.exploration import Exploration, own_leverage
from tfp_dprl.learning.fitted_values import FittedValues, by_time
from tfp_dprl.learning.returns import ReturnScale
from tfp_dprl.replay import sequences
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import Sampler, View
from tfp_dprl.replay.sequences import Sequences
from tfp_dprl.values.q_functions import Encoded, Encoder

STEPS_ON_A_LOG = 256  # Gradient steps in one update of `fit`.

# Replay samples count for this many passes over the buffer, so a rare row is met several times.
_PASSES_REMEMBERED = 8.0


class Sample(NamedTuple):
    """A batch from the user's replay buffer, which holds `size` frames."""

    sequences: Sequences
    size: tf.Tensor

    def first_steps(self) -> tuple[tr.Transition, tf.Tensor]:
        """The transition that starts each sequence, and its weight."""
        batch, count = self.sequences, tf.shape(self.sequences.reward)[1]
        # A boundary frame weighs nothing, but its observation could still move a scale.
        weight = batch.weight[0]
        rows = tf.where(weight > 0, tf.range(count), tf.argmax(weight, 0, tf.int32))
        here, ahead = (tr.take(batch.observation, rows + shift) for shift in (0, count))
        action, reward, discount = (tf.gather(x[0], rows) for x in batch[1:4])
        return tr.Transition(here, action, reward, discount, ahead), weight


class Learner(tf.Module):
    """Scales the inputs and the rewards, and fits `values` and the prior's mass ahead.

    Args:
      settings: The agent's.
      return_scale: The user's, if any.
      prior: Gives a fixed part of each member's values, to which `values` add.
      follows_rewards: Whether the rewards' moments follow the batches that are fitted.

    Attributes:
      given_scale: `return_scale`.
      rescale_at: The amount of data at which the inputs are next rescaled.
      sampled: The weight of all replay samples so far, each faded by its age.
    """

    def __init__(
        self,
        encoder: Encoder,
        values: FittedValues,
        exploration: Exploration | None,
        settings: Any,
        *,
        gamma: float,
        return_scale: float | None,
        prior: Callable[[Encoded], tf.Tensor] | None = None,
        follows_rewards: bool = True,
        seed: tf.Tensor,
    ) -> None:
        super().__init__()
        self.encoder, self.values, self.exploration = encoder, values, exploration
        self.returns, self.seeds = ReturnScale(gamma), _seeds.Stream(seed)
        self._settings, self.given_scale, self._prior = settings, return_scale, lambda: prior
        self._follows_rewards = follows_rewards
        self.rescale_at = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.sampled = tf.Variable(0.0, trainable=False)
        # XLA's batched matrix products are slower than TensorFlow's own.
        uses_xla = values.is_built_in and values.online.head[0].shape[0] == 1 and _xla.available()
        self._compiled = tf.function(self._step, autograph=False, jit_compile=uses_xla)

    def return_scale(self) -> tf.Tensor:
        """The unit in which priors are stated."""
        if self.given_scale is None and self._settings.normalize:
            return self.returns.value()
        return tf.constant(self.given_scale or 1.0, tf.float32)

    def unseen_spread(self) -> tf.Tensor:
        """The prior's deviation of a value of which nothing is known."""
        return constants.UNSEEN_SPREAD * tf.maximum(self.values.units[1], self.returns.moments[1])

    def limited(self, reward: tf.Tensor, leverage: Any) -> tf.Tensor:
        """The rewards as they are learnt from; see `ReturnScale.limited`."""
        if not self._settings.normalize:
            return reward
        return self.returns.limited(reward, leverage, self.values.units[1])

    def rescale(self, data: View) -> tf.Tensor:
        """Rescales the inputs if the data have doubled, and says whether they had."""
        is_due = self._has_doubled(data.seen, data.store.num_transitions)
        if self._settings.normalize:
            when(is_due, lambda: self._rescale(data.sample(self.encoder.block_rows, self.seeds())))
            if data.is_log:
                when(is_due | (data.new > 0), lambda: self._spare_confounders(data))
        return is_due

    def num_steps(self, data: View) -> tf.Tensor:
        """Of gradient descent, for the new data."""
        settings, seen = self._settings, tf.cast(data.seen, tf.float32)
        early = tf.minimum(constants.EARLY_STEPS / (1 + seen / constants.EARLY_ROWS), seen)
        steps = settings.steps_per_transition * tf.cast(data.new, tf.float32)
        steps = tf.maximum(steps, settings.min_steps or early)
        steps = tf.minimum(steps, settings.max_steps)
        return tf.constant(float(STEPS_ON_A_LOG)) if data.is_log else steps

    def fit(self, data: View, masks: Callable[[tf.Tensor], Any] | None = None) -> Sampler:
        """Makes `num_steps` on sequences from the store, and returns what sampled them.

        `masks` maps `[time, batch]` rows to each member's weight on them.
        """
        settings, store = self._settings, data.store
        sampler = Sampler(store, settings.rare_share if self.exploration else 0.0, data.worth)
        if self.exploration:
            self.exploration.note_rarest(sampler.priorities)
        self._note_size(tf.cast(store.size, tf.float32))
        is_recurrent = self.encoder.is_recurrent
        steps = max(constants.SEQUENCE, settings.lookahead)
        shape, starter = [steps + 1, settings.batch_size], sampler
        if is_recurrent:  # One gradient step stands for as many as have its rows.
            steps = max(constants.WINDOW * constants.WINDOWS // 128, 1)
            shape, starter = [constants.WINDOW + 1, constants.WINDOWS], windows.sampler(store)

        def one_batch(_: tf.Tensor) -> None:
            starts = starter.with_new(shape, settings.new_share, data.new, self.seeds())
            weights = starter.importance(starts, constants.IMPORTANCE)
            batch, rows = sequences.follow(store, starts, weights, data.by_position)
            leverage = self.step(batch, steps, data.is_log, masks(rows) if masks else None)
            if is_recurrent:
                windows.refresh(store, self.values.target, self._encoded(batch), batch, rows)
            if self.exploration:
                taken = tf.where(tf.reshape(batch.weight, [-1]) > 0)[:, 0]
                store.priority.scatter(*tr.take((tf.reshape(rows, [-1]), leverage), taken))

        repeat(tf.cast(tf.math.ceil(self.num_steps(data) / steps), tf.int32), one_batch)
        self.check()
        return sampler

    def fit_sample(
        self,
        sample: Sample,
        redraw: Callable[[tf.Tensor], None] | None = None,
        masks: tf.Tensor | None = None,
    ) -> None:
        """Follows the scales and the counts, and makes a gradient step.

        While a sample is a large share of the buffer it makes several, as `num_steps` does while
        data are few. Every few samples it publishes the counts, and calls `redraw` with their
        roots.
        """
        batch, weights = sample.first_steps()
        passes = tf.cast(tf.size(weights), tf.float32) / (sample.size + 1)
        keep = tf.exp(-passes / _PASSES_REMEMBERED)
        self.returns.observe(batch.reward, batch.discount, weights / _PASSES_REMEMBERED, keep)
        frames = tf.cast(tf.maximum(sample.size, 1), tf.int64)
        is_rescaled = self._has_doubled(frames, frames)
        if self._settings.normalize:
            when(is_rescaled, lambda: self._rescale(batch))
        self._note_size(sample.size)
        keep = tf.where(is_rescaled, 0.0, keep)
        self.sampled.assign(keep * self.sampled + tf.reduce_sum(weights))
        early = tf.clip_by_value(constants.EARLY_REPEATS * passes, 1, constants.SEQUENCE)
        steps = 1 if self._settings.min_steps else tf.cast(early, tf.int32)
        if exploration := self.exploration:
            exploration.count_sample(batch, weights, keep)

            def publish() -> None:
                root = exploration.publish_samples(batch, sample.size / self.sampled, is_rescaled)
                if redraw:
                    redraw(root)

            since = tf.cast(self.values.steps % constants.SEQUENCE, tf.int32)
            when(is_rescaled | (since < steps), publish)
        repeat(steps, lambda _: self.step(sample.sequences, 1, masks=masks))
        self.check()

    def step(
        self, batch: Sequences, steps: int, is_log: bool = False, masks: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Makes `steps` gradient steps on one batch. Returns the leverage at each of its steps."""
        encoded = self._encoded(batch)  # Outside XLA, since a splitter is user's code.
        return self._compiled(batch._replace(observation=()), encoded, steps, is_log, masks)

    def nudge(self, batch: tr.Transition, weights: tf.Tensor) -> None:
        """Makes one gradient step on transitions that are no data, and so move no scale."""
        fitted, steps = self.values, sequences.of_transitions(batch, weights)
        encoded = self.encoder(steps.observation)
        values = fitted.target.widened(encoded)
        target = fitted.targets(values, encoded.allowed, steps, self.returns.gamma)
        fitted.descend(encoded, steps.action, target, steps.weight, 1)

    def errors(
        self, values: Callable[[Encoded], tf.Tensor], batch: tr.Transition
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The one-step TD errors of `values`, and their values there; both `[members, batch]`."""
        actions = self.encoder.actions
        encoded = self.encoder(sequences.of_transitions(batch, batch.reward).observation)
        (here, ahead), allowed = tf.split(values(encoded), 2, 1), tf.split(encoded.allowed, 2)[1]
        taken, following = actions.at(here, batch.action), actions.highest(ahead, allowed)
        return batch.reward + self.returns.gamma * batch.discount * following - taken, taken

    def check(self) -> None:
        """Raises if the network has diverged."""
        require(
            tf.math.is_finite(self.values.units + tf.reduce_sum(self.values.online.head[-1])),
            "The Q-network diverged. Lower the learning rate, or keep normalize=True.",
        )

    def _encoded(self, batch: Sequences) -> Encoded:
        encoded = self.encoder(batch.observation)
        return windows.linked(encoded, batch) if self.encoder.is_recurrent else encoded

    def _note_size(self, rows: tf.Tensor) -> None:
        """By chance alone, all rows pull on a weight by this share of a minibatch's noise."""
        batch, strength = (
            self._settings.batch_size,
            constants.LASSO * bool(self._settings.weight_decay),
        )
        lasso = self.values.lasso.assign(strength * tf.sqrt(batch / (batch + rows)))
        if self.exploration and self.exploration.optimism:
            self.exploration.ahead.lasso.assign(lasso)

    def _step(
        self, batch: Sequences, encoded: Encoded, steps: int, is_log: bool, masks: Any
    ) -> tf.Tensor:
        fitted, exploration, gamma = self.values, self.exploration, self.returns.gamma
        actions, own = self.encoder.actions, tf.ones_like(batch.reward)
        if exploration:
            leverage = exploration.counts(encoded.vectors).leverage
            places = tf.reshape(actions.places(batch.action), [-1, actions.parts])
            own = tf.reshape(own_leverage(leverage[: tf.size(own)], places), tf.shape(own))
        batch = self._scaled(batch, own, steps)

        values, fixed, priors = fitted.target.widened(encoded), 0.0, None
        if (prior := self._prior()) is not None:
            values += (priors := prior(encoded))
            fixed = actions.at(by_time(priors, batch)[:, :-1], batch.action)
        if exploration and exploration.optimism:
            true = actions.narrowed(values, encoded.allowed, fitted.units[2])
            arguments = exploration.ahead, exploration.optimism, batch, encoded, true, leverage
            optimism.fit_mass_ahead(*arguments, gamma, steps)
        ranks = None
        if actions.parts > 1:
            ranks = fitted.average.widened(encoded) + (0.0 if priors is None else priors)
        target = fitted.targets(values, encoded.allowed, batch, gamma, ranks=ranks) - fixed
        weight = batch.weight if masks is None else masks * batch.weight
        fitted.fit(encoded, batch.action, target, weight, steps, is_log, priors)
        return tf.reshape(own, [-1])

    def _scaled(self, batch: Sequences, leverage: tf.Tensor, steps: int) -> Sequences:
        """Cuts wild rewards, and brings all that depends on the rewards' scale up to date."""
        returns, fitted, gap = self.returns, self.values, self._settings.action_gap
        if gap is None:  # In a bandit a gap would only enlarge the noise.
            is_factored = self.encoder.actions.parts > 1
            gap = constants.FACTORED_ACTION_GAP if is_factored else constants.ACTION_GAP
            gap = gap * returns.depth
            fitted.set_gap(gap / (1 + (fitted.noise / constants.GAP_NOISE) ** 2))
        else:
            fitted.set_gap(gap)
        if self._settings.normalize:
            batch = batch._replace(reward=self.limited(batch.reward, leverage))
            if self._follows_rewards:
                returns.follow(batch.reward, batch.weight, fitted.rate(steps))
            fitted.start_at(returns.horizon * returns.moments[0])
        if self.exploration:
            spread = fitted.units[1] if self.given_scale is None else 0.0
            self.exploration.set_prior(self.return_scale() + spread, returns.depth, gap)
        return batch

    def _rescale(self, sample: tr.Transition) -> None:
        self.encoder.rescale(sample.observation, sample.next_observation)

    def _spare_confounders(self, data: View) -> None:
        encoder = self.encoder
        rows = data.sample(encoder.block_rows, tf.constant([0, 0]))
        encoder.input_scale.spare_confounders(
            encoder(rows.observation).vectors, encoder.actions.places(rows.action)
        )

    def _has_doubled(self, seen: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
        """True once as much data has come as was `held` when this was last true.

        So the cost of rescaling and recounting all the data comes to a constant for each step.
        """
        is_due = seen >= self.rescale_at
        self.rescale_at.assign(tf.where(is_due, seen + held, self.rescale_at))
        return is_due
