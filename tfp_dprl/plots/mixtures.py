"""A picture of a mixture's clusters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from tfp_dprl.plots._axes import axes

if TYPE_CHECKING:
    from tfp_dprl.mixtures import Mixture

_GRID_POINTS, _MOST_ROWS = 400, 5000


def clusters(
    mixture: "Mixture", columns: Sequence[int | str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draws up to 5,000 fitted rows, coloured by `labels`.

    One column is drawn as a histogram, with the predictive density if x had no other.

    Args:
      mixture: From `mixtures.fit`.
      columns: One or two, by name or position. By default the first two.
      ax: Where to draw. By default, a new figure.
    """
    values, counts = mixture._values, mixture._counts
    names = mixture._units.columns or [f"column {index}" for index in range(values.shape[1])]
    known: dict[int | str, int] = {name: index for index, name in enumerate(names)}
    known |= {index: index for index in range(len(names))}
    chosen: Sequence[int | str] = range(len(names))[:2] if columns is None else list(columns)
    if len(chosen) not in (1, 2) or not set(chosen) <= set(known):
        raise ValueError(f"columns must list one or two of {names!r:.200}, got {columns!r}.")
    places = [known[column] for column in chosen]
    counts = counts * ~np.isnan(values[:, places]).any(1)
    shown = np.flatnonzero(counts)
    shown = shown[:: len(shown) // (_MOST_ROWS + 1) + 1]
    colours, x = [f"C{label % 10}" for label in mixture.labels[shown]], values[:, places[0]]
    ax = axes(ax)
    ax.set_xlabel(names[places[0]], parse_math=False)
    if len(places) == 2:
        ax.scatter(x[shown], values[shown, places[1]], s=10, c=colours)
        ax.set_ylabel(names[places[1]], parse_math=False)
        return ax
    _, edges, _ = ax.hist(x[counts > 0], 40, weights=counts[counts > 0], density=True, color="0.85")
    ax.scatter(x[shown], np.zeros(len(shown)), s=150, c=colours, marker="|", clip_on=False)
    if len(names) == 1:
        margin = 0.1 * np.ptp(edges)
        grid = np.linspace(edges[0] - margin, edges[-1] + margin, _GRID_POINTS)
        ax.plot(grid, mixture.predictive().prob(grid), color="black")
    ax.set_ylabel("density")
    return ax
