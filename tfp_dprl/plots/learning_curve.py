"""Learning curves over episodes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike

from tfp_dprl.plots._axes import axes


def learning_curve(
    runs: Sequence[ArrayLike],
    *,
    ax: Axes | None = None,
    label: str | None = None,
    color: str | None = None,
    window: int | None = None,
) -> Axes:
    """Draws the mean over runs, a band of one standard error, and each run as a faint line.

    A single run is drawn over dots for its episodes. The mean and the band end with the
    shortest run: past that they would describe only the runs that were not stopped early.

    Args:
      runs: For each seed, one value per episode.
      ax: Where to draw. By default, a new figure.
      label: The curve's name in a legend.
      color: By default, the next of the axes' cycle.
      window: Each point is the mean of this many episodes up to it. By default, a twentieth
        of the longest run, and at most 100.
    """
    values = [np.asarray(run, float) for run in runs]
    if not values or any(run.ndim != 1 or not run.size for run in values):
        raise ValueError(
            "runs must hold one non-empty sequence of numbers per seed; for a single seed, "
            "pass [returns]."
        )
    if window is None:
        window = int(np.clip(max(map(len, values)) // 20, 1, 100))
    if window < 1:
        raise ValueError(f"window must be at least 1, got {window!r}.")
    ax = axes(ax)

    smooth = [pd.Series(run).rolling(window, min_periods=1).mean().to_numpy() for run in values]
    shared = np.stack([run[: min(map(len, smooth))] for run in smooth])
    episodes, mean = np.arange(1, shared.shape[1] + 1), shared.mean(0)
    (line,) = ax.plot(episodes, mean, label=label, color=color, linewidth=2, zorder=3)
    color = to_hex(line.get_color())
    if len(values) == 1:
        ax.plot(episodes, values[0], ".", color=color, alpha=0.25, markersize=3)
    else:
        error = shared.std(0, ddof=1) / np.sqrt(len(values))
        ax.fill_between(episodes, mean - error, mean + error, color=color, alpha=0.2, linewidth=0)
        for run in smooth:
            ax.plot(np.arange(1, len(run) + 1), run, color=color, alpha=0.35, linewidth=0.7)
    ax.set_xlabel("episode")
    ax.set_ylabel("return" if window == 1 else f"return (mean of last {window})")
    ax.grid(True, alpha=0.3)
    return ax
