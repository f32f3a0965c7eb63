"""Figures of uncertainty, from plain arrays. Each draws on `ax`, or new Axes, and returns it."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib.axes import Axes

from jaxdrop.checks import check_count
from jaxdrop.uncertainty import metrics
from jaxdrop.uncertainty.classification import Binning
from jaxdrop.uncertainty.inputs import (
    as_floats,
    as_labels,
    as_like,
    as_positive,
    as_probs,
    check_shape,
)

GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1}


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 4)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def reliability(
    probs: Float[ArrayLike, "*rows classes"],
    labels: Int[ArrayLike, "*rows"],
    bins: int = 15,
    binning: Binning = "width",
    *,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """Accuracy against confidence, from probabilities. Call it again with `ax` to add a model.

    The bars are 95% Wilson intervals, so that a bin of a few rows is not mistaken for evidence.
    """
    curve = metrics.reliability(probs, labels, bins, binning)
    rows, confidence, accuracy = (
        np.asarray(part)[np.asarray(curve.rows) > 0] for part in curve[1:]
    )
    prior = 1.96**2 / rows
    centre = (accuracy + prior / 2) / (1 + prior)
    half = np.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4) / (1 + prior)

    ax = axes_or_new(ax, (4.5, 4.5))
    if not ax.lines:
        ax.plot([0, 1], [0, 1], label="calibrated", **GUIDE)
    ece = metrics.ece(probs, labels, bins, binning)
    (line,) = ax.plot(confidence, accuracy, "o-", markersize=4, label=f"{label} (ECE {ece:.3f})")
    ax.vlines(confidence, centre - half, centre + half, color=line.get_color(), alpha=0.4)
    ax.set(xlabel="confidence (top probability)", ylabel="accuracy, with 95% interval")
    ax.legend(loc="best")
    return ax


def risk_coverage(
    uncertainty: Float[ArrayLike, "*rows"],
    losses: Float[ArrayLike, "*rows"],
    *,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """The mean loss of the rows kept, as the least certain are refused. Add scores with `ax`.

    The first call also draws the best possible order for its losses, and a random one.
    """
    curve = metrics.risk_coverage(uncertainty, losses)
    ax = axes_or_new(ax)
    if not ax.lines:
        ax.axhline(float(curve.risk[-1]), label="random order", **GUIDE)
        best = metrics.risk_coverage(losses, losses)
        ax.plot(*best, label=f"best order (area {best.area:.3g})", color="0.5", linestyle=":")
    ax.plot(*curve, label=f"{label} (area {curve.area:.3g})")
    ax.set(xlabel="coverage (share of rows kept)", ylabel="risk (mean loss of rows kept)")
    ax.legend(loc="best")
    return ax


def novelty(
    familiar: Float[ArrayLike, "..."],
    novel: Float[ArrayLike, "..."],
    bins: int = 30,
    *,
    label: str = "uncertainty",
    ax: Axes | None = None,
) -> Axes:
    """Histograms of a score, named `label`, on familiar and novel rows, with how well they part."""
    auroc, fpr = metrics.auroc(familiar, novel), metrics.fpr_at_recall(familiar, novel)
    groups = {"familiar": np.ravel(familiar), "novel": np.ravel(novel)}
    edges = np.histogram_bin_edges(np.concatenate([*groups.values()]), check_count("bins", bins))
    ax = axes_or_new(ax)
    for name, scores in groups.items():
        shares = np.histogram(scores, edges)[0] / scores.size
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=f"{name} ({scores.size:,} rows)")
    ax.set(xlabel=label, ylabel="share of rows")
    ax.legend(title=f"AUROC {auroc:.3f}\nFPR at 95% recall {fpr:.3f}", alignment="left")
    return ax


def bands(
    x: Float[ArrayLike, " rows"],
    mean: Float[ArrayLike, " rows"],
    noise: Float[ArrayLike, "..."],
    variance: Float[ArrayLike, "..."],
    coverage: float = 0.9,
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A regression's mean, and Gaussian bands for the variance of its `noise` and for all of it.

    Arrays may be flat or single columns, in any order of x, and a variance may be one number.
    `data` holds (x, y) points to draw on top.
    """
    x = _column("x", x)
    mean, order = _column("mean", mean, x), np.argsort(x)
    alone, total = (
        as_positive(name, _column(name, v, x) if np.ndim(v) else v)
        for name, v in (("noise", noise), ("variance", variance))
    )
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
    ax.margins(y=0.25)  # room for the legend
    ax.legend(loc="upper center", ncols=2, fontsize="small")
    return ax


