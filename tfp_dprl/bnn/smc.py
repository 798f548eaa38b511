"""SMC-BNN: particles carried from the prior over weights to the posterior by tempering."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from tfp_dprl import _seeds, smc
from tfp_dprl._checks import check_count, check_size
from tfp_dprl.bnn._model import Model
from tfp_dprl.bnn._outcome import Outcome, prepare
from tfp_dprl.bnn._tempering import FINAL_SWEEPS, Data, Settings, Tempering
from tfp_dprl.bnn._weight_space import WeightSpace
from tfp_dprl.bnn.fit import Fit
from tfp_dprl.smc import weights

_VALUES_PER_MOVE = 300_000
# Rows that make up a share of all get this times that share of `num_final_moves`.
_MOVES_PER_SHARE = 4.0


def fit_smc(
    x: Any,
    y: Any,
    *,
    task: str | None = None,
    network: Any = None,
    noise: Any = None,
    likelihood: Any = None,
    exposure: str | int | None = None,
    offset: str | int | None = None,
    classes: Any = None,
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
    outcome = Outcome(task, noise, likelihood, exposure, offset, classes)
    model, inputs, targets = prepare(x, y, outcome, network)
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
    prior = smc.State.from_particles(points)
    return _condition(model, settings, prior, 0.0, (inputs, targets), 0, 0, seed, progress)


class SmcFit(Fit):
    """A `Fit` that keeps its data, and so can take more. Made by `fit_smc` and `load`."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        points: tf.Tensor,
        data: Data,
        info: dict[str, Any],
        log_weights: tf.Tensor | None = None,
    ) -> None:
        """Rows that came after the last moves show only in `log_weights`."""
        self._settings, self._data = settings, data
        self._state = smc.State.from_particles(points, log_weights=log_weights)
        rows = weights.evened(self._state.log_weights)
        members = WeightSpace(model, settings.prior_scale).decode(tf.gather(points, rows))
        super().__init__(model, *members, info, model.typical_noise(*members, data[0]))

    @property
    def log_evidence(self) -> float | None:
        """An estimate of log p(y | x), in y's units; None if any moves used minibatches."""
        return self.info["log_evidence"]

    def update(
        self, x: Any, y: Any, *, seed: _seeds.Seed | None = None, progress: bool = True
    ) -> "SmcFit":
        """Returns the posterior given these rows as well.

        The particles are reweighted. They move only once that leaves fewer than `target_ess` of
        them effective, and then in proportion to the rows that came since they last did.

        This fit is left as it is. The scaling of x and y, the categories and the classes stay
        those of the first data.
        """
        model, settings, state = self._model, self._settings, self._state
        new, num_seen = model.pair(x, y), len(self._data[0])
        model = model.admitting(*new)
        data = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), self._data, new)
        num_moved = num_seen - self.info.get("num_rows_since_move", 0)
        tempering = Tempering.of(model, settings, len(state.particles), len(data[0]))
        log_weights = state.log_weights + tempering.log_likelihood(state.particles, new)
        log_gain = float(special.logsumexp(log_weights))
        if not weights.ess(log_weights - log_gain) >= settings.target_ess:
            seed = _seeds.fold_in(_seeds.as_pair(seed), len(data[0]))
            so_far = self.log_evidence, data, num_seen, num_moved
            return _condition(model, settings, state, *so_far, seed, progress)
        info = self.info | {"num_stages": 0, "num_rows_since_move": len(data[0]) - num_moved}
        if self.log_evidence is not None:
            info["log_evidence"] += log_gain + model.y.log_jacobian(new[1])
        return SmcFit(model, settings, state.particles, data, info, log_weights)

    def _contents(self) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
        header, arrays = super()._contents()
        del arrays["parameters"]
        header["smc"] = dataclasses.asdict(self._settings)
        cloud = {"points": self._state.particles, "log_weights": self._state.log_weights}
        return header, arrays | cloud | {"x": self._data[0], "y": self._data[1]}


def _affordable_particles(model: Model, batch_size: int) -> int:
    values = batch_size * model.row_width + 2 * model.network.num_parameters
    return int(np.clip(_VALUES_PER_MOVE // values, 16, 512))


def _condition(
    model: Model,
    settings: Settings,
    state: smc.State,
    log_evidence: float | None,
    data: Data,
    num_seen: int,
    num_moved: int,
    seed: tf.Tensor,
    progress: bool,
) -> SmcFit:
    """Carries a sample from the posterior given the first `num_seen` rows to that given all.

    Its last moves saw the first `num_moved`.
    """
    num_rows = len(data[0])
    tempering = Tempering.of(model, settings, len(state.particles), num_rows)
    share = min(_MOVES_PER_SHARE * (1 - num_moved / num_rows), 1)
    least = min(settings.num_moves, settings.num_final_moves // FINAL_SWEEPS)
    length = max(int(share * settings.num_final_moves) // FINAL_SWEEPS, least)
    state, run = tempering(state, data, num_seen, length, seed, progress)
    if log_evidence is not None and tempering.batch_size is None:
        log_evidence += float(state.log_evidence) + model.y.log_jacobian(data[1][num_seen:])
    else:
        log_evidence = None
    # The driver resamples before every move, so the particles end with equal weights.
    points, num_replaced = _replace_stragglers(
        state.particles, tempering.log_likelihood(state.particles, data)
    )
    info = {
        "method": "smc",
        "log_evidence": log_evidence,
        "num_stages": int(run.num_stages),
        "met_ess_target": bool(run.met_ess_target),
        "num_replaced": num_replaced,
        "num_rows_since_move": 0,
    }
    return SmcFit(model, settings, points, data, info)


def _replace_stragglers(points: tf.Tensor, log_likelihood: tf.Tensor) -> tuple[tf.Tensor, int]:
    """Puts copies of the others in place of particles that the last moves left far behind.

    Under a posterior over d numbers the log-likelihood varies by about sqrt(d / 2). A particle
    many times that below the median is stuck on a plateau, and would swamp the others' spread.
    """
    margin = 10 + 5 * np.sqrt(points.shape[1])
    is_kept = np.asarray(log_likelihood) >= np.median(log_likelihood) - margin
    rows = np.resize(np.flatnonzero(is_kept), len(points))
    return tf.gather(points, rows), int(np.sum(~is_kept))
