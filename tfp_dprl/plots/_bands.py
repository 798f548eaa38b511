"""A curve inside nested bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex


def check_levels(levels: Any) -> None:
    values = np.asarray(levels)
    if values.ndim != 1 or values.dtype.kind != "f" or not np.all((values > 0) & (values < 1)):
        raise ValueError(
            f"levels must be a list of probabilities between 0 and 1, such as [0.9]; got {levels}."
        )


def central_band(curves: np.ndarray, level: float) -> np.ndarray:
    """`[2, points]`: at each point, the bounds of the middle `level` of `[curves, points]`."""
    return np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)


def draw_bands(
    ax: Axes,
    x: np.ndarray,
    center: np.ndarray,
    bands: Sequence[np.ndarray],
    *,
    label: str | None,
    color: str | None,
    steps: bool = False,
) -> str:
    """Returns the colour that it used."""
    style = "steps-post" if steps else "default"
    (line,) = ax.plot(x, center, label=label, color=color, drawstyle=style, zorder=3)
    color = to_hex(line.get_color())
    for low, high in bands:
        ax.fill_between(
            x, low, high, step="post" if steps else None, color=color, alpha=0.2, linewidth=0
        )
    return color
