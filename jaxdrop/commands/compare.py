"""Train dropout nets, and compare each one's mean net with its ensemble."""

import argparse
import functools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jaxdrop as jd
from jaxdrop.analysis.report import Report, format_gap, format_table
from jaxdrop.checks import check_count, check_rate
from jaxdrop.data import DATASETS, Dataset
from jaxdrop.ensemble.exact import MAX_UNITS
from jaxdrop.nets.net import Params

_SHOWN = 12


class Defaults(NamedTuple):
    widths: list[int]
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
    add("--dataset", choices=DATASETS, default="digits", help="default: digits")
    add("--widths", type=int, nargs="+", metavar="N", help="the deep net's hidden layers")
    add("--exact-width", type=int, default=16, metavar="H", help="the shallow net's; default: 16")
    add("--rate", type=float, nargs="+", default=[0.5], help="one, or one a layer; default: 0.5")
    add("--input-rate", type=float, default=0.0, help="the deep net's; default: 0")
    add("--epochs", type=int, help="default: 100 for digits, 300 for iris, else 15")
    add("--members", type=int, default=1024, help="sampled sub-networks; default: 1024")
    add("--repeats", type=int, default=3, help="runs with and without dropout; default: 3")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=Path, default=Path("out"), help="folder for figures and JSON; default: out")


