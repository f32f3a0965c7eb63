"""These figures show predictions and their uncertainty over a line or a plane of inputs."""

import numpy as np
from matplotlib.axes import Axes

from jaxdrop import metrics
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.metrics.validation import (
    as_finite,
    as_positive,
    check_shape,
    with_axes,
    with_shape,
)
from jaxdrop.plots.axes import axes_or_new


def bands(
    x: ArrayInput,
    mean: ArrayInput,
    noise: ArrayInput,
    variance: ArrayInput,
    coverage: float = 0.9,
    *,
    data: tuple[ArrayInput, ArrayInput] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a regression's mean, with Gaussian bands for its `noise` and its whole `variance`.

    Arrays may be flat or single columns, in any order of x, and a variance may be one number.
    `data` holds (x, y) points to draw on top.

    Returns:
        The axes.
    """
    x = _column("x", x)
    mean, order = _column("mean", mean, x), np.argsort(x)
    alone, total = _variance("noise", noise, x), _variance("variance", variance, x)
    intervals = [metrics.gaussian_interval(mean, each, coverage) for each in (total, alone)]
    ax = axes_or_new(ax, (6.5, 4))
    (line,) = ax.plot(x[order], mean[order], label="mean")
    styles = (("noise and disagreement", 0.18), ("noise", 0.35))
    for interval, (name, alpha) in zip(intervals, styles, strict=True):
        lower, upper = np.asarray(interval)[:, order]
        name = f"{name} ({100 * coverage:g}%)"
        ax.fill_between(x[order], lower, upper, facecolor=line.get_color(), alpha=alpha, label=name)
    if data is not None:
        seen = _column("data[0]", data[0])
        ax.scatter(seen, _column("data[1]", data[1], seen), s=6, color="black", label="data")
    ax.set(xlabel="x", ylabel="y")
    ax.margins(y=0.25)  # This leaves room for the legend.
    ax.legend(loc="upper center", ncols=2, fontsize="small")
    return ax


def _column(name: str, values: ArrayInput, x: np.ndarray | None = None) -> np.ndarray:
    column = as_finite(name, with_axes(name, values, "rows"))
    column = column[:, 0] if column.shape[1:] == (1,) else column
    check_shape(name, column, (len(column if x is None else x),), "one number for each x")
    return column


def _variance(name: str, values: ArrayInput, x: np.ndarray) -> np.ndarray:
    variance = with_axes(name, values)
    return as_positive(name, _column(name, variance, x) if variance.ndim else variance)


def uncertainty_map(
    grid: ArrayInput,
    uncertainty: ArrayInput,
    *,
    data: tuple[ArrayInput, ArrayInput] | None = None,
    label: str = "uncertainty",
    ax: Axes | None = None,
) -> Axes:
    """Draw a score, named `label`, over a plane of inputs.

    The points need not form a regular grid. `data` holds (inputs, class labels) to draw on top.

    Returns:
        The axes.
    """
    grid = _points("grid", grid)
    uncertainty = with_shape("uncertainty", uncertainty, grid.shape[:1], "grid")
    uncertainty = as_finite("uncertainty", uncertainty)
    ax = axes_or_new(ax, (5.5, 4.4))
    filled = ax.tricontourf(grid[:, 0], grid[:, 1], uncertainty, levels=16, cmap="Greys")
    ax.figure.colorbar(filled, ax=ax, label=label)
    if data is not None:
        points = _points("data[0]", data[0])
        classes: np.ma.MaskedArray = np.ma.asarray(data[1])
        check_shape("data[1]", classes, points.shape[:1], "data[0]")
        for name in np.unique(classes.compressed()):  # A point with a hidden label is left out.
            x, y = points[(classes == name).filled(False)].T
            ax.scatter(x, y, s=18, edgecolor="white", linewidth=0.5, label=f"class {name}")
        ax.legend(loc="upper right")
    ax.set(xlabel="input 0", ylabel="input 1")
    return ax


def _points(name: str, points: ArrayInput) -> np.ndarray:
    points = as_finite(name, with_axes(name, points, "points"))
    check_shape(name, points, (len(points), 2), "points in a plane")
    return points
