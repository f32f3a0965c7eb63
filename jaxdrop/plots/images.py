"""These figures show images beside their uncertainty.

Tiles are placed in data coordinates, so that a sheet of them is one Axes like any other figure.
"""

import math
from collections.abc import Mapping, Sequence
from typing import SupportsIndex

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.text import Text

from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import ArrayInput, Mask
from jaxdrop.metrics.inputs import as_labelled, as_probs
from jaxdrop.metrics.validation import as_finite, as_mask, check_shape, with_axes, with_shape
from jaxdrop.plots.axes import add_colour_bar, axes_or_new, shades_of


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

    Images are flat and square, or (height, width), or have 1 or 3 channels first or last. Colours
    that are neither floats from 0 to 1 nor integers up to 255 are stretched to fit. `probs` may be
    one probability for each image. A caption is red where the top class is not the label. A row
    for which `where` is False is never shown.

    Returns:
        The axes.
    """
    images, probs = _as_images(images), with_axes("probs", probs, "rows")
    probs = probs[:, None] if probs.ndim == 1 else probs
    if labels is None:
        truth, (probs, mask) = None, as_probs(probs, where)
    else:
        probs, truth, mask = as_labelled(probs, _one_for_each("labels", labels, images), where)
    check_shape("probs", probs, (len(images), probs.shape[-1]), "images")
    uncertainty = as_finite("uncertainty", _one_for_each("uncertainty", uncertainty, images), mask)
    names = range(probs.shape[1]) if class_names is None else list(class_names)
    if len(names) != probs.shape[1]:
        raise ValueError(f"class_names must name {probs.shape[1]} classes, got {len(names)}")
    real = np.arange(len(images)) if mask is None else np.flatnonzero(mask)
    worst = real[np.argsort(-uncertainty[real], kind="stable")[: check_count("count", count)]]
    columns = min(check_count("columns", columns), len(worst))
    lines = math.ceil(len(worst) / columns)
    pictures, greys = _as_pictures(images, worst, mask)

    width, height = 1.25, 1.95
    ax = axes_or_new(ax, (0.9 * width * columns, 0.9 * height * lines))
    side = min(ax.bbox.width / (width * columns), ax.bbox.height / (height * lines)) / ax.figure.dpi
    font = min(9, 12.5 * side)  # Captions shrink with the tiles, whose side is in inches.
    style, captions = {"ha": "center", "va": "top", "size": font}, []
    for place, row in enumerate(worst):
        x, y = width * (place % columns), height * (place // columns)
        _draw_tile(ax, pictures[place], x, y, "gray_r", greys)
        top = np.argsort(-probs[row], kind="stable")[:2]
        caption = [f"{names[c]}: {probs[row, c]:.0%}" for c in top]
        caption += [f"score {uncertainty[row]:.3g}"]
        if truth is not None:
            caption.insert(0, f"label {names[truth[row]]}")
        colour = "firebrick" if truth is not None and truth[row] != top[0] else "black"
        text = "\n".join(caption)
        captions.append(ax.text(x, y + 0.56, text, style, color=colour, parse_math=False))
    _shrink_to_fit(captions, width * side * ax.figure.dpi)
    ax.set(xlim=(-width / 2, width * (columns - 0.5)), ylim=(height * lines - 0.55, -0.55))
    ax.set_axis_off()
    return ax


def pixel_uncertainty(
    images: ArrayInput,
    uncertainty: ArrayInput | Mapping[str, ArrayInput],
    count: SupportsIndex = 4,
    *,
    where: ArrayInput | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each of the first `count` images beside the uncertainty of its pixels.

    Args:
        images: The inputs, as for `least_certain`, or one image.
        uncertainty: Scores of shape (rows, height, width), or (height, width) for one image. A
            dict of them, such as "aleatoric" and "epistemic", gives each a column and a scale.
        count: The most images to show.
        where: False marks an image or a pixel as padding. Such a pixel is grey.
        ax: The axes to draw on.

    Returns:
        The axes.
    """
    named = uncertainty if isinstance(uncertainty, Mapping) else {"uncertainty": uncertainty}
    maps = {name: _without_channel(with_axes(name, each)) for name, each in named.items()}
    if not maps:
        raise ValueError("uncertainty must hold at least one map, got an empty dict")
    images = with_axes("images", images)
    where = None if where is None else _without_channel(with_axes("where", where))
    if all(each.ndim == 2 for each in maps.values()):
        images, where = images[None], None if where is None else where[None]
        maps = {name: each[None] for name, each in maps.items()}
    images = _as_images(images)
    shape = images.shape[:3]
    mask = as_mask(where, shape)
    real = np.ones(shape, bool) if mask is None else mask
    rows = np.flatnonzero(real.any((1, 2)))[: check_count("count", count)]
    for name, each in maps.items():
        scores = as_finite(name, with_shape(name, each, shape, "images"), mask)
        maps[name] = np.ma.array(scores[rows], mask=~real[rows])
    pictures, greys = _as_pictures(images, rows, mask)

    across, down = np.array(shape[:0:-1]) / max(shape[1:])
    # A narrow image still gets a column that is wide enough for its title and its scale.
    width, height, above, below = max(across, 0.75) + 0.08, down + 0.08, 0.16, 0.2
    size = width * (1 + len(maps)), height * len(rows) + above + below
    ax = axes_or_new(ax, (2 * size[0], 2 * size[1]))
    for line, picture in enumerate(pictures):
        _draw_tile(ax, picture, 0, height * line, "gray", greys)
    for column, scores in enumerate(maps.values(), start=1):
        x, shades = width * column, shades_of(scores[real[rows]], "viridis")
        for line, each in enumerate(scores):
            _draw_tile(ax, each, x, height * line, shades.get_cmap(), Normalize(*shades.get_clim()))
        bottom = height * (len(rows) - 0.5)
        add_colour_bar(ax, shades, (x - 0.37 * width, bottom, 0.74 * width, 0.05))
    titles = [
        ax.text(width * column, -height / 2, name, ha="center", va="bottom", parse_math=False)
        for column, name in enumerate(["input", *maps])
    ]
    top = -height / 2 - above
    ax.set(xlim=(-width / 2, size[0] - width / 2), ylim=(top + size[1], top))
    _shrink_to_fit(titles, width * min(ax.bbox.size / np.array(size)))
    ax.set_axis_off()
    return ax


