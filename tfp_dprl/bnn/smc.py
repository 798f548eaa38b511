"""SMC-BNN: particles carried from the prior over weights to the posterior by tempering."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _seeds, smc
from tfp_dprl._checks import check_count, check_fraction, check_number, check_size
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._sweeps import Sweeps
from tfp_dprl.bnn._weight_space import WeightSpace
from tfp_dprl.bnn.fit import Fit

Data = tuple[tf.Tensor, tf.Tensor]

_FINAL_SWEEPS = 4
_EVEN_SWEEPS = 2  # The first of those are a burn-in. They come after the last reweighting.
_CURVATURE_ROWS = 128
_VALUES_PER_MOVE = 300_000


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
        check_count("num_final_moves", self.num_final_moves, low=_FINAL_SWEEPS)
        check_fraction("target_ess", self.target_ess)


def fit_smc(
    x: Any,
    y: Any,
    *,
    task: str | None = None,
    network: Any = None,
    noise: Any = None,
    prior_scale: float = 1.5,
    num_particles: int | None = None,
    batch_size: int | None = 128,
    num_moves: int | None = None,
    num_final_moves: int = 5000,
    max_stages: int = 60,
    target_ess: float = 0.5,
    exact_weights: bool = True,
    seed: _seeds.Seed | None = None,
    progress: bool = True,
) -> "SmcFit":
    """Algorithm 2 of the SMC paper, with its Langevin moves.

    Args:
      prior_scale: In standardised units, biases are normal with this standard deviation, and
        weights with this over the square root of their layer's inputs.
      num_particles: Posterior draws. By default from 16 to 512: more when a move is cheap.
      batch_size: Rows that a move sees; None for all. The result has a `log_evidence` only if
        that covers all the rows.
      num_moves: Langevin steps at each temperature. By default 30, or 120 if they see all the
        rows: the evidence depends on them.
      num_final_moves: Langevin steps at temperature 1.
      max_stages: A budget of temperatures. Where it forces steps longer than `target_ess`
        allows, the result's `info["met_ess_target"]` is False.
      target_ess: The fraction of the particles that each reweighting should leave effective.
      exact_weights: Reweight with all the rows. False uses a minibatch, as the paper does,
        which is cheaper and biases the weights.

    The other arguments are those of `fit_dp`.
    """
    model, inputs, targets = Model.prepare(x, y, task, network, noise)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    rows_per_move = min(batch_size or len(inputs), len(inputs))
    if num_moves is None:
        num_moves = 120 if rows_per_move == len(inputs) else 30
    settings = Settings(
        prior_scale=prior_scale,
        batch_size=batch_size,
        num_moves=num_moves,
        num_final_moves=num_final_moves,
        max_stages=max_stages,
        target_ess=target_ess,
        exact_weights=exact_weights,
    )
    space = WeightSpace(model, prior_scale)
    if num_particles is None:
        num_particles = _affordable_particles(model, rows_per_move)
    check_count("num_particles", num_particles, low=2)
    check_size(num_particles, space.size, "parameters")
    prior_seed, seed = _seeds.split(_seeds.as_pair(seed))
    points = tf.random.stateless_normal([num_particles, space.size], prior_seed)
    return _condition(space, settings, points, 0.0, (inputs, targets), 0, seed, progress)


class SmcFit(Fit):
    """A `Fit` that keeps its data, and so can take more. Made by `fit_smc` and `load`."""

    def __init__(
        self, model: Model, settings: Settings, points: tf.Tensor, data: Data, info: dict[str, Any]
    ) -> None:
        self._space = WeightSpace(model, settings.prior_scale)
        self._settings, self._points, self._data = settings, points, data
        members = self._space.decode(points)
        super().__init__(model, *members, info, model.typical_noise(*members, data[0]))

    @property
    def log_evidence(self) -> float | None:
        """An estimate of log p(y | x), in y's units; None if any moves used minibatches."""
        return self.info["log_evidence"]

    def update(
        self, x: Any, y: Any, *, seed: _seeds.Seed | None = None, progress: bool = True
    ) -> "SmcFit":
        """Returns the posterior given these rows as well, tempered from the present particles.

        This fit is left as it is. The scaling of x and y, the categories and the classes stay
        those of the first data.
        """
        new = self._model.pair(x, y)
        data = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), self._data, new)
        return _condition(
            self._space,
            self._settings,
            self._points,
            self.log_evidence,
            data,
            len(self._data[0]),
            _seeds.fold_in(_seeds.as_pair(seed), len(data[0])),
            progress,
        )

    def _contents(self) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        header, arrays = super()._contents()
        del arrays["parameters"]
        header["smc"] = dataclasses.asdict(self._settings)
        return header, arrays | {"points": self._points, "x": self._data[0], "y": self._data[1]}


