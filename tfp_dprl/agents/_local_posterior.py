"""What DP-DQN and SMC-DQN share: counts for the local prior, and a fit that bootstraps from it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import STEPS_PER_CALL
from tfp_dprl.agents._measure import Focus, Measure, minibatches
from tfp_dprl.agents._posterior import STEPS_ON_A_LOG, FittedPosterior
from tfp_dprl.agents._prior_share import PriorShare
from tfp_dprl.agents._settings import LocalPriorSettings
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat, when
from tfp_dprl.rl.data import Data, View
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.store import Rows, subsample
from tfp_dprl.rl.values import ValueModel

_SAMPLES_PER_DRAW = 8  # Replay steps between draws, so the oldest member is not far behind.

# A fit waits until the data have grown by this share, or by this many steps: less changes little.
_GROWTH_PER_FIT = 1 / 400
_LONGEST_WAIT = 1000


class LocalPosterior(FittedPosterior):
    """A posterior that makes a draw for each episode.

    Attributes:
      draw: The seed of the current episode's draw.
      share: The local prior's bookkeeping; None if the model has no local prior.
    """

    def __init__(
        self,
        model: ValueModel,
        scales: Scales,
        spec: Any,
        settings: LocalPriorSettings,
        seed: tf.Tensor,
        draw_seed: tf.Tensor,
    ) -> None:
        super().__init__(model, scales, spec, settings, seed)
        self.refit_period = settings.refit_period
        self.draw = _seeds.variable(draw_seed)
        self.share = None
        if isinstance(model, ValuesWithLocalPrior):
            self.share = PriorShare(model, settings.concentration)

    def is_due(self, data: Data) -> tf.Tensor:
        wait = tf.minimum(_GROWTH_PER_FIT * tf.cast(data.seen, tf.float32), _LONGEST_WAIT)
        return (tf.cast(data.waiting, tf.float32) >= wait) & (data.ended | self._has_batch(data))

    def _has_batch(self, data: Data) -> tf.Tensor:
        period = self._settings.refit_period * tf.cast(data.stream.num_environments, tf.int64)
        return data.waiting >= period

    def _redraw(self) -> None:
        self.draw.assign(tf.cast(self.seeds(), tf.int64))

    def _draw_seed(self) -> tf.Tensor:
        return _seeds.as_pair(self.draw)

    def _count(self, data: View) -> tf.Tensor:
        """Counts the new transitions. Says whether the inputs were rescaled, and all recounted."""
        share, store = self.share, data.store
        if share is None:
            return self._rescale_on_doubling(data)
        ids, _, times = tf.unique_with_counts(data.pending)
        meet = functools.partial(share.meet, directions=self.model.parts(self.members[:1]).drawn)
        data.in_blocks(ids, tf.cast(times, tf.float32), self._block_rows, meet)
        is_rescaled = self._rescale_on_doubling(data)
        ids = tf.range(tf.where(is_rescaled, store.size, 0))
        data.in_blocks(ids, store.counts(ids), self._block_rows, share.count)
        self._after_counting(lambda: data.rows(self.seeds()), is_rescaled)
        return is_rescaled

    def _count_sample(
        self, batch: tr.Transition, weights: tf.Tensor, size: tf.Tensor
    ) -> tuple[Rows, tf.Tensor, tf.Tensor]:
        """Counts a replay sample. Returns it as rows, whether the draw is new, and `drawn`."""
        is_rescaled, keep = self._observe_sample(batch, weights, size)
        is_new = is_rescaled | (self.fits % _SAMPLES_PER_DRAW == 0)
        rows = Rows.of(batch, weights * size / tf.cast(tf.size(weights), tf.float32))
        drawn = self.model.parts(self.members[:1]).drawn
        when(is_new, self._redraw)
        if self.share is None:
            return rows, is_new, drawn
        self.share.model.leverage.fade(keep)
        self.share.meet(batch, weights, drawn)
        when(is_new, lambda: self._after_counting(lambda: rows, is_rescaled))
        return (
            rows,
            is_new,
            tf.cond(is_new, lambda: self._drawn(size / self.sampled), lambda: drawn),
        )

    def _after_counting(self, rows: Callable[[], Rows], is_rescaled: tf.Tensor) -> None:
        """For a subclass that keeps counts of its own."""

    def _rescale(self, sample: tr.Transition) -> None:
        super()._rescale(sample)
        if self.share is not None:
            self.share.restart(self.model.vectors(sample.observation))

    def _drawn(self, factor: tf.Tensor | float) -> tf.Tensor:
        """What decides the current draw's local prior shares, with all counts times `factor`."""
        if self.share is None:
            return tf.zeros([1, 0])
        return self.share.model.draw(self._directions_seed(), factor)

    def _directions_seed(self) -> Any:
        return _seeds.fold_in(self._draw_seed(), 2)

    def _set_prior_value(self, value: tf.Tensor) -> None:
        if self.share is not None:
            self.share.model.prior_value.assign(value)
            graded, found = self.scales.returns.graded(), 1 - self.share.searching()
            self.share.model.restraint.assign(graded)
            self.descent.caution.assign(tf.maximum(found, graded))  # It would wear optimism down.
            self.descent.plenty.assign(tf.maximum(self.share.plenty(), graded))

    def _steps(self, transitions: tf.Tensor, most: int) -> tf.Tensor:
        """How many gradient steps so many new transitions call for."""
        steps = self._settings.steps_per_transition * tf.cast(transitions, tf.float32)
        return tf.minimum(tf.maximum(steps, self._settings.min_steps), most)

    def _fit(self, measure: Measure, drawn: tf.Tensor, data: View, steps: tf.Tensor) -> None:
        """Minimises the TD error under `measure`, from where the network stands."""
        if data.is_log:
            measure, steps = Measure(measure.rows, measure.row_weights), STEPS_ON_A_LOG
        read, calls = measure.rows.read, tf.cast(tf.math.ceil(steps / STEPS_PER_CALL), tf.int32)
        size, per_call = self._settings.batch_size, STEPS_PER_CALL
        if per_call * size > (self.model.block_rows or math.inf):  # Too large to hold at once.
            calls, per_call = calls * per_call, 1
        rows = measure.rows._replace(read=lambda ids: self.scales.limited(read(ids)))
        transitions, weights = minibatches(
            measure._replace(rows=rows),
            calls,
            per_call,
            size,
            self._focus(data, drawn),
            self._spec(),
            self.seeds(),
        )
        repeat(
            calls, lambda call: self.descent.step(transitions(call), weights, drawn, data.is_log)
        )

    def _focus(self, data: View, drawn: tf.Tensor) -> list[Focus]:
        """The transitions that a short fit would otherwise miss: the new and the rare."""
        settings = self._settings
        new = Focus(data.pending, tf.ones_like(data.pending), settings.new_share)
        focus = [] if data.is_log else [new]
        if self.share is not None and settings.rare_share:
            ids, _ = subsample(data.store.size, self._block_rows, self.seeds())
            # No new data will correct the values at a log's edge, so its rare rows always count.
            rarity = self.share.novelty if data.is_log else self.share.rarity
            weights = rarity(data.read(ids), data.store.counts(ids), drawn)
            focus.append(Focus(ids, weights, settings.rare_share))
        return focus
