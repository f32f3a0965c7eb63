"""These figures show the curves and distributions behind the measures."""

from typing import SupportsIndex

import numpy as np
from matplotlib.axes import Axes

from jaxdrop import metrics
from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.metrics.coverage import LEVELS
from jaxdrop.metrics.detection import as_two_sets
from jaxdrop.metrics.validation import with_axes
from jaxdrop.plots.axes import axes_or_new


def reliability(
    probs: ArrayInput,
    labels: ArrayInput,
    bins: SupportsIndex = 15,
    binning: str = "width",
    *,
    positive_class: SupportsIndex | None = None,
    where: ArrayInput | None = None,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against confidence. Call it again with `ax` to add another model.

    The bars are 95% Wilson intervals, so that a bin of a few rows is not mistaken for evidence.
    The arguments are those of `metrics.reliability`.

    Returns:
        The axes.
    """
    curve = metrics.reliability(
        probs, labels, bins, binning, positive_class=positive_class, where=where
    )
    rows, confidence, accuracy = (
        np.asarray(part)[np.asarray(curve.rows) > 0] for part in curve[1:]
    )
    prior = 1.96**2 / rows
    centre = (accuracy + prior / 2) / (1 + prior)
    half = np.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4) / (1 + prior)

    ax = _with_diagonal(ax)
    ece = metrics.ece(probs, labels, bins, binning, positive_class=positive_class, where=where)
    (line,) = ax.plot(confidence, accuracy, "o-", markersize=4, label=f"{label} (ECE {ece:.3f})")
    ax.vlines(confidence, centre - half, centre + half, color=line.get_color(), alpha=0.4)
    if positive_class is None:
        ax.set(xlabel="confidence (top probability)", ylabel="accuracy, with 95% interval")
    else:
        name = f"class {positive_class}"
        ax.set(xlabel=f"probability of {name}", ylabel=f"frequency of {name}, with 95% interval")
    ax.legend(loc="best")
    return ax


def regression_reliability(
    mean: ArrayInput,
    variance: ArrayInput,
    targets: ArrayInput,
    levels: SupportsIndex = LEVELS,
    *,
    central: bool = True,
    where: ArrayInput | None = None,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """Draw a regression's observed coverage against its stated one. Pass `ax` to add another.

    Central intervals below the diagonal are too narrow, which is overconfidence. The arguments are
    those of `metrics.regression_reliability`.

    Returns:
        The axes.
    """
    arguments = mean, variance, targets, levels
    curve = metrics.regression_reliability(*arguments, central=central, where=where)
    error = metrics.regression_calibration_error(*arguments, central=central, where=where)
    ax = _with_diagonal(ax)
    ax.plot(*curve, label=f"{label} (error {error:.3f})")
    if central:
        ax.set(xlabel="stated coverage of the interval", ylabel="share of targets inside it")
    else:
        ax.set(xlabel="level of the predicted quantile", ylabel="share of targets below it")
    ax.legend(loc="best", fontsize="small")
    return ax


def _with_diagonal(ax: Axes | None) -> Axes:
    ax = axes_or_new(ax, (4.5, 4.5))
    if not ax.lines:
        ax.plot([0, 1], [0, 1], "--", color="0.5", linewidth=1, label="calibrated")
    return ax


def risk_coverage(
    uncertainty: ArrayInput,
    losses: ArrayInput,
    *,
    where: ArrayInput | None = None,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean loss of the rows that are kept, as the least certain rows are refused.

    The first call also draws the best possible order for its losses, and a random one. Call it
    again with `ax` to add another score. The arguments are those of `metrics.risk_coverage`.

    Returns:
        The axes.
    """
    curve = metrics.risk_coverage(uncertainty, losses, where=where)
    ax = axes_or_new(ax)
    if not ax.lines:
        ax.axhline(
            float(curve.risk[-1]), color="0.5", linestyle="--", linewidth=1, label="random order"
        )
        losses = with_axes("losses", losses).reshape(with_axes("uncertainty", uncertainty).shape)
        best = metrics.risk_coverage(losses, losses, where=where)
        ax.plot(*best, label=f"best order (area {best.area:.3g})", color="0.5", linestyle=":")
    ax.plot(*curve, label=f"{label} (area {curve.area:.3g})")
    ax.set(xlabel="coverage (share of rows kept)", ylabel="risk (mean loss of rows kept)")
    ax.legend(loc="best")
    return ax


def novelty(
    familiar: ArrayInput,
    novel: ArrayInput,
    bins: SupportsIndex = 30,
    *,
    where: ArrayInput | None = None,
    label: str = "uncertainty",
    ax: Axes | None = None,
) -> Axes:
    """Draw histograms of a score, named `label`, for familiar and out-of-distribution rows.

    The legend says how well the score separates them. The arguments are those of `metrics.auroc`.

    Returns:
        The axes.
    """
    auroc = metrics.auroc(familiar, novel, where=where)
    fpr = metrics.fpr_at_recall(familiar, novel, where=where)
    real = (each.values[: each.rows] for each in as_two_sets(familiar, novel, where))
    groups = dict(zip(("familiar", "novel"), real, strict=True))
    edges = np.histogram_bin_edges(np.concatenate([*groups.values()]), check_count("bins", bins))
    ax = axes_or_new(ax)
    for name, scores in groups.items():
        shares = np.histogram(scores, edges)[0] / scores.size
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=f"{name} ({scores.size:,} rows)")
    ax.set(xlabel=label, ylabel="share of rows")
    ax.legend(title=f"AUROC {auroc:.3f}\nFPR at 95% recall {fpr:.3f}", alignment="left")
    return ax
