"""This figure shows text with the uncertainty of each token."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from jaxdrop.checks import check_count
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.metrics.validation import as_finite, as_mask, with_axes
from jaxdrop.plots.axes import add_colour_bar, axes_or_new, shades_of

# A character of this many points takes up a cell of this width and height in inches.
FONT, CELL_WIDTH, CELL_HEIGHT = 10, 0.087, 0.25


class _Box(NamedTuple):
    """This is a token and its score, at a place that is counted in characters and lines."""

    text: str
    score: float
    x: int
    y: float
    width: int


def token_uncertainty(
    tokens: Sequence[str] | Sequence[Sequence[str]],
    uncertainty: ArrayInput,
    *,
    where: ArrayInput | None = None,
    label: str = "uncertainty",
    columns: SupportsIndex = 72,
    ax: Axes | None = None,
) -> Axes:
    """Draw text with each token shaded by a score, named `label`.

    Args:
        tokens: The tokens of one text, or a list of them for each text. They are shown as they are.
        uncertainty: A score for each token. Texts may differ in length.
        where: False marks padding, which is left out. `tokens` may hold it or lack it.
        label: The name of the scale.
        columns: How many characters fit on a line.
        ax: The axes to draw on.

    Returns:
        The axes.
    """
    columns = check_count("columns", columns)
    boxes = [*_lay_out(_as_texts(tokens, uncertainty, where), columns)]
    width, lines = max(columns, *(box.x + box.width for box in boxes)), boxes[-1].y + 4
    shades = shades_of(np.array([box.score for box in boxes]), "Oranges")

    room = np.array([width * CELL_WIDTH, lines * CELL_HEIGHT])
    scale = 1 if ax is None else min(1, *(ax.bbox.size / (ax.figure.dpi * room)))
    ax = axes_or_new(ax, tuple(room + 0.1))
    style = {"family": "monospace", "size": FONT * scale, "ha": "center", "va": "center_baseline"}
    for text, score, x, y, length in boxes:
        shade = shades.to_rgba(np.array([score]))[0]
        ax.add_patch(Rectangle((x + 0.1, y + 0.08), length - 0.2, 0.84, facecolor=tuple(shade)))
        ink = "white" if shade[:3].mean() < 0.45 else "black"
        ax.text(x + length / 2, y + 0.5, text, style, color=ink, parse_math=False)
    add_colour_bar(ax, shades, (width / 4, lines - 2.4, width / 2, 0.4), label)
    ax.set(xlim=(0, width), ylim=(lines, 0))
    ax.set_axis_off()
    return ax


def _as_texts(
    tokens: Sequence[str] | Sequence[Sequence[str]],
    uncertainty: ArrayInput,
    where: ArrayInput | None,
) -> Iterator[list[tuple[str, float]]]:
    """Yield the real tokens of each text, with their scores."""
    if isinstance(tokens, str) or not len(tokens):
        raise ValueError(f"tokens must be a list of tokens, or a list of such, got {tokens!r}")
    if np.ndim(next(iter(tokens))) == 0:
        tokens, uncertainty = [cast(Sequence[str], tokens)], [uncertainty]
        where = None if where is None else [where]
    rows = _each_row("uncertainty", uncertainty)
    if len(rows) != len(tokens):
        raise ValueError(
            f"uncertainty must have a row for each of {len(tokens)} texts, got {len(rows)}"
        )
    mask = None if where is None else as_mask(where, with_axes("uncertainty", rows).shape)
    for index, (words, row) in enumerate(zip(tokens, rows, strict=True)):
        if isinstance(words, str):
            raise ValueError(f"tokens[{index}] must be a list of tokens, got {words!r}")
        name, real = f"uncertainty[{index}]", None if mask is None else mask[index]
        scores = as_finite(name, with_axes(name, row, "tokens"), real)
        kept = np.arange(len(scores)) if real is None else np.flatnonzero(real)
        if scores.size != len(scores) or len(words) not in (len(scores), len(kept)):
            raise ValueError(
                f"{name} must have one score for each of {len(words)} tokens, got shape "
                f"{scores.shape}; mark any padding with where="
            )
        shown = np.array([*words], object)[kept if len(words) == len(scores) else slice(None)]
        yield [*zip(map(str, shown), scores.ravel()[kept].tolist(), strict=True)]


def _each_row(name: str, values: ArrayInput) -> list[ArrayInput]:
    """Return the rows of an array, or of a sequence or a column, whose lengths may differ."""
    is_ragged = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype("O")
    return [*cast(Iterable[ArrayInput], values if is_ragged else with_axes(name, values, "texts"))]


def _lay_out(texts: Iterable[list[tuple[str, float]]], columns: int) -> Iterator[_Box]:
    """Wrap the tokens into lines, with a gap after each text."""
    y = 0.0
    for text in filter(None, texts):
        x = 0
        for token, score in text:
            # A line break or a tab is written as its escape, so that it stays in its box.
            shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in token)
            width = 1 + max(1, sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown))
            if x and x + width > columns:
                x, y = 0, y + 1
            yield _Box(shown, score, x, y, width)
            x += width
        y += 1.5
