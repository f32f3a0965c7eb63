"""The four parts of the report. Each prints its table and returns what it found."""

import argparse
import dataclasses
import math
from concurrent.futures import Executor, Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxdrop as jd
from jaxdrop.analysis.report import TITLES, Report, format_gap, format_table
from jaxdrop.commands.compare.units import Units, decimals_for
from jaxdrop.data import Dataset
from jaxdrop.nets.nested import Params

# For each kind of net and each measure, these hold a list of values by epoch for each run.
Curves = dict[str, dict[str, list[list[float]]]]

SHOWN = 12
_VERDICTS = {
    "real": "a real gap",
    "noise": "within sampling noise",
    "rounding": "equal to rounding",
}


class Story:
    """The report's work, which all starts at once so that one part compiles while another runs."""

    def __init__(
        self, data: Dataset, units: Units, options: argparse.Namespace, pool: Executor
    ) -> None:
        self.data, self.units, self.options = data, units, options
        self.keys = jax.random.split(jax.random.key(options.seed), 4)
        updates = options.epochs * math.ceil(len(data.train.x) / options.batch_size)
        self.optimizer = optax.adam(optax.cosine_decay_schedule(options.learning_rate, updates))
        rate = options.rate if len(options.rate) > 1 else options.rate[0]
        deep = self._net(options.hidden, rate=rate, input_rate=options.input_rate)
        # With its rates as arrays, the net shares its compiled training with the one at rate 0.
        noisy, plain = (_with_traced_rates(deep, factor) for factor in (1, 0))
        keys = jax.random.split(self.keys[0], options.repeats)
        first = pool.submit(self._train, keys[0], noisy, progress=None)

        def plain_runs() -> list[tuple[Params, jd.History]]:
            first.result()  # It compiles the code.
            return [self._train(key, plain) for key in keys]

        self.shallow_report = pool.submit(self._shallow_report)
        self.deep_report = pool.submit(
            lambda: self._compare(self.keys[3], deep, first.result()[0], exact=False)
        )
        self.runs: dict[str, Future[list[tuple[Params, jd.History]]]] = {
            "no dropout": pool.submit(plain_runs),
            "dropout": pool.submit(
                lambda: [first.result(), *(self._train(key, noisy, None) for key in keys[1:])]
            ),
        }

    def dropout_or_not(self) -> Curves:
        """Return every run's test curves."""
        options = self.options
        widths = " x ".join(map(str, options.hidden))
        runs = (
            f"mean ± standard error of {options.repeats} runs" if options.repeats > 1 else "one run"
        )
        print(f"\n1. Dropout against no dropout ({widths} units, {options.epochs} epochs, {runs})")
        error, unit = (
            ("test error %", 100) if self.data.classes else ("test RMSE", self.units.scale)
        )
        curves, finals = {}, {}
        for name, future in self.runs.items():
            trained = future.result()
            both = np.array([(unit * h.validation_error, h.validation_loss) for _, h in trained])  # type: ignore[operator]
            both[:, 1] = self.units.log_loss(both[:, 1])
            curves[name] = {error: both[:, 0].tolist(), "test log-loss": both[:, 1].tolist()}
            finals[name] = both[..., -1].T
        # The runs start alike in pairs, so their differences vary less than they do.
        finals["change"] = finals["dropout"] - finals["no dropout"]
        lines = [[name, *map(_mean_of_runs, values)] for name, values in finals.items()]
        _print([["", error, "test log-loss"], *lines])
        return curves

    def one_hidden_layer(self) -> Report:
        width = self.options.exact_width
        print(f"\n2. One hidden layer of {width}: against all {2**width:,} sub-networks")
        report = _print_report(self.shallow_report.result(), "exact")
        largest = report.predictors["exact geometric"].largest_difference
        print(f"   No output of the geometric mean is more than {largest:.1e} from the mean net's.")
        return report

    def deep(self) -> Report:
        print(
            f"\n3. The dropout net of part 1: against {self.options.members:,} sampled sub-networks"
        )
        return _print_report(self.deep_report.result(), "sampled")

    def least_certain(self, ensemble: jd.Ensemble, numbers: np.ndarray) -> list[dict[str, Any]]:
        e, classes, y = jax.device_get(ensemble), self.data.classes, self.data.test.y

        def describe(row: int) -> dict[str, str]:
            if not classes:
                show = self.units.show
                spread = self.units._replace(center=0.0).show(e.std[row, 0])
                return {"target": show(y[row]), "prediction": f"{show(e.mean[row, 0])} ± {spread}"}
            top = [f"{classes[c]} ({e.mean[row, c]:.0%})" for c in np.argsort(-e.mean[row])[:2]]
            return {"label": classes[y[row]], "top classes": ", ".join(top)}

        scores = {
            "entropy": self.units.log_loss(e.entropy),
            "mutual information": e.mutual_information,
        }
        rows = [
            {"row": int(numbers[row]), **describe(row)}
            | {k: round(float(v[row]), 3) for k, v in scores.items()}
            for row in np.argsort(-e.entropy, kind="stable")[:SHOWN]
        ]
        print("\n4. The test rows that this ensemble is least sure of")
        _print([list(rows[0]), *([str(cell) for cell in row.values()] for row in rows[:5])])
        return rows

    def _net(self, widths: list[int], **rates: Any) -> jd.Net:
        # The noise is fixed, as the equality does not hold where each sub-network has its own.
        head = None if self.data.classes else jd.Gaussian(0.5)
        return jd.mlp(widths, len(self.data.classes) or 1, inverted=False, head=head, **rates)

    def _train(
        self, key: jax.Array, net: jd.Net, progress: bool | None = False
    ) -> tuple[Params, jd.History]:
        first, second = jax.random.split(key)
        state, history = jd.train(
            second,
            net,
            jd.init(first, net, self.data.train.x),
            self.data.train,
            optimizer=self.optimizer,
            epochs=self.options.epochs,
            batch_size=self.options.batch_size,
            validation=self.data.test,  # It is only watched: nothing is chosen on it.
            progress=progress,
        )
        return state.params, history

    def _shallow_report(self) -> Report:
        net = self._net([self.options.exact_width], rate=self.options.rate[-1])
        return self._compare(self.keys[2], net, self._train(self.keys[1], net)[0], exact=True)

    def _compare(self, key: jax.Array, net: jd.Net, params: Params, exact: bool) -> Report:
        (x, y), members = self.data.test, self.options.members
        report = jd.analysis.compare(key, net, params, x, y, members=members, exact=exact)
        return self.units.report(report)


