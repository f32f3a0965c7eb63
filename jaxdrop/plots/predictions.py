"""These figures show predictions and their uncertainty beside the inputs."""

import math
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np
from matplotlib.axes import Axes

from jaxdrop import metrics
from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.metrics.inputs import as_probs, with_labels
from jaxdrop.metrics.validation import (
    as_finite,
    as_mask,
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


def least_certain(
    images: ArrayInput,
    probs: ArrayInput,
    uncertainty: ArrayInput,
    labels: ArrayInput | None = None,
    count: SupportsIndex = 12,
    *,
    where: ArrayInput | None = None,
    columns: SupportsIndex = 6,
    class_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the `count` most uncertain images, each with its score, label and top two classes.

    Images are greyscale: flat and square, or (height, width) with or without one channel. A caption
    is red where the top class is not the label. A row for which `where` is False is never shown.

    Returns:
        The axes.
    """
    images = _images(images)
    images = as_finite("images", images, as_mask(where, images.shape))
    probs, mask = as_probs(probs, where)
    check_shape("probs", probs, (len(images), probs.shape[-1]), "images")
    uncertainty = with_shape("uncertainty", uncertainty, (len(images),), "images")
    uncertainty = as_finite("uncertainty", uncertainty, mask)
    truth = None if labels is None else with_labels("probs", probs, labels, mask)[1]
    names = range(probs.shape[1]) if class_names is None else list(class_names)
    if len(names) != probs.shape[1]:
        raise ValueError(f"class_names must name {probs.shape[1]} classes, got {len(names)}")
    real = np.arange(len(images)) if mask is None else np.flatnonzero(mask)
    worst = real[np.argsort(-uncertainty[real], kind="stable")[: check_count("count", count)]]
    columns = min(check_count("columns", columns), len(worst))
    lines = math.ceil(len(worst) / columns)

    # Tiles are placed in data coordinates, so that the sheet is one Axes like any other figure.
    width, height = 1.25, 1.95
    ax = axes_or_new(ax, (0.9 * width * columns, 0.9 * height * lines))
    side = min(ax.bbox.width / (width * columns), ax.bbox.height / (height * lines)) / ax.figure.dpi
    font = min(9, 12.5 * side)  # Captions shrink with the tiles, whose side is in inches.
    shades = {"cmap": "gray_r", "vmin": images[real].min(), "vmax": images[real].max()}
    half = np.array(images.shape[1:]) / max(images.shape[1:]) / 2
    for place, row in enumerate(worst):
        x, y = width * (place % columns), height * (place // columns)
        extent = (x - half[1], x + half[1], y + half[0], y - half[0])
        ax.imshow(images[row], extent=extent, interpolation="nearest", **shades)
        top = np.argsort(-probs[row], kind="stable")[:2]
        caption = [f"{names[c]}: {probs[row, c]:.0%}" for c in top]
        caption += [f"score {uncertainty[row]:.3g}"]
        if truth is not None:
            caption.insert(0, f"label {names[truth[row]]}")
        colour = "firebrick" if truth is not None and truth[row] != top[0] else "black"
        ax.text(x, y + 0.56, "\n".join(caption), ha="center", va="top", size=font, color=colour)
    ax.set(xlim=(-width / 2, width * (columns - 0.5)), ylim=(height * lines - 0.55, -0.55))
    ax.set_axis_off()
    return ax


def _images(images: ArrayInput) -> np.ndarray:
    images = with_axes("images", images, "rows", "pixels")
    side = math.isqrt(images.shape[1])
    if images.shape[1:] == (side * side,):
        return images.reshape(-1, side, side)
    if images.ndim == 3 or images.shape[3:] == (1,):
        return images.reshape(images.shape[:3])
    raise ValueError(
        f"images must be flat and square, or (rows, height, width), got shape {images.shape}"
    )
