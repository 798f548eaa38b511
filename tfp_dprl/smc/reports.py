"""A posterior sample under the model's names: as a table, or for ArviZ."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_dprl import _arviz
from tfp_dprl.smc import runs, weights
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.state import State

_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


def summary(state: State, info: Info) -> pd.DataFrame:
    """A row for each number of a particle, such as `beta[2]`: its mean, spread and quantiles.

    With several runs there is also the standard error of the mean, `mcse`, and `r_hat`. The
    table's `attrs` hold `log_evidence`, `log_evidence_error` and `ok`.
    """
    log_weights, num_runs = tf.cast(state.log_weights, tf.float64), info.num_runs
    tables = []
    for name, part in _named(state.particles):
        values = np.asarray(part, np.float64).reshape(len(part), -1)
        columns = {
            "mean": weights.mean(log_weights, values),
            "sd": weights.stddev(log_weights, values),
        }
        order = values.argsort(0)
        shares = np.cumsum(tf.nn.softmax(log_weights).numpy()[order], 0)
        for label, level in _QUANTILES.items():
            rows = np.take_along_axis(order, (shares >= level).argmax(0)[None], 0)
            columns[label] = np.take_along_axis(values, rows, 0)[0]
        if num_runs > 1:
            means = runs.run_means(log_weights, values, num_runs)
            columns["mcse"] = np.std(means, 0, ddof=1) / np.sqrt(num_runs)
            columns["r_hat"] = runs.r_hat(log_weights, values, num_runs)
        labels = [f"{name}{list(at) if at else ''}" for at in np.ndindex(*part.shape[1:])]
        tables.append(pd.DataFrame({k: np.asarray(v) for k, v in columns.items()}, labels))
    table = pd.concat(tables)
    table.attrs = _totals(state, info) | {"ok": bool(info.ok)}
    return table


def to_arviz(state: State, info: Info, row_log_likelihood_fn: Any = None) -> Any:
    """What ArviZ's `summary` and plots take, with a chain for each run. It needs `arviz`.

    ArviZ knows no weights, so uneven ones are resampled. Copies of one particle stay side by side,
    where ArviZ's effective sample size counts them as correlated.

    Args:
      state, info: As `sample` returned them.
      row_log_likelihood_fn: Maps the particles to `[particles, rows]`, for `loo` and `compare`.
    """
    log_weights = np.asarray(state.log_weights, np.float64).reshape(info.num_runs, -1)
    rows = np.stack([run * len(own) + weights.evened(own) for run, own in enumerate(log_weights)])
    terms = row_log_likelihood_fn and row_log_likelihood_fn(state.particles)
    result = _arviz.convert(dict(_named(state.particles)), terms, rows)
    result.posterior.attrs.update(_totals(state, info))
    return result


def _totals(state: State, info: Info) -> dict[str, Any]:
    return {
        "log_evidence": float(state.log_evidence),
        "log_evidence_error": float(info.log_evidence_error),
    }


def _named(particles: Any, name: str = "") -> Iterator[tuple[str, tf.Tensor]]:
    """Parts without a name are x0, x1 and so on, and a lone tensor is x."""
    if hasattr(particles, "_asdict"):
        particles = particles._asdict()
    if isinstance(particles, list | tuple):
        particles = {f"x{index}": part for index, part in enumerate(particles)}
    if not isinstance(particles, Mapping):
        yield name or "x", particles
        return
    for key, part in particles.items():
        yield from _named(part, f"{name}.{key}" if name else str(key))
