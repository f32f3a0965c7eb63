"""The result of `compare`, as text, HTML, a figure and JSON."""

import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxdrop.analysis.gaps import Gap
from jaxdrop.ensemble.result import Ensemble
from jaxdrop.storage import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLES = {"log_loss": "log-loss", "kl": "KL", "rmse": "RMSE"}
_LEGEND = (
    "Gaps are to the mean net, ± the error that sampling leaves; distance (root mean square) and "
    "KL are debiased.\nA gap is real if it is more than 3 errors from 0, and else noise, unless "
    "the predictions are equal to rounding."
)


class Predictor(NamedTuple):
    """One way to predict: its scores, its gaps to the mean net, and the largest on any output."""

    scores: dict[str, float]
    gaps: dict[str, Gap]
    largest_difference: float


class Point(NamedTuple):
    """The gaps of one sampled ensemble as (value, standard error), sampling noise included."""

    members: int
    gaps: dict[str, tuple[float, float]]


@dataclass(frozen=True, repr=False)
class Report:
    """What `compare` found.

    Attributes:
        predictors: For "mean net", "sampled geometric", "sampled arithmetic" and, where they were
            computed, "exact geometric" and "exact arithmetic".
        convergence: The gaps as members grow, for each mean and kind of mask.
        ensembles: The "mean net", "sampled" and perhaps "exact" results, row by row.
    """

    predictors: dict[str, Predictor]
    convergence: dict[str, list[Point]]
    ensembles: dict[str, Ensemble]

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows, and of members in each ensemble."""
        members = {
            name: int(e.members[0]) for name, e in self.ensembles.items() if name != "mean net"
        }
        return {"rows": len(self.ensembles["sampled"].members), **members}

    def to_dict(self) -> dict[str, Any]:
        """Return the report in plain values."""
        rows = {
            name: row._asdict() | {"gaps": {key: gap._asdict() for key, gap in row.gaps.items()}}
            for name, row in self.predictors.items()
        }
        curves = {name: [p._asdict() for p in points] for name, points in self.convergence.items()}
        return {"counts": self.counts, "predictors": rows, "convergence": curves}

    def to_json(self, path: str | Path | None = None) -> str:
        """Return the report as JSON, and write it to `path` if one is given."""
        text = json.dumps(self.to_dict(), indent=2)
        if path is not None:
            with replacing(path) as file:
                file.write(f"{text}\n".encode())
        return text

    def plot(self, measure: str = "distance", *, ax: "Axes | None" = None) -> "Axes":
        """Draw how a gap converges as members grow, and return the axes."""
        from jaxdrop.plots.ensembles import convergence  # Matplotlib is slow to import.

        known = list(self.predictors["sampled arithmetic"].gaps)
        if measure not in known:
            raise ValueError(f"measure must be one of {known}, got {measure!r}")
        if not self.convergence:
            raise ValueError("there is nothing to plot: compare ran with convergence=False")
        curves = {
            name: [(point.members, *point.gaps[measure]) for point in points]
            for name, points in self.convergence.items()
        }
        limits = {
            name.split()[1]: row.gaps[measure].value
            for name, row in self.predictors.items()
            if name.startswith("exact") and row.gaps[measure].verdict == "real"
        }
        distance = measure in ("distance", "kl")
        label = (
            f"{TITLES.get(measure, measure)} {'to' if distance else 'less that of'} the mean net"
        )
        return convergence(curves, limits, label=label, log=distance, ax=ax)

    def _title(self) -> str:
        counts = self.counts
        exact = f", all {counts['exact']:,} sub-networks" if "exact" in counts else ""
        return f"{counts['rows']:,} rows, {counts['sampled']:,} sampled members{exact}"

    def _table(self) -> list[list[str]]:
        """Return one line for each score and gap of each ensemble."""
        base = self.predictors["mean net"].scores
        table = [["", "measure", "value", "gap", "verdict"]]
        for name, row in self.predictors.items():
            values = dict(row.scores)
            if "agreement" in row.gaps:
                values["agreement"] = 1 + row.gaps["agreement"].value
            for index, measure in enumerate([*values, *(g for g in row.gaps if g not in values)]):
                value = f"{values[measure]:.4f}" if measure in values else ""
                gap = row.gaps.get(measure)
                cells = [format_gap(gap, signed=measure in base), gap.verdict] if gap else ["", ""]
                table.append(["" if index else name, TITLES.get(measure, measure), value, *cells])
        return table

    def __repr__(self) -> str:
        return "\n".join([self._title(), format_table(self._table()), _LEGEND])

    def _repr_html_(self) -> str:
        return format_html(self._title(), self._table(), _LEGEND)


def format_gap(gap: Gap, signed: bool = False) -> str:
    value = f"{gap.value:{'+' if signed else ''}.2g}" if gap.value else "0"
    return f"{value} ± {gap.stderr:.2g}" if gap.stderr else value


def format_table(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def format_html(title: str, table: list[list[str]], legend: str) -> str:
    """Write a table in which all text stays text. The classes keep notebooks from typesetting $."""
    lines = [
        "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in line)
        for index, line in enumerate(table)
        for tag in ["td" if index else "th"]
    ]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    text = f"<p>{html.escape(title)}</p><table>{body}</table><p>{html.escape(legend)}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{text}</div>'
