"""What every experiment shares: its command line, its results file, its tables and its figures."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tyro
from matplotlib.figure import Figure

Config = TypeVar("Config")
Table = dict[str, dict[str, list[Any]]]  # row, column, and a value or None for each seed


class Results:
    """Collects measurements. A cell holds one value for each seed, in order."""

    def __init__(self, out: Path, config: dict[str, Any]) -> None:
        self.out, self.config = out, config
        self.tables: dict[str, Table] = {}
        self.reused_seconds = 0.0

    def add(self, table: str, row: Any, values: Mapping[str, Any]) -> None:
        cells = self.tables.setdefault(table, {}).setdefault(str(row), {})
        for column, value in values.items():
            cells.setdefault(column, []).extend(
                None if np.isnan(v) else float(f"{v:.6g}") for v in np.ravel(value)
            )

    def add_change(self, table: str, column: str, baseline: str) -> None:
        """Add each row's difference from one row, seed by seed, which has its own error."""
        rows = self.tables[table]
        for row in (row for row in rows if row != baseline):
            change = np.subtract(rows[row][column], rows[baseline][column])
            self.add(table, row, {f"less that of {baseline}": change})

    def once(self, name: str, compute: Callable[..., Any], *arguments: Any) -> Any:
        """`compute(*arguments)`, or what an interrupted run with the same config saved of it."""
        path = self.out / "parts" / f"{name}.json"
        if path.exists() and (saved := json.loads(path.read_text()))["config"] == self.config:
            self.reused_seconds += saved["seconds"]
            return saved["value"]
        start = time.perf_counter()
        value = _plain(compute(*arguments))
        _write(
            path, {"config": self.config, "seconds": time.perf_counter() - start, "value": value}
        )
        print(f"finished {name}", flush=True)
        return value

    @contextlib.contextmanager
    def figure(
        self, name: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.6, 3.6)
    ) -> Iterator[Any]:
        """Yields axes, each of this size in inches, and then saves them as `name`.png."""
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield figure.subplots(rows, columns)
        figure.savefig(self.out / f"{name}.png", dpi=90)

    def curves(self, ax: Any, table: str, columns: list[str] | None = None, **labels: Any) -> None:
        """Plot columns against the rows' names, which are numbers, with their standard errors."""
        rows = self.tables[table]
        for column in columns or next(iter(rows.values())):
            points = [
                (float(row), *mean_and_error(cells[column]))
                for row, cells in rows.items()
                if column in cells
            ]
            ax.errorbar(*np.transpose(points), fmt="o-", markersize=3, label=column)
        ax.set(**labels)
        ax.legend(fontsize="small")

    def dots(self, ax: Any, table: str, column: str) -> None:
        """Plot one column for each row, with its standard error."""
        rows = self.tables[table]
        means, errors = np.transpose([mean_and_error(cells[column]) for cells in rows.values()])
        ax.errorbar(means, list(rows), xerr=errors, fmt="o")
        ax.set_xlabel(column)
        ax.margins(y=0.1)
        ax.invert_yaxis()


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / len(values) ** 0.5) if len(
        values
    ) > 1 else 0.0


def markdown(title: str, table: Table) -> str:
    """Means ± standard errors, to the error's first or second digit."""

    def cell(values: list[float] | None) -> str:
        if values is None:
            return ""
        if None in values:
            return f"missed in {values.count(None)} of {len(values)} runs"
        mean, error = mean_and_error(values)
        if not error > 1e-9 * abs(mean):
            return f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.3g}"
        if max(abs(mean), error) < 1e-5:
            return f"{mean:.0e}"
        digits = max(0, -int(np.floor(np.log10(error / 2))))
        return f"{mean:,.{digits}f} ± {error:.{digits}f}"

    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [
        [row, *(cell(cells.get(column)) for column in columns)] for row, cells in table.items()
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def show_images(ax: Any, images: Any, columns: int, title: str, signed: bool = False) -> None:
    """Tile flat square images. Signed ones, such as weights, are each scaled to their largest."""
    side = round(images.shape[1] ** 0.5)
    images = np.reshape(images, (-1, columns, side, side))
    if signed:
        images = images / np.abs(images).max((2, 3), keepdims=True)
    sheet = np.block([list(line) for line in np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)])])
    ax.imshow(sheet, cmap="RdBu_r" if signed else "gray_r", vmin=-1 if signed else 0, vmax=1)
    ax.set_title(title)
    ax.set_axis_off()


def main(run: Callable[[Config, Results], None], full: Config, quick: Config) -> None:
    """Parse `--out DIR`, `--quick` and any field of the config, and run the experiment."""

    def parse(default: Config) -> Any:
        fields = [
            ("out", Path),
            ("config", tyro.conf.OmitArgPrefixes[type(full)], dataclasses.field(default=default)),
            ("quick", bool, False),
        ]
        return tyro.cli(
            dataclasses.make_dataclass("Options", fields), description=run.__globals__["__doc__"]
        )

    options = parse(full)
    options = parse(quick) if options.quick else options
    options.out.mkdir(parents=True, exist_ok=True)
    results, start = (
        Results(options.out, _plain(dataclasses.asdict(options.config))),
        time.perf_counter(),
    )
    run(options.config, results)
    record = {
        "config": results.config,
        "seeds": list(range(options.config.seeds)),
        "versions": {
            name: importlib.metadata.version(name) for name in ("jaxdrop", "jax", "optax", "numpy")
        },
        "seconds": round(time.perf_counter() - start + results.reused_seconds),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
        "tables": results.tables,
    }
    _write(options.out / "results.json", record)
    print(*(markdown(title, table) for title, table in results.tables.items()), sep="\n\n")


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def _write(path: Path, content: Any) -> None:
    """Replace the file in one step, so that an interruption leaves no half of it."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content) + "\n")
    partial.replace(path)
