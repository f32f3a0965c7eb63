"""Train dropout nets, and compare each one's mean net with its ensemble."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdrop.checks import check_count, check_rate
from jaxdrop.commands import Output, tables
from jaxdrop.commands.compare.units import Units
from jaxdrop.commands.options import check_output, check_seed
from jaxdrop.data import DATASETS, Dataset, Rows, center_and_scale, load, split
from jaxdrop.ensemble.exact import MAX_UNITS

_FILES = ("results.json", "training.png", "convergence.png", "least_certain.png")
_MAX_TEST_ROWS = 5000
_PARTS = 5  # So many parts of the story can be worked on at once.


class Defaults(NamedTuple):
    """The training settings that suit one data set."""

    hidden: list[int]
    epochs: int
    batch_size: int
    learning_rate: float


_DEFAULTS = {
    "iris": Defaults([64, 64], 300, 20, 5e-3),
    "digits": Defaults([256, 256], 100, 63, 5e-3),
    "mnist": Defaults([512, 512], 15, 100, 2e-3),
    "fashion-mnist": Defaults([512, 512], 15, 100, 2e-3),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, nargs="?", help="your own data, with --target, in place of --dataset")
    add("--dataset", choices=DATASETS, help="default: digits")
    add("--hidden", type=int, nargs="+", metavar="N", help="the deep net's hidden layers")
    add("--exact-width", type=int, default=16, metavar="H", help="the shallow net's; default: 16")
    add("--rate", type=float, nargs="+", default=[0.5], help="one, or one a layer; default: 0.5")
    add("--input-rate", type=float, default=0.0, help="the deep net's; default: 0")
    add("--epochs", type=int, help="default: from 15 to 300, by the data")
    add("--members", type=int, default=1024, help="sampled sub-networks; default: 1024")
    add("--repeats", type=int, default=3, help="runs with and without dropout; default: 3")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=Path, default=Path("out"), help="folder for figures and JSON; default: out")
    tables.add_target_arguments(parser, required=False)


def run(options: argparse.Namespace) -> Output:
    """Print the four parts of the report, and make its figures and its JSON file."""
    # The other commands start sooner without these.
    from jaxdrop.commands.compare.figures import draw
    from jaxdrop.commands.compare.story import Story

    _check(options)
    if options.table is None:
        options.dataset = options.dataset or "digits"
        data, defaults = load(options.dataset, options.seed), _DEFAULTS[options.dataset]
        units, numbers = Units(), np.arange(len(data.test.x))
    else:
        data, units, numbers = _from_table(options)
        defaults = Defaults(
            [128, 128], int(np.clip(200_000 // len(data.train.x), 15, 300)), 64, 5e-3
        )
    for name, value in defaults._asdict().items():
        setattr(options, name, getattr(options, name, None) or value)
    if len(options.rate) not in (1, len(options.hidden)):
        raise ValueError(f"--rate needs one value, or one for each width, got {options.rate}")
    options.out.mkdir(parents=True, exist_ok=True)

    name = options.dataset or "Split"
    print(f"{name}: {len(data.train.x):,} training rows, {len(data.test.x):,} test rows")
    with ThreadPoolExecutor(_PARTS) as pool:
        story = Story(data, units, options, pool)
        curves = story.dropout_or_not()
        reports = {"one_hidden_layer": story.one_hidden_layer(), "deep": story.deep()}
    results = {
        "options": vars(options),
        "training": curves,
        **{name: report.to_dict() for name, report in reports.items()},
        "least_certain": story.least_certain(reports["deep"].ensembles["sampled"], numbers),
    }
    text = json.dumps(results, indent=2, default=str) + "\n"
    contents = {"results.json": text.encode(), **draw(curves, reports, data)}
    return Output(
        {options.out / name: content for name, content in contents.items()},
        f"\nFigures and results.json are in {options.out}",
    )


def _check(options: argparse.Namespace) -> None:
    if (options.table is None) != (options.target is None) or (options.table and options.dataset):
        raise ValueError("give a table with --target, or --dataset, or neither")
    for width in options.hidden or ():
        check_count("--hidden", width)
    for name, least in {"epochs": 1, "members": 2, "repeats": 1}.items():
        if getattr(options, name) is not None:
            check_count(f"--{name}", getattr(options, name), least)
    check_seed(options.seed)
    if not 1 <= options.exact_width <= MAX_UNITS:
        raise ValueError(f"--exact-width must be from 1 to {MAX_UNITS}, got {options.exact_width}")
    for rate in options.rate:
        check_rate("--rate", rate)
    check_rate("--input-rate", options.input_rate)
    for name in _FILES if options.out.is_dir() else ():
        check_output(options.out / name, *filter(None, [options.table]))


def _from_table(options: argparse.Namespace) -> tuple[Dataset, Units, np.ndarray]:
    """Return the table split and standardised, the target's units, and the test rows' numbers."""
    schema, rows, without_target = tables.read_and_describe(options)
    if len(rows.x) < 10:
        raise ValueError(f"{options.table} must have at least 10 rows, got {len(rows.x)}")
    numbers = np.setdiff1d(1 + np.arange(len(rows.x) + len(without_target)), without_target)
    held_out = min(len(rows.x) // 4, _MAX_TEST_ROWS)
    chosen = [
        part.x for part in split(options.seed, Rows(np.arange(len(rows.x)), rows.y), held_out)
    ]
    train, test = map(rows.take, chosen)
    center, scale = center_and_scale(train.x)
    parts = [Rows((x - center) / scale, y) for x, y in (train, test)]
    units = Units()
    if not schema.classes:
        units = Units(float(train.y.mean()), float(train.y.std()) or 1.0)
        parts = [Rows(x, (y - units.center) / units.scale) for x, y in parts]
    return Dataset(parts[0], parts[1], schema.classes), units, numbers[chosen[1]]