def run(options: argparse.Namespace) -> None:
    _complete(options)
    data = jd.data.load(options.dataset, options.seed)
    options.out.mkdir(parents=True, exist_ok=True)
    print(f"{options.dataset}: {len(data.train.x):,} training rows, {len(data.test.x):,} test rows")
    keys = jax.random.split(jax.random.key(options.seed), 4)

    rates = options.rate if len(options.rate) > 1 else options.rate[0]
    classes = len(data.classes)
    deep = jd.mlp(
        options.widths, classes, rate=rates, input_rate=options.input_rate, inverted=False
    )
    shallow = jd.mlp(options.exact_width, classes, rate=options.rate[-1], inverted=False)

    params, curves = _dropout_or_not(keys[0], deep, data, options)
    reports = {
        "one_hidden_layer": _one_layer(keys[1], keys[2], shallow, data, options),
        "deep": _deep(keys[3], deep, params, data, options),
    }
    least_sure = _least_sure(reports["deep"].ensembles["sampled"], data)
    results = {
        "options": vars(options) | {"out": str(options.out)},
        "training": curves,
        **{name: report.to_dict() for name, report in reports.items()},
        "least_sure": least_sure,
    }
    (options.out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    _draw(curves, reports, data, options.out)
    print(f"\nFigures and results.json are in {options.out}")


def _complete(options: argparse.Namespace) -> None:
    """Fill in the data set's defaults, and refuse bad options before any work is done."""
    for name, value in _DEFAULTS[options.dataset]._asdict().items():
        if getattr(options, name, None) is None:
            setattr(options, name, value)
    for width in options.widths:
        check_count("--widths", width)
    for name, least in {"epochs": 1, "members": 2, "repeats": 1, "seed": 0}.items():
        check_count(f"--{name}", getattr(options, name), least)
    if options.seed >= 2**32:
        raise ValueError(f"--seed must be below 2^32, got {options.seed}")
    if not 1 <= options.exact_width <= MAX_UNITS:
        raise ValueError(f"--exact-width must be from 1 to {MAX_UNITS}, got {options.exact_width}")
    if len(options.rate) not in (1, len(options.widths)):
        raise ValueError(f"--rate needs one value, or one for each width, got {options.rate}")
    for rate in options.rate:
        check_rate("--rate", rate)
    check_rate("--input-rate", options.input_rate)


@functools.cache  # the same object, so that repeated runs share their compiled loop
def _adam(learning_rate: float, steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(learning_rate, steps))


def _train(
    key: jax.Array, net: jd.Net, data: Dataset, options: argparse.Namespace
) -> tuple[Params, jd.History]:
    first, second = jax.random.split(key)
    state, history = jd.train(
        second,
        net,
        jd.init(first, net, data.train.x),
        data.train,
        optimizer=_adam(
            options.learning_rate,
            options.epochs * math.ceil(len(data.train.x) / options.batch_size),
        ),
        epochs=options.epochs,
        batch_size=options.batch_size,
        validation=data.test,  # only watched: nothing is chosen on it
    )
    return state.params, history


def _dropout_or_not(
    key: jax.Array, net: jd.Net, data: Dataset, options: argparse.Namespace
) -> tuple[Params, dict[str, Any]]:
    widths = "-".join(map(str, [data.train.x.shape[1], *options.widths, len(data.classes)]))
    runs = f"mean ± standard error of {options.repeats} runs" if options.repeats > 1 else "one run"
    print(f"\n1. Dropout against no dropout ({widths}, {options.epochs} epochs, {runs})")
    plain = jd.mlp(options.widths, len(data.classes), rate=0)
    curves, finals, table = {}, [], [["  ", "test error %", "test log-loss"]]
    for name, each in {"no dropout": plain, "dropout": net}.items():
        keys = jax.random.split(key, options.repeats)
        trained = [_train(key, each, data, options) for key in keys]
        error = np.array([history.validation_error for _, history in trained])
        loss = np.array([history.validation_loss for _, history in trained])
        curves[name] = {"test_error": error.tolist(), "test_log_loss": loss.tolist()}
        table.append(
            [f"   {name}", _mean_of_runs(100 * error[:, -1], 2), _mean_of_runs(loss[:, -1], 3)]
        )
        finals.append(np.array([100 * error[:, -1], loss[:, -1]]))
    error, loss = finals[1] - finals[0]  # runs are paired: they start from the same weights
    table.append(["   change", _mean_of_runs(error, 2, "+"), _mean_of_runs(loss, 3, "+")])
    print(format_table(table), flush=True)
    return trained[0][0], curves


def _mean_of_runs(values: np.ndarray, digits: int, sign: str = "") -> str:
    error = f" ± {values.std(ddof=1) / len(values) ** 0.5:.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():{sign}.{digits}f}{error}"


def _one_layer(
    key: jax.Array, mask_key: jax.Array, net: jd.Net, data: Dataset, options: argparse.Namespace
) -> Report:
    params, _ = _train(key, net, data, options)
    report = jd.analysis.compare(
        mask_key, net, params, *data.test, members=options.members, exact=True
    )
    count = report.counts["exact"]
    print(f"\n2. One hidden layer of {options.exact_width}: against all {count:,} sub-networks")
    _print_gaps(report, "exact")
    largest = report.rows["exact geometric"].largest_difference
    print(
        f"   No probability of the geometric mean is more than {largest:.1e} from the mean net's.",
        flush=True,
    )
    return report


def _deep(
    key: jax.Array, net: jd.Net, params: Params, data: Dataset, options: argparse.Namespace
) -> Report:
    report = jd.analysis.compare(key, net, params, *data.test, members=options.members, exact=False)
    print(f"\n3. The dropout net of part 1: against {options.members:,} sampled sub-networks")
    _print_gaps(report, "sampled")
    return report


def _print_gaps(report: Report, source: str) -> None:
    verdicts = {
        "real": "a real gap",
        "noise": "within sampling noise",
        "rounding": "equal to rounding",
    }
    table = [["  ", "accuracy", "log-loss", "distance to the mean net", ""]]
    for name in ("mean net", f"{source} geometric", f"{source} arithmetic"):
        scores, gaps, _ = report.rows[name]
        gap = gaps.get("distance")
        cells = [format_gap(gap), verdicts[gap.verdict]] if gap else ["", ""]
        table.append(
            [f"   {name}", f"{scores['accuracy']:.4f}", f"{scores['log_loss']:.4f}", *cells]
        )
    print(format_table(table))


def _least_sure(ensemble: jd.Ensemble, data: Dataset) -> list[dict[str, Any]]:
    probs, entropy = np.asarray(ensemble.arithmetic), np.asarray(ensemble.entropy)
    rows = [
        {
            "row": row,
            "label": data.classes[data.test.y[row]],
            "top": {data.classes[c]: float(probs[row, c]) for c in np.argsort(-probs[row])[:2]},
            "entropy": float(entropy[row]),
            "mutual_information": float(np.asarray(ensemble.mutual_information)[row]),
        }
        for row in np.argsort(-entropy, kind="stable")[:_SHOWN].tolist()
    ]
    print("\n4. The test rows that this ensemble is least sure of")
    table = [["   row", "label", "top classes", "entropy", "mutual information"]]
    for row in rows[:5]:
        top = ", ".join(f"{name} ({p:.0%})" for name, p in row["top"].items())  # type: ignore[attr-defined]
        numbers = [f"{row['entropy']:.2f}", f"{row['mutual_information']:.2f}"]
        table.append([f"   {row['row']}", str(row["label"]), top, *numbers])
    print(format_table(table))
    return rows


def _draw(curves: dict[str, Any], reports: dict[str, Report], data: Dataset, out: Path) -> None:
    from matplotlib.figure import Figure  # needs no display

    def panels(count: int, height: float = 4) -> tuple[Figure, Any]:
        figure = Figure((11 if count == 2 else 7, height), layout="constrained")
        return figure, figure.subplots(1, count)

    figure, axes = panels(2)
    for ax, name, label in zip(
        axes, ("test_error", "test_log_loss"), ("test error", "test log-loss"), strict=True
    ):
        jd.plots.learning_curves(
            {k: curve[name] for k, curve in curves.items()}, label=label, ax=ax
        )
        # The first epochs would flatten the difference that the figure is there to show.
        ax.set_ylim(0, 3 * max(np.mean(curve[name], 0)[-1] for curve in curves.values()) + 1e-3)
    figure.savefig(out / "training.png", dpi=120)

    figure, axes = panels(2)
    for ax, report, title in zip(
        axes, reports.values(), ("one hidden layer", "the deep net"), strict=True
    ):
        report.plot(ax).set_title(title)
    figure.savefig(out / "convergence.png", dpi=120)

    if data.image_shape is not None:
        figure, ax = panels(1, 3.9)
        ensemble = reports["deep"].ensembles["sampled"]
        shown = data.test.x, ensemble.arithmetic, ensemble.entropy, data.test.y, _SHOWN
        jd.plots.least_certain(*shown, class_names=data.classes, ax=ax)
        ax.set_title("Highest entropy under the ensemble (red: wrong)")
        figure.savefig(out / "least_sure.png", dpi=120)
