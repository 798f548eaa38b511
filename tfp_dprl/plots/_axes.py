"""The default for every plot's `ax`."""

from matplotlib.axes import Axes


def axes(ax: Axes | None) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    # Imported late: pyplot picks a backend, which callers with their own figure do not need.
    from matplotlib import pyplot

    return pyplot.subplots()[1]
