"""The graph that tempers new rows into a cloud of networks. A fit and its updates share it."""

import dataclasses
import itertools
import warnings
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl import _graph, _seeds, smc
from tfp_dprl._checks import check_count, check_fraction, check_number, check_size
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._sweeps import Sweeps
from tfp_dprl.bnn._weight_space import WeightSpace

Data: TypeAlias = tuple[tf.Tensor, tf.Tensor]

FINAL_SWEEPS = 4
_EVEN_SWEEPS = 2  # The first of those are a burn-in. They come after the last reweighting.
_CURVATURE_ROWS = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `fit_smc` that `update` uses again."""

    prior_scale: float
    batch_size: int | None
    num_moves: int
    num_final_moves: int
    max_stages: int
    target_ess: float
    exact_weights: bool

    def __post_init__(self) -> None:
        check_number("prior_scale", self.prior_scale, positive=True)
        check_count("num_moves", self.num_moves)
        check_count("max_stages", self.max_stages)
        check_count("num_final_moves", self.num_final_moves, low=FINAL_SWEEPS)
        check_fraction("target_ess", self.target_ess)


class Tempering:
    """Takes any number of rows. A `batch_size` of None means that moves see them all."""

    def __init__(self, model: Model, settings: Settings, batch_size: int | None) -> None:
        self._space = WeightSpace(model, settings.prior_scale)
        self._settings, self.batch_size = settings, batch_size
        self._run = tf.function(self._temper, autograph=False)
        self._terms = tf.function(
            lambda x, rows: self._space.log_likelihood(x, rows), autograph=False
        )
        self._bars: dict[int, Any] = {}
        self._tickets = itertools.count()

    @staticmethod
    def of(model: Model, settings: Settings, num_particles: int, num_rows: int) -> "Tempering":
        size = min(settings.batch_size or num_rows, num_rows)
        check_size(num_particles, size * model.row_width, "activations in a batch")
        return _shared(model, settings, None if size == num_rows else size)

    def __call__(
        self, state: smc.State, data: Data, num_seen: int, length: int, seed: Any, progress: bool
    ) -> tuple[smc.State, smc.Info]:
        """Brings in the rows from `num_seen` on. `length` is that of each of the final sweeps."""
        settings, ticket = self._settings, next(self._tickets)
        numbers = tf.constant([num_seen, length, ticket])
        run = self._run.get_concrete_function(state, _descent.any_length(data), numbers, seed)
        most = (settings.max_stages - 1) * settings.num_moves + FINAL_SWEEPS * length
        try:
            with _descent.progress_bar(most, "Tempering", progress) as self._bars[ticket]:
                state, info = run(state, data, numbers, seed)
        finally:
            del self._bars[ticket]
        for message in info._warnings():
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return state, info

    def log_likelihood(self, points: tf.Tensor, data: Data) -> np.ndarray:
        """Each particle's total."""
        terms = self._terms.get_concrete_function(points, _descent.any_length(data))
        size = max(self._space.model.values_per_chunk // len(points), 1)
        chunks = (tuple(x[i : i + size] for x in data) for i in range(0, len(data[0]), size))
        return np.sum([np.sum(terms(points, chunk), 1) for chunk in chunks], 0)

    def _temper(
        self, state: smc.State, data: Data, numbers: tf.Tensor, seed: tf.Tensor
    ) -> tuple[smc.State, smc.Info]:
        space, settings, batch_size = self._space, self._settings, self.batch_size
        (num_seen, final_length, ticket), num_rows = tf.unstack(numbers), tf.shape(data[0])[0]
        old_mass, all_mass = tf.cast(num_seen, tf.float32), tf.cast(num_rows, tf.float32)
        new_rows = data[0][num_seen:], data[1][num_seen:]

        def batch(temperature: tf.Tensor, shape: list[int], seed: tf.Tensor) -> tuple[Data, Any]:
            """Rows, and the weight by which their log-likelihoods add up to the tempered total."""
            # Stratified in proportion to the powers: new rows come in as the temperature rises.
            mass = old_mass + temperature * (all_mass - old_mass)
            spots = tf.cast(_seeds.stratified(shape, seed), tf.float32) * mass
            spots = tf.where(spots < old_mass, spots, old_mass + (spots - old_mass) / temperature)
            rows = tf.minimum(tf.cast(spots, tf.int32), num_rows - 1)
            return (tf.gather(data[0], rows), tf.gather(data[1], rows)), mass / shape[-1]

        def log_prob(
            points: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor, evenly: Any = False
        ) -> tf.Tensor:
            if batch_size is None:
                rows, weights = data, tf.where(tf.range(num_rows) < num_seen, 1.0, temperature)
            else:
                # Each particle has its own rows: shared noise would push the whole cloud one way.
                rows, weights = batch(temperature, [points.shape[0], batch_size], seed)
            terms = weights * space.log_likelihood(points, rows, evenly)
            return space.log_prior(points) + tf.reduce_sum(terms, -1)

        def log_ratio(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            if batch_size is None:
                return tf.reduce_sum(space.log_likelihood(points, new_rows), -1)
            new = smc.Minibatched(space.log_likelihood, new_rows, batch_size=batch_size)
            return new.exact(points) if settings.exact_weights else new.estimate(points, seed)

        def advance(ticket: np.ndarray, steps: np.ndarray) -> None:
            self._bars[int(ticket)].update(int(steps))

        def make_kernel(_: Any, stage: smc.Stage) -> Sweeps:
            is_final = stage.temperature >= 1

            def is_even(cycle: tf.Tensor) -> tf.Tensor:
                # After a few more rows the networks have nothing left to learn in a burn-in.
                is_whole = final_length == settings.num_final_moves // FINAL_SWEEPS
                return is_final & is_whole & (cycle < _EVEN_SWEEPS)

            def target(points: tf.Tensor, cycle: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
                return log_prob(points, stage.temperature, seed, is_even(cycle))

            def curvature(points: tf.Tensor, cycle: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
                batch_seed, seed = _seeds.split(seed)
                rows, weight = batch(stage.temperature, [_CURVATURE_ROWS], batch_seed)
                return space.curvature(points, rows, weight, seed, is_even(cycle))

            length = tf.where(is_final, final_length, settings.num_moves)
            is_short = ~is_final | (final_length <= settings.num_moves)
            return Sweeps(
                target,
                curvature,
                length,
                steady=is_short & (batch_size is None),
                rows_per_batch_row=1.0 if batch_size is None else all_mass / batch_size,
                on_step=lambda: tf.numpy_function(advance, [ticket, length], []),
            )

        return smc.temper(
            state,
            smc.Path(None, log_ratio, tempered_fn=log_prob),
            make_kernel_fn=make_kernel,
            num_moves=1,
            num_final_moves=FINAL_SWEEPS,
            # Equal steps would skip the first orders of magnitude.
            schedule=smc.AdaptiveSchedule(
                target_ess=settings.target_ess,
                max_stages=settings.max_stages,
                always_finish="geometric",
            ),
            progress=False,
            diagnose=False,
            seed=seed,
        )


_shared = _graph.shared(Tempering)