def _affordable_particles(model: Model, batch_size: int) -> int:
    values = batch_size * model.row_width + 2 * model.network.num_parameters
    return int(np.clip(_VALUES_PER_MOVE // values, 16, 512))


def _condition(
    space: WeightSpace,
    settings: Settings,
    points: tf.Tensor,
    log_evidence: float | None,
    data: Data,
    num_seen: int,
    seed: tf.Tensor,
    progress: bool,
) -> SmcFit:
    """Carries `points` from the posterior given the first `num_seen` rows to that given all."""
    num_rows = len(data[0])
    batch_size = min(settings.batch_size or num_rows, num_rows)
    check_size(len(points), batch_size * space.model.row_width, "activations in a batch")
    is_new = tf.cast(tf.range(num_rows) >= num_seen, tf.float32)
    new = smc.Minibatched(
        space.log_likelihood, (data[0][num_seen:], data[1][num_seen:]), batch_size=batch_size
    )

    def batch(temperature: tf.Tensor, shape: list[int], seed: tf.Tensor) -> tuple[Data, tf.Tensor]:
        """Rows, and the weights by which their log-likelihoods add up to the tempered total."""
        size = shape[-1]
        powers = 1 + is_new * (temperature - 1)
        if size >= num_rows:
            return data, powers
        # Stratified in proportion to the powers: new rows come in as the temperature rises.
        old_mass, new_mass = num_seen, temperature * (num_rows - num_seen)
        share = (old_mass + new_mass) / size
        spots = (tf.range(float(size)) + tf.random.stateless_uniform(shape, seed)) * share
        spots = tf.where(spots < old_mass, spots, old_mass + (spots - old_mass) / temperature)
        rows = tf.minimum(tf.cast(spots, tf.int32), num_rows - 1)
        return (tf.gather(data[0], rows), tf.gather(data[1], rows)), tf.fill([size], share)

    def log_prob(
        points: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor, evenly: Any = False
    ) -> tf.Tensor:
        # Each particle has its own rows: shared noise would push the whole cloud one way.
        rows, weights = batch(temperature, [points.shape[0], batch_size], seed)
        log_likelihood = tf.reduce_sum(weights * space.log_likelihood(points, rows, evenly), -1)
        return space.log_prior(points) + log_likelihood

    def log_ratio(points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if settings.exact_weights or batch_size == num_rows:
            return new.exact(points)
        return new.estimate(points, seed)

    def make_kernel(_: Any, stage: smc.Stage) -> Sweeps:
        is_final = stage.temperature >= 1

        def target(points: tf.Tensor, cycle: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return log_prob(points, stage.temperature, seed, is_final & (cycle < _EVEN_SWEEPS))

        def curvature(points: tf.Tensor, cycle: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            batch_seed, seed = _seeds.split(seed)
            rows, weights = batch(stage.temperature, [_CURVATURE_ROWS], batch_seed)
            return space.curvature(points, rows, weights, seed, is_final & (cycle < _EVEN_SWEEPS))

        length = tf.where(is_final, settings.num_final_moves // _FINAL_SWEEPS, settings.num_moves)
        return Sweeps(
            target,
            curvature,
            length,
            steady=~is_final & (batch_size == num_rows),
            rows_per_batch_row=num_rows / batch_size,
            on_step=lambda: tf.numpy_function(advance, [length], []),
        )

    def advance(steps: np.ndarray) -> None:
        bar.update(int(steps))

    most_moves = (settings.max_stages - 1) * settings.num_moves + settings.num_final_moves
    with _descent.progress_bar(most_moves, "Tempering", progress) as bar:
        state, run = smc.temper(
            smc.State.from_particles(points),
            smc.Path(None, log_ratio, tempered_fn=log_prob),
            make_kernel_fn=make_kernel,
            num_moves=1,
            num_final_moves=_FINAL_SWEEPS,
            schedule=_Budget(target_ess=settings.target_ess, max_stages=settings.max_stages),
            progress=False,
            diagnose=False,
            seed=seed,
        )
    if log_evidence is not None and batch_size == num_rows:
        log_evidence += float(state.log_evidence) + space.model.y.log_jacobian(data[1][num_seen:])
    else:
        log_evidence = None
    # The driver resamples before every move, so the particles end with equal weights.
    whole = smc.Minibatched(space.log_likelihood, data, batch_size=batch_size)
    points, num_replaced = _replace_stragglers(state.particles, whole.exact(state.particles))
    info = {
        "method": "smc",
        "log_evidence": log_evidence,
        "num_stages": int(run.num_stages),
        "met_ess_target": bool(run.met_ess_target),
        "num_replaced": num_replaced,
    }
    return SmcFit(space.model, settings, points, data, info)


def _replace_stragglers(points: tf.Tensor, log_likelihood: tf.Tensor) -> tuple[tf.Tensor, int]:
    """Puts copies of the others in place of particles that the last moves left far behind.

    Under a posterior over d numbers the log-likelihood varies by about sqrt(d / 2). A particle
    many times that below the median is stuck on a plateau, and would swamp the others' spread.
    """
    margin = 10 + 5 * np.sqrt(points.shape[1])
    is_kept = np.asarray(log_likelihood) >= np.median(log_likelihood) - margin
    rows = np.resize(np.flatnonzero(is_kept), len(points))
    return tf.gather(points, rows), int(np.sum(~is_kept))


class _Budget(smc.AdaptiveSchedule):
    """Finishes within `max_stages` by raising the temperature at least geometrically.

    The equal steps of `always_finish` would skip the first orders of magnitude.
    """

    def _next_temperature(
        self, info: smc.Info, log_weights: tf.Tensor, log_ratio: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        chosen, _ = super()._next_temperature(info, log_weights, log_ratio)
        index, temperature = info.num_stages, info.temperature
        least = temperature ** (1 - 1 / tf.cast(self.max_stages - index, temperature.dtype))
        return tf.maximum(chosen, least), chosen >= least
