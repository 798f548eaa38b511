"""The predictions of a supervised fit along one input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from tfp_dprl._checks import check_count
from tfp_dprl.plots._axes import axes
from tfp_dprl.plots._bands import central_band, check_levels, draw_bands

if TYPE_CHECKING:
    from tfp_dprl.bnn import Fit


def predictive_bands(
    fit: "Fit",
    x: Any,
    *,
    levels: Sequence[float] = (0.5, 0.9),
    with_noise: bool = True,
    num_functions: int = 0,
    column: int | str | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    color: str | None = None,
) -> Axes:
    """Draws the mean prediction along `x`, inside a central band for each level.

    Args:
      fit: A regression of one column, from `bnn`.
      x: Where to predict, in the form that was fitted and in any order.
      levels: The probability that each band holds.
      with_noise: Whether the bands are for a new y, or for the function alone.
      num_functions: Up to this many members are also drawn as thin lines.
      column: If x has several, the position or name of the one on the horizontal axis.
      ax: Where to draw. By default, a new figure.
      label: The mean's name in a legend.
      color: By default, the next of the axes' cycle.
    """
    check_levels(levels)
    check_count("num_functions", num_functions, low=0)
    functions = np.asarray(fit.functions(x))
    if fit.classes is not None or functions.shape[-1] != 1:
        raise ValueError(
            "predictive_bands needs a regression of one column. For classes or several outputs, "
            "plot a slice of fit.functions(x)."
        )
    positions = _positions(x, column)
    order = np.argsort(positions)
    functions = functions[..., 0]
    bands = [
        np.array(fit.interval(x, level) if with_noise else central_band(functions, level))[:, order]
        for level in levels
    ]
    ax = axes(ax)
    positions, functions = positions[order], functions[:, order]
    color = draw_bands(ax, positions, functions.mean(0), bands, label=label, color=color)
    # Neighbouring members may be successive states of one chain.
    shown = np.linspace(0, len(functions) - 1, min(num_functions, len(functions))).astype(int)
    ax.plot(positions, functions[shown].T, color=color, alpha=0.5, linewidth=0.6)
    return ax


def _positions(x: Any, column: int | str | None) -> np.ndarray:
    table = np.asarray(x).reshape(len(x), -1)
    names, width = list(getattr(x, "columns", ())), table.shape[1]
    if column is None and width == 1:
        column = 0
    elif isinstance(column, str) and column in names:
        column = names.index(column)
    if not isinstance(column, int | np.integer) or not -width <= column < width:
        raise ValueError(
            f"x has {width} columns: column must be the position or name of the one to draw "
            f"along, got {column!r}."
        )
    return table[:, column].astype(float)