def _shrink_to_fit(texts: Sequence[Text], pixels: float) -> None:
    """Shrink each text that is wider than this, so that it does not run into its neighbours."""
    for text in texts:
        if (width := 1.1 * text.get_window_extent().width) > pixels:
            text.set_fontsize(float(text.get_fontsize()) * pixels / width)


def _one_for_each(name: str, values: ArrayInput, images: np.ndarray) -> np.ndarray:
    array = with_axes(name, values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    return with_shape(name, array, (len(images),), "images")


def _without_channel(maps: np.ndarray) -> np.ndarray:
    if maps.ndim > 2 and maps.shape[-1] == 1:
        return maps[..., 0]
    return maps[:, 0] if maps.ndim == 4 and maps.shape[1] == 1 else maps


def _as_images(images: ArrayInput) -> np.ndarray:
    """Return images of shape (rows, height, width), with a last axis of 3 if they have colour."""
    images = with_axes("images", images, "rows", "pixels")
    side = math.isqrt(images.shape[1])
    if images.shape[1:] == (side * side,):
        return images.reshape(-1, side, side)
    if images.ndim == 3:
        return images
    for axis in (3, 1):
        if images.ndim == 4 and images.shape[axis] in (1, 3):
            return _without_channel(np.moveaxis(images, axis, -1))
    raise ValueError(
        "images must be flat and square, or (rows, height, width), or have 1 or 3 channels after "
        f"the rows or last, got shape {images.shape}"
    )


def _as_pictures(images: np.ndarray, rows: np.ndarray, where: Mask) -> tuple[np.ndarray, Normalize]:
    """Return these rows as Matplotlib takes them, and one scale for all the real pixels."""
    real = images if where is None else images[where]
    low, high = float(real.min()), float(real.max())
    if not math.isfinite(high - low):
        as_finite("images", images, as_mask(where, images.shape))  # This names the bad pixel.
    shown = images[rows].astype(float)
    if images.ndim == 3:
        return shown, Normalize(low, high)
    if low >= 0 and high <= (255 if images.dtype.kind in "iu" else 1):
        low, high = 0, 255 if high > 1 else 1  # These are true colours, so they are not stretched.
    return np.nan_to_num((shown - low) / (high - low or 1)).clip(0, 1), Normalize(0, 1)


def _draw_tile(
    ax: Axes,
    tile: np.ndarray,
    x: float | int,
    y: float | int,
    colours: Colormap | str,
    norm: Normalize,
) -> None:
    """Draw an image around (x, y), with a longer side of 1."""
    down, across = np.array(tile.shape[:2]) / max(tile.shape[:2]) / 2
    extent = (x - across, x + across, y + down, y - down)
    ax.imshow(tile, colours, norm, extent=extent, interpolation="nearest")
