"""These figures show training runs, and ensembles as they grow."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxdrop.checks import as_array
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.plots.axes import axes_or_new

_COLOURS = {"geometric": "C0", "arithmetic": "C1"}


def convergence(
    curves: Mapping[str, Sequence[tuple[float, float, float]]],
    limits: Mapping[str, float],
    *,
    label: str,
    log: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw curves of (members, gap, standard error), and lines at the exact gaps, for a report."""
    ax = axes_or_new(ax, (6, 4.2))
    for name, points in curves.items():
        members, value, error = np.transpose(points)
        colour, style = _COLOURS.get(name.split(",")[0]), "o--" if "independent" in name else "o-"
        ax.errorbar(members, value, error, fmt=style, color=colour, markersize=4, label=name)
    for name, limit in limits.items():
        ax.axhline(limit, color=_COLOURS.get(name), linestyle=":", label=f"{name}, exact")
    ax.set(xscale="log", yscale="log" if log else "linear", xlabel="members", ylabel=label)
    ax.set_xticks(members, [f"{count:,.0f}" for count in members])
    ax.set_xticks([], minor=True)
    ax.legend(fontsize="small", handlelength=3.5)
    return ax


def learning_curves(
    curves: Mapping[str, ArrayInput], *, label: str, ax: Axes | None = None
) -> Axes:
    """Draw a value, named `label`, after each epoch.

    A curve with one row for each seed is drawn as its mean, with a band of one standard error.

    Returns:
        The axes.
    """
    arrays = {name: as_array(f"curves[{name!r}]", curve) for name, curve in curves.items()}
    ax = axes_or_new(ax)
    for name, curve in arrays.items():
        runs = np.atleast_2d(np.asarray(curve, float))
        epochs, mean = np.arange(1, runs.shape[1] + 1), runs.mean(0)
        (line,) = ax.plot(epochs, mean, "-" if len(epochs) > 1 else "o", label=name)
        if len(runs) > 1:
            error = runs.std(0, ddof=1) / np.sqrt(len(runs))
            ax.fill_between(
                epochs, mean - error, mean + error, facecolor=line.get_color(), alpha=0.25
            )
    ax.set(xlabel="epoch", ylabel=label)
    ax.legend()
    return ax
