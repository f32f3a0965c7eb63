"""How far is the mean net from the geometric and the arithmetic mean of its sub-networks?

Depth, width, rate and input dropout change one at a time. And how many members match it?

    python experiments/mean_net.py --out DIR    # about 4 minutes on one core
"""

from dataclasses import dataclass
from typing import Any

import harness
import jax
import recipes

import jaxdrop as jd

Shape = tuple[int, int, float, float]  # depth, width, rate, input rate


@dataclass(frozen=True)
class Config:
    dataset: str = "mnist"
    rows: int = 10_000
    epochs: int = 15
    seeds: int = 3
    test_rows: int = 1000
    members: int = 1024
    exact_rows: int = 200
    exact: tuple[Shape, ...] = ((2, 10, 0.1, 0), (2, 10, 0.3, 0), (2, 10, 0.5, 0))
    # The first is the one whose members are counted.
    sampled: tuple[Shape, ...] = (
        *[(depth, 256, 0.5, 0) for depth in (2, 1, 3, 5)],
        *[(2, width, 0.5, 0) for width in (64, 1024)],
        *[(2, 256, rate, 0) for rate in (0.2, 0.8)],
        *[(2, 256, 0.5, input_rate) for input_rate in (0.2, 0.5)],
    )
    counts: tuple[int, ...] = (2, 4, 8, 16, 32, 64, 128)


def record_gaps(
    results: harness.Results, shape: Shape, source: str, report: jd.analysis.Report
) -> None:
    row = "{} x {}, rate {}, inputs {}".format(*shape) + (", exact" if source == "exact" else "")
    for mean in ("geometric", "arithmetic"):
        gaps = report.predictors[f"{source} {mean}"].gaps
        found = {
            "distance": gaps["distance"].value,
            "other class %": -100 * gaps["agreement"].value,
        }
        results.add(
            "hidden layers", row, {f"{mean}: {name}": value for name, value in found.items()}
        )


def count_members(
    key: jax.Array, net: jd.Net, params: Any, test: Any, config: Config, results: harness.Results
) -> None:
    base = recipes.error(recipes.predict(net, params, test.x), test.y)
    for members in config.counts:
        for masks, stratified in {"independent": False, "stratified": True}.items():
            ensembles = [
                jd.sample_ensemble(key, net, params, test.x, members=members, stratified=stratified)
                for key in jax.random.split(key, 3)
            ]
            for mean in ("geometric", "arithmetic"):
                errors = [recipes.error(getattr(e, mean), test.y) for e in ensembles]
                results.add(
                    "members", members, {f"{mean}, {masks}": sum(errors) / len(errors) - base}
                )


def run(config: Config, results: harness.Results) -> None:
    for seed in range(config.seeds):
        train, _, test = recipes.splits(config.dataset, config.rows, seed)
        train_key, mask_key = jax.random.split(jax.random.key(seed))
        for shape in config.exact + config.sampled:
            depth, width, *rates = shape
            net, exact = recipes.lecture_net((width,) * depth, *rates), shape in config.exact
            params = recipes.fit_with_adam(train_key, net, train, config.epochs)
            rows = test.take(slice(config.exact_rows if exact else config.test_rows))
            options = {"members": config.members, "exact": exact, "convergence": False}
            report = jd.analysis.compare(mask_key, net, params, *rows, **options)
            record_gaps(results, shape, "exact" if exact else "sampled", report)
            if shape == config.sampled[0]:
                count_members(mask_key, net, params, test, config, results)

    with results.figure("members", size=(6, 3.8)) as ax:
        ax.axhline(0, color="0.5", linewidth=1)
        results.curves(
            ax,
            "members",
            xscale="log",
            xlabel="members",
            ylabel="test error less the mean net's, points",
        )
        ax.set_xticks(config.counts, config.counts)


if __name__ == "__main__":
    small = {"exact": ((2, 5, 0.5, 0),), "sampled": ((2, 32, 0.5, 0),), "counts": (4,)}
    harness.main(run, Config(), quick=Config("digits", rows=900, seeds=2, members=64, **small))
