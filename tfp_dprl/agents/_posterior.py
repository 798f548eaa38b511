"""What an agent asks of its posterior, and what those that fit by gradient descent share."""

import abc
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import TargetRule, TdDescent
from tfp_dprl.agents._settings import Settings
from tfp_dprl.rl import inputs
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import when
from tfp_dprl.rl.data import Data, View
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.values import ValueModel

STEPS_ON_A_LOG = 256  # Gradient steps in one update of `fit`.

_MAX_BLOCK_ROWS = 2048  # Enough for a range that one entry in 700 exceeds.
_MAX_BLOCK_ENTRIES = 2**22  # Wide observations get fewer rows, to bound time and memory.

# Replay samples count for this many passes over the buffer, so a rare row is met several times.
_PASSES_REMEMBERED = 8.0

# The less a transition changes the state, the less its actions differ, and the more their gaps need
# widening. Elsewhere a wide gap would mostly enlarge the noise in the targets.
_NARROWEST_GAP, _WIDEST_GAP = 0.5, 0.75
# So too, the longer it takes until anything happens: a reward, a cost or an end. But not where
# steps are short: those are joined, so their actions differ by that much more already.
_PER_EVENT, _WIDEST_QUIET_GAP = 8.0, 0.9

_SILENT_SHARE = 0.05  # Of steps. With fewer that bring nothing, the prior need not size the unit.


class Posterior(tf.Module, abc.ABC):
    """Members that learn from transitions. Both training loops feed the same one.

    Attributes:
      model: Gives the members' values.
      members: `[members, parameters]`.
      fits: Counts their updates.
      diagnostics: Scalars for `LossInfo.extra`.
      refit_period: See `ThompsonPolicy`.
      log_weights: By which policies draw and average the members, if they differ.
    """

    members: tf.Variable
    refit_period: int | None = None
    log_weights: tf.Variable | None = None

    def __init__(self, model: ValueModel, scales: Scales, spec: Any, seed: tf.Tensor) -> None:
        super().__init__()
        self.model, self.scales, self.seeds = model, scales, _seeds.Stream(seed)
        self.fits = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.diagnostics = {"return_scale": tf.Variable(scales.return_scale(), trainable=False)}
        self._spec = lambda: spec  # Behind a function, so that checkpoints do not track the nest.
        entries = inputs.vector_size(model.actions.input_spec)
        self._block_rows = min(_MAX_BLOCK_ROWS, max(_MAX_BLOCK_ENTRIES // entries, 64))

    def is_due(self, data: Data) -> tf.Tensor:
        """Whether to call `update` now."""
        return data.ended.read_value()

    @abc.abstractmethod
    def update(self, data: View, episodes: tf.Tensor) -> None:
        """Learns from the store. `episodes` is how many ended in the last chunk."""

    @abc.abstractmethod
    def update_from_sample(self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor) -> None:
        """Makes one step on a weighted sample from a replay buffer of `size` frames."""


class FittedPosterior(Posterior):
    """A posterior whose members come from `TdDescent`.

    Attributes:
      sampled: The weight of all replay samples so far, each faded by its age.
    """

    descent: TdDescent

    def __init__(
        self, model: ValueModel, scales: Scales, spec: Any, settings: Any, seed: tf.Tensor
    ) -> None:
        super().__init__(model, scales, spec, seed)
        self._settings = settings
        self.sampled = tf.Variable(0.0, trainable=False)

    def _make_descent(
        self, initial: tf.Tensor, optimizer: Any, weight_decay: float = 0
    ) -> TdDescent:
        settings: Settings = self._settings
        gap = _NARROWEST_GAP if settings.action_gap is None else settings.action_gap
        rule = TargetRule(self.scales.gamma, settings.target_period, settings.target_rate, gap)
        return TdDescent(
            self.model,
            initial,
            optimizer,
            learning_rate=settings.learning_rate,
            weight_decay=weight_decay,
            rule=rule,
            unit=float(self.scales.return_scale()),
        )

    def _rescale_on_doubling(self, data: View) -> tf.Tensor:
        """Rescales the inputs if it is time, and says whether it was."""
        is_due = self.scales.has_doubled(data.seen, data.store.num_transitions)
        when(is_due, lambda: self._rescale(data.sample(self._block_rows, self.seeds())))
        return is_due

    def _observe_sample(
        self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Updates the scales. Returns whether inputs were rescaled, and how much samples faded."""
        keep = tf.exp(-tf.cast(tf.size(weights), tf.float32) / (_PASSES_REMEMBERED * (size + 1)))
        self.scales.returns.observe_sample(batch, weights / _PASSES_REMEMBERED, keep)
        frames = tf.cast(tf.maximum(size, 1), tf.int64)
        is_due = self.scales.has_doubled(frames, frames)
        when(is_due, lambda: self._rescale(batch))
        self.sampled.assign(tf.where(is_due, 0.0, keep * self.sampled) + tf.reduce_sum(weights))
        return is_due, keep

    def _rescale(self, sample: tr.Transition) -> None:
        seen, later = map(
            self.model.actions.network_input, (sample.observation, sample.next_observation)
        )
        if self._settings.normalize:
            self.model.rescale(seen, later)
        self.model.input_scale.measure(seen)
        # With several parts a wider gap is unstable: lowering one choice raises the others.
        if self._settings.action_gap is None and self.model.actions.parts == 1:
            stride = self.model.input_scale.stride(seen, later)
            events = tf.cast((sample.reward != 0) | (sample.discount == 0), tf.float32)
            by_stride = tf.clip_by_value(1 - stride, _NARROWEST_GAP, _WIDEST_GAP)
            by_events = tf.minimum(1 - _PER_EVENT * tf.reduce_mean(events), _WIDEST_QUIET_GAP)
            is_short = by_stride > _NARROWEST_GAP
            self.descent.gap.assign(tf.where(is_short, by_stride, tf.maximum(by_stride, by_events)))

    def _follow_scales(self, prior_values: Any) -> None:
        """Sets the targets' limits and the network's unit, given the prior's extreme values."""
        scales, (low, high) = self.scales, tf.unstack(self.scales.value_range())
        self.diagnostics["return_scale"].assign(scales.return_scale())
        if self._settings.clip_targets:
            low, high = tf.minimum(low, prior_values[0]), tf.maximum(high, prior_values[1])
            self.descent.limits.assign([low, high])
        if self._settings.normalize:
            prior = tf.abs(prior_values[1])
            if self.model.is_affine:  # Rewards at every step spread the targets enough.
                prior *= tf.minimum(scales.returns.silence() / _SILENT_SHARE, 1.0)
            largest = tf.maximum(prior, scales.returns.largest_reward())
            self.descent.adapt_unit(tf.where(largest > 0, largest, 1.0))
