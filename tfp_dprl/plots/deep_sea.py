"""Pictures of Deep Sea: a value in each cell, and how learning time grows with the size."""

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from tfp_dprl.plots._axes import axes


def deep_sea_map(
    values: ArrayLike, *, ax: Axes | None = None, label: str | None = None, log: bool = False
) -> Axes:
    """Colours each cell that can be reached. The start is top left, the goal bottom right.

    Args:
      values: `[size, size]`, laid out like an observation.
      ax: Where to draw. By default, a new figure.
      label: For the colour bar.
      log: Use a logarithmic scale, on which cells with 0 are grey.
    """
    cells = np.asarray(values, float)
    if cells.ndim != 2 or cells.shape[0] != cells.shape[1] or not cells.size:
        raise ValueError(f"values must have the shape [size, size], got {list(cells.shape)}.")
    ax = axes(ax)
    reachable = np.tri(len(cells), dtype=bool)
    shown = reachable & (cells > 0) if log else reachable
    ax.imshow(np.ma.masked_array(cells, ~reachable), cmap=colors.ListedColormap(["0.85"]))
    norm = colors.LogNorm() if log and shown.any() else None
    image = ax.imshow(np.ma.masked_array(cells, ~shown), norm=norm, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    ax.set(xlabel="column", ylabel="row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    return ax


def episodes_to_solve(
    sizes: ArrayLike,
    episodes: ArrayLike,
    *,
    solved: ArrayLike | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    color: str | None = None,
) -> Axes:
    """Draws a dot for each solved run, a cross for each other, and a line through the medians.

    An unsolved run counts as never solved, so the line leaves out sizes at which at least
    half of the runs are.

    Args:
      sizes: One for each run.
      episodes: When each run was solved, or else when it stopped.
      solved: Whether each was. By default, all were.
      ax: Where to draw. By default, a new figure.
      label: The line's name in a legend.
      color: By default, the next of the axes' cycle.
    """
    x, y = np.asarray(sizes, float), np.asarray(episodes, float)
    done = np.ones(x.shape, bool) if solved is None else np.asarray(solved, bool)
    if x.ndim != 1 or not x.shape == y.shape == done.shape:
        raise ValueError(
            "sizes, episodes and solved must have one entry for each run, got the shapes "
            f"{list(x.shape)}, {list(y.shape)} and {list(done.shape)}."
        )
    ax = axes(ax)
    levels = np.unique(x)
    medians = [np.median(np.where(done, y, np.inf)[x == level]) for level in levels]
    (line,) = ax.plot(levels, np.ma.masked_invalid(medians), label=label, color=color)
    ax.plot(x[done], y[done], "o", color=line.get_color(), alpha=0.6, markersize=4)
    ax.plot(x[~done], y[~done], "x", color=line.get_color())
    ax.update_datalim([(x[0], 0)] if x.size else [])
    ax.set(xlabel="size", ylabel="episodes to solve")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.grid(True, alpha=0.3)
    return ax
