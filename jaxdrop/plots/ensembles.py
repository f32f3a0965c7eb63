"""Figures of training, and of ensembles as they grow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxdrop.plots.uncertainty import axes_or_new

_COLOURS = {"geometric": "C0", "arithmetic": "C1"}


def convergence(
    curves: Mapping[str, Sequence[tuple[float, float, float]]],
    limits: Mapping[str, float],
    *,
    label: str,
    log: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Curves of (members, gap, standard error), and lines at the exact gaps. See `Report.plot`."""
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


def learning_curves(curves: Mapping[str, Any], *, label: str, ax: Axes | None = None) -> Axes:
    """A value after each epoch. A curve with one row for each seed gets a standard-error band."""
    ax = axes_or_new(ax)
    for name, curve in curves.items():
        runs = np.atleast_2d(curve)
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
