"""Every figure draws on the axes that it is given, or on new ones. Some add a scale of colours."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator


def axes_or_new(ax: Axes | None, size: tuple[float | int, float | int] = (5.5, 4)) -> Axes:
    """Return `ax`, or the axes of a new figure of this size in inches."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def shades_of(scores: np.ndarray, colours: str) -> ScalarMappable:
    """Return a scale of colours that spans these scores and 0, on which padding is grey."""
    low, high = min(scores.min(), 0), max(scores.max(), 0)
    norm = Normalize(low, high if high > low else 1)
    return ScalarMappable(norm, plt.get_cmap(colours).with_extremes(bad="0.8"))


def add_colour_bar(
    ax: Axes, shades: ScalarMappable, box: tuple[float, float, float, float], label: str = ""
) -> None:
    """Draw a scale at (x, y, width, height) in data coordinates, so that `ax` keeps its size."""
    inset = ax.inset_axes(box, transform=ax.transData)
    bar = ax.figure.colorbar(shades, inset, orientation="horizontal", format="%.3g")
    bar.locator = MaxNLocator(3)
    bar.set_label(label, size="small", parse_math=False)
    inset.tick_params(labelsize="small")
