"""One call gives a paper's table of results, with intervals, for several methods side by side."""

from collections.abc import Callable, Mapping
from typing import SupportsIndex, TypeVar

import jax
import numpy as np

from jaxdrop.analysis.evaluation import weighted
from jaxdrop.analysis.evaluation.methods import (
    Method,
    Prediction,
    as_method,
    class_measures,
    novelty_scores,
    owners_of,
    real_places,
    regression_measures,
)
from jaxdrop.analysis.evaluation.table import Evaluation
from jaxdrop.checks import check_count, is_concrete
from jaxdrop.metrics.arrays import ArrayInput
from jaxdrop.metrics.binary import is_binary
from jaxdrop.metrics.draws import key_words
from jaxdrop.metrics.validation import as_fraction, as_mask, with_axes

Given = TypeVar("Given")
Result = TypeVar("Result")

_BIAS = "Calibration error is biased upward on few rows, and its interval more so."
_COUNTS = "CRPS and calibration error assume Gaussians, so they are left out for counts."


def evaluate(
    key: jax.typing.ArrayLike,
    methods: Mapping[str, Prediction] | Prediction,
    y: ArrayInput,
    *,
    novel: Mapping[str, Prediction] | Prediction | None = None,
    novelty: str | None = None,
    where: ArrayInput | None = None,
    novel_where: ArrayInput | None = None,
    bins: SupportsIndex = 15,
    resamples: SupportsIndex = 1000,
    level: float = 0.95,
) -> Evaluation:
    """Measure several methods on the same test rows, with paired bootstrap intervals.

    For classes, the measures are `accuracy`, `nll`, `brier`, `ece` and `aurc`. For regression they
    are `rmse`, the log-loss, `gaussian_crps`, `regression_calibration_error`, and the area under
    the `risk_coverage` curve of squared errors by variance. Novel rows add `auroc`,
    `average_precision` and `fpr_at_recall`. An `Ensemble` of counts must hold its
    `log_likelihood`, and its table has no CRPS or calibration error.

    Args:
        key: It chooses the resamples, which all methods share.
        methods: Each method's predictions by its name, or those of one method. They are an
            `Ensemble`, probabilities, or a tuple of a mean and a variance. A regression's log-loss
            is that of a Gaussian, unless an `Ensemble` holds its own `log_likelihood` of `y`.
        y: The labels or targets.
        novel: The same methods' predictions for out-of-distribution rows.
        novelty: The score that should detect those: "entropy" (the default for classes),
            "max_probability", "variance" (the default for regression), or an `Ensemble`'s
            "mutual_information". It is averaged over a row's tokens, labels or outputs.
        where: False marks padding. Rows on axis 0 are resampled, so a sequence stays whole.
        novel_where: The same for the novel rows.
        bins: How many bins of equal width `ece` has.
        resamples: How many resamples are drawn.
        level: The share of the resampled values that each interval holds.

    Returns:
        The `Evaluation`, which prints as a table.

    >>> methods = {"sure": [0.9, 0.1, 0.8, 0.9], "unsure": [0.6, 0.4, 0.4, 0.4]}
    >>> table = evaluate(jax.random.key(0), methods, [1, 0, 1, 0])
    >>> print(f"{table['sure']['brier'].value:.4f}")
    0.2175
    """
    predictions = [*_by_name(methods).values(), *_by_name({} if novel is None else novel).values()]
    if not is_concrete((seed := key_words(key), predictions, y, where, novel_where)):
        raise ValueError("evaluate cannot run under jit, vmap or grad; the measures can")
    if novel is None and not (novelty is None and novel_where is None):
        raise ValueError("novelty and novel_where need novel, the predictions for novel rows")
    resamples, bins = check_count("resamples", resamples, minimum=2), check_count("bins", bins)
    share, y = as_fraction("level", level), with_axes("y", y, "rows")
    given = _for_each("methods", _by_name(methods), lambda _, each: as_method(each))
    measures = _measures(given, y, where, bins)

    names, notes = [*next(iter(measures.values()))], [_BIAS]
    if any(method.has_counts for method in given.values()):
        names, notes = ["rmse", "log_loss", "aurc"], [_COUNTS]
        measures = {method: {name: own[name] for name in names} for method, own in measures.items()}
    if mixtures := [str(name) for name, method in given.items() if method.has_own_likelihood]:
        notes += [f"The log-loss of {', '.join(mixtures)} is that of the mixture of its members."]
    owners, novel_rows = owners_of(real_places(as_mask(where, y.shape), y.shape)), 0
    title = f"{owners[-1] + 1:,} rows"
    if novel is not None:
        is_regression = "rmse" in names
        novelty = novelty or ("variance" if is_regression else "entropy")
        detections, novel_rows = _detections(given, _by_name(novel), y, novelty, where, novel_where)
        measures = {name: measures[name] | {"detection": detections[name]} for name in given}
        names += ["auroc", "average_precision", "fpr"]
        title += f" and {novel_rows:,} novel rows"
        notes += [f"Novel rows are the positives, and are detected by {novelty}."]

    values = [
        [np.vstack([measure(block) for measure in own.values()]) for own in measures.values()]
        for block in weighted.draw(np.random.default_rng(seed), resamples, owners, novel_rows)
    ]
    title += f", with {float(100 * share):g}% intervals from {resamples:,} paired resamples"
    return Evaluation((*given,), (*names,), np.concatenate(values, -1), share, title, (*notes,))