def _print_report(report: Report, source: str) -> Report:
    titles = [TITLES.get(name, name) for name in report.predictors["mean net"].scores]
    table = [["", *titles, "distance to the mean net", ""]]
    for name in ("mean net", f"{source} geometric", f"{source} arithmetic"):
        scores, gaps, _ = report.predictors[name]
        gap = gaps.get("distance")
        cells = [format_gap(gap), _VERDICTS[gap.verdict]] if gap else ["", ""]
        table.append(
            [
                name,
                *(format(v, "#.5g" if k == "rmse" else ".4f") for k, v in scores.items()),
                *cells,
            ]
        )
    _print(table)
    return report


def _with_traced_rates(net: jd.Net, factor: float) -> jd.Net:
    layers = [
        dataclasses.replace(layer, rate=jnp.float32(factor * layer.rate))
        if isinstance(layer, jd.Dropout)
        else layer
        for layer in net.layers
    ]
    return jd.Net(layers, net.head)


def _mean_of_runs(values: np.ndarray) -> str:
    error = values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else 0
    decimals = decimals_for(error or abs(values.mean()) / 100 or 1, digits=2)
    return f"{values.mean():.{decimals}f}" + f" ± {error:.{decimals}f}" * (len(values) > 1)


def _print(table: list[list[str]]) -> None:
    print(format_table([[f"   {first}", *rest] for first, *rest in table]))