def _column(name: str, values: Any, x: np.ndarray | None = None) -> np.ndarray:
    values = np.asarray(as_floats(name, values, axes=("rows",)))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    return as_like(name, values, (len(values if x is None else x),), "one number for each x")


def uncertainty_map(
    grid: Float[ArrayLike, "points 2"],
    uncertainty: Float[ArrayLike, " points"],
    *,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    label: str = "uncertainty",
    ax: Axes | None = None,
) -> Axes:
    """A score, named `label`, over a plane of inputs. The points need not form a regular grid.

    `data` holds (inputs, class labels) to draw on top.
    """
    grid = _points("grid", grid)
    uncertainty = as_like("uncertainty", uncertainty, grid.shape[:1], "grid")
    ax = axes_or_new(ax, (5.5, 4.4))
    filled = ax.tricontourf(grid[:, 0], grid[:, 1], uncertainty, levels=16, cmap="Greys")
    ax.figure.colorbar(filled, ax=ax, label=label)
    if data is not None:
        points, classes = _points("data[0]", data[0]), np.asarray(data[1])
        check_shape("data[1]", classes, points.shape[:1], "data[0]")
        for name in np.unique(classes):
            style: dict[str, Any] = {"s": 18, "edgecolor": "white", "linewidth": 0.5}
            ax.scatter(*points[classes == name].T, label=f"class {name}", **style)
        ax.legend(loc="upper right")
    ax.set(xlabel="input 0", ylabel="input 1")
    return ax


def _points(name: str, points: Any) -> np.ndarray:
    points = np.asarray(as_floats(name, points, axes=("points",)))
    check_shape(name, points, (len(points), 2), "points in a plane")
    return points


def least_certain(
    images: Float[ArrayLike, "rows ..."],
    probs: Float[ArrayLike, "rows classes"],
    uncertainty: Float[ArrayLike, " rows"],
    labels: Int[ArrayLike, " rows"] | None = None,
    count: int = 12,
    *,
    columns: int = 6,
    class_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The `count` images of highest uncertainty, each with its score, label and top two classes.

    This takes probabilities. Images are greyscale: flat and square, or (height, width) with or
    without one channel. A caption is red where the top class is not the label.
    """
    images = _images(images)
    probs = np.asarray(as_probs("probs", probs))
    check_shape("probs", probs, (len(images), probs.shape[-1]), "images")
    uncertainty = np.asarray(as_like("uncertainty", uncertainty, (len(images),), "images"))
    truth = None if labels is None else np.asarray(as_labels(labels, "probs", probs))
    names = range(probs.shape[1]) if class_names is None else list(class_names)
    if len(names) != probs.shape[1]:
        raise ValueError(f"class_names must name {probs.shape[1]} classes, got {len(names)}")
    worst = np.argsort(-uncertainty, kind="stable")[: check_count("count", count)]
    columns = min(check_count("columns", columns), len(worst))
    lines = math.ceil(len(worst) / columns)

    # Tiles are placed in data coordinates, so that the sheet is one Axes like any other figure.
    width, height = 1.25, 1.95
    ax = axes_or_new(ax, (0.9 * width * columns, 0.9 * height * lines))
    side = min(ax.bbox.width / (width * columns), ax.bbox.height / (height * lines)) / ax.figure.dpi
    font = min(9, 12.5 * side)  # captions shrink with the tiles, whose side is in inches
    shades = {"cmap": "gray_r", "vmin": images.min(), "vmax": images.max()}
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


def _images(images: Any) -> np.ndarray:
    images = np.asarray(as_floats("images", images, axes=("rows", "pixels")))
    side = math.isqrt(images.shape[1])
    if images.shape[1:] == (side * side,):
        return images.reshape(-1, side, side)
    if images.ndim == 3 or images.shape[3:] == (1,):
        return images.reshape(images.shape[:3])
    raise ValueError(
        f"images must be flat and square, or (rows, height, width), got shape {images.shape}"
    )