def _measures(
    methods: Mapping[str, Method], y: np.ndarray, where: ArrayInput | None, bins: int
) -> dict[str, dict[str, weighted.Measure]]:
    """Return each method's measures on the test rows."""
    if len({method.variance is None for method in methods.values()}) != 1:
        raise ValueError("methods must be one or more classifiers, or one or more regressions")
    # Beside a method with two columns, a binary one counts both classes in its Brier score too.
    brier_share = 0.5 if all(is_binary(method.mean, y) for method in methods.values()) else 1

    def measures_of(_: str, method: Method) -> dict[str, weighted.Measure]:
        if method.variance is None:
            return class_measures(method, y, where, bins, brier_share)
        return regression_measures(method, method.variance, y, where)

    return _for_each("methods", methods, measures_of)


def _detections(
    methods: Mapping[str, Method],
    novel: Mapping[str, Prediction],
    y: np.ndarray,
    novelty: str,
    where: ArrayInput | None,
    novel_where: ArrayInput | None,
) -> tuple[dict[str, weighted.Measure], int]:
    """Return each method's measures of detection, and the number of novel rows."""
    if set(novel) != set(methods):
        raise ValueError(f"novel must have the names {list(methods)}, got {list(novel)}")

    def scores(name: str, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
        own, other = methods[name], as_method(prediction)
        binary = is_binary(own.mean, y)
        same_classes = binary or own.mean.shape[-1] == other.mean.shape[-1]
        if not same_classes or _count_axes(own.mean) != _count_axes(other.mean):
            raise ValueError(f"shape {other.mean.shape} does not go with {own.mean.shape}")
        return (
            novelty_scores(own, novelty, binary, where),
            novelty_scores(other, novelty, binary, novel_where),
        )

    sets = _for_each("novel", novel, scores)
    rows = {len(second) for _, second in sets.values()}
    if len(rows) > 1:
        raise ValueError(f"novel must have the same rows for all methods, got {sorted(rows)} rows")
    return {name: weighted.detection(*both) for name, both in sets.items()}, rows.pop()


def _count_axes(values: np.ndarray) -> int:
    """Count the axes, apart from a last one that holds a single output."""
    return values.ndim - (values.shape[1:][-1:] == (1,))


def _by_name(methods: Mapping[str, Prediction] | Prediction) -> Mapping[str, Prediction]:
    return methods if isinstance(methods, Mapping) else {"model": methods}


def _for_each(
    argument: str, methods: Mapping[str, Given], function: Callable[[str, Given], Result]
) -> dict[str, Result]:
    """Apply a function to each method and its name. An error says which method it was for."""
    results = {}
    for name, method in methods.items():
        try:
            results[name] = function(name, method)
        except ValueError as error:
            raise ValueError(f"{argument}[{name!r}]: {error}") from None
    return results
