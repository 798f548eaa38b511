"""Pictures of draws from a Dirichlet process: their CDFs, and their weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tfp_dprl._checks import check_count
from tfp_dprl.plots._axes import axes
from tfp_dprl.plots._bands import central_band, check_levels, draw_bands

if TYPE_CHECKING:
    from tfp_dprl.distributions import DiscreteMeasure

_GRID_POINTS = 500
_OUTSIDE = 0.001


def cdf_bands(
    draws: "DiscreteMeasure",
    x: ArrayLike | None = None,
    *,
    levels: Sequence[float] = (0.5, 0.9),
    num_curves: int = 20,
    ax: Axes | None = None,
    label: str | None = None,
    color: str | None = None,
) -> Axes:
    """Draws the mean CDF, a pointwise credible band for each level, and some single CDFs.

    Args:
      draws: From `process.sample(n)`, with scalar atoms.
      x: Where to evaluate them. By default, a grid over all but 0.1% of each tail of each draw.
      levels: The probability that each band holds at each point.
      num_curves: Up to this many draws are also drawn as thin lines.
      ax: Where to draw. By default, a new figure.
      label: The mean's name in a legend.
      color: By default, the next of the axes' cycle.
    """
    check_levels(levels)
    check_count("num_curves", num_curves, low=0)
    _check_measure(draws, "draws", "process.sample(200)", rank=1)
    if x is None:
        low, high = float(np.min(draws.quantile(_OUTSIDE))), np.max(draws.quantile(1 - _OUTSIDE))
        margin = 0.02 * (high - low) or 1.0
        x = np.linspace(low - margin, high + margin, _GRID_POINTS)
    grid = np.asarray(x, float)
    if grid.ndim != 1 or not grid.size or not np.isfinite(grid).all():
        raise ValueError(f"x must be a non-empty vector of finite numbers, got {x!r:.60}.")
    grid = np.sort(grid)
    # As a list, the grid takes the atoms' own dtype.
    curves = np.asarray(draws.cdf(grid[:, None].tolist())).T
    bands = [central_band(curves, level) for level in levels]
    ax = axes(ax)
    color = draw_bands(ax, grid, curves.mean(0), bands, label=label, color=color, steps=True)
    ax.plot(
        grid, curves[:num_curves].T, drawstyle="steps-post", color=color, alpha=0.3, linewidth=0.5
    )
    ax.set_ylabel("cumulative probability")
    return ax


def stick_weights(
    draw: "DiscreteMeasure",
    *,
    by_atom: bool = False,
    log: bool = False,
    ax: Axes | None = None,
    label: str | None = None,
    color: str | None = None,
) -> Axes:
    """Draws a stem for each weight of one draw, in the order in which the stick was broken.

    Args:
      draw: From `process.sample()`.
      by_atom: Stand each stem at its atom, which must be a scalar, and not at its number.
      log: Use a logarithmic scale, and leave out the stems and the weights that are 0.
      ax: Where to draw. By default, a new figure.
      label: The weights' name in a legend.
      color: By default, the next of the axes' cycle.
    """
    _check_measure(draw, "draw", "process.sample()", rank=0)
    # In float64, since the small weights that a logarithmic scale is for underflow in float32.
    log_weights = np.asarray(draw.log_weights, float)
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    positions = np.arange(1, len(weights) + 1)
    if by_atom:
        if getattr(draw.atoms, "shape", None) != weights.shape:
            raise ValueError("by_atom needs scalar atoms. Leave it out to draw by number.")
        positions = np.asarray(draw.atoms)
    ax = axes(ax)
    (dots,) = ax.plot(positions, weights, ".", markersize=3, label=label, color=color)
    if log:
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.vlines(positions, 0, weights, color=dots.get_color(), linewidth=0.8)
    ax.set(xlabel="atom" if by_atom else "stick number", ylabel="weight")
    return ax


def _check_measure(measure: "DiscreteMeasure", name: str, example: str, *, rank: int) -> None:
    if not hasattr(measure, "atoms") or len(measure.batch_shape) != rank:
        kind = "a vector of drawn measures" if rank else "one drawn measure"
        raise ValueError(f"{name} must be {kind}, as from {example}; got {measure!s:.150}.")
