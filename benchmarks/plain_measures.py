"""Every measure beside the few jitted lines that a user would write, which check nothing."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from timing import against_plain, print_table

import jaxdrop as jd
from jaxdrop import acquisition, calibration, metrics

KEY = jax.random.key(0)
SIZES = [(1, 2), (100, 2), (100_000, 2), (100, 1000), (100_000, 1000)]  # rows, classes
MEMBERS, MOST_CELLS = 16, 10**8


def entropy(p: Any) -> Any:
    return special.entr(p).sum(-1)


def information(members: Any) -> Any:
    return entropy(members.mean(0)) - entropy(members).mean(0)


def at(p: Any, y: Any) -> Any:
    return p[jnp.arange(len(y)), y]


def bins(p: Any, y: Any) -> Any:
    index, wrong = (p.max(-1) * 15).astype(int), (p.argmax(-1) == y) - p.max(-1)
    return jnp.bincount(index, wrong, length=16)


def risks(scores: Any, losses: Any) -> Any:
    return jnp.cumsum(losses[scores.argsort()]) / jnp.arange(1, len(scores) + 1)


def temperature(logits: Any, y: Any) -> Any:
    slope = jax.grad(lambda log_t: -at(jax.nn.log_softmax(logits / jnp.exp(log_t)), y).mean())
    return jnp.exp(jax.lax.fori_loop(0, 20, lambda i, t: t - jnp.sign(slope(t)) * 4 / 2**i, 0.0))


def absolute(mean: Any, variance: Any) -> Any:
    std = jnp.sqrt(variance)
    return mean * (2 * stats.norm.cdf(mean / std) - 1) + 2 * std * stats.norm.pdf(mean / std)


def mixture_crps(m: Any, v: Any, t: Any) -> Any:
    return absolute(m - t, v).mean() - absolute(m - m[:, None], v + v[:, None]).mean() / 2


def bootstrap(values: Any) -> Any:
    keys = jax.random.split(KEY, 200)
    means = jax.lax.map(lambda key: jax.random.choice(key, values, values.shape).mean(), keys)
    return jnp.quantile(means, jnp.array([0.025, 0.975]))


def log_density(m: Any, v: Any, t: Any) -> Any:
    return stats.norm.logpdf(t, m, jnp.sqrt(v))


# Ours, the plain version, and the names of their arguments.
CASES: list[tuple[Callable, Callable, str]] = [
    (metrics.entropy, entropy, "probs"),
    (metrics.margin, lambda p: p.max(-1) - (p * (p < p.max(-1)[:, None])).max(-1), "probs"),
    (metrics.accuracy, lambda p, y: jnp.mean(p.argmax(-1) == y), "probs labels"),
    (metrics.nll, lambda p, y: -jnp.log(at(p, y)).mean(), "probs labels"),
    (metrics.brier, lambda p, y: ((p * p).sum(-1) - 2 * at(p, y) + 1).mean(), "probs labels"),
    (metrics.reliability, bins, "probs labels"),
    (metrics.ece, lambda p, y: jnp.abs(bins(p, y)).sum() / len(y), "probs labels"),
    (metrics.aurc, lambda p, y: risks(-p.max(-1), p.argmax(-1) != y).mean(), "probs labels"),
    (calibration.class_scores, lambda p, y: 1 - at(p, y), "probs labels"),
    (calibration.conformal_sets, lambda p, q: 1 - p <= q, "probs level"),
    (calibration.fit_temperature, temperature, "logits labels"),
    (calibration.apply_temperature, lambda z, t: jax.nn.softmax(z / t), "logits level"),
    (jd.mixture, lambda m: m.mean(0), "members"),
    (jd.product, lambda m: jax.nn.softmax(jnp.log(m).mean(0)), "members"),
    (metrics.expected_entropy, lambda m: entropy(m).mean(0), "members"),
    (metrics.mutual_information, information, "members"),
    (metrics.variation_ratio, lambda m: 1 - (m == m.max(-1)[..., None]).mean(0).max(-1), "members"),
    (functools.partial(acquisition.bald, size=1), lambda m: information(m).argmax(), "members"),
    (metrics.risk_coverage, risks, "mean variance"),
    (metrics.auroc, lambda a, b: jnp.searchsorted(a.sort(), b).mean() / len(a), "mean targets"),
    (metrics.fpr_at_recall, lambda a, b: jnp.mean(a >= jnp.quantile(b, 0.05)), "mean targets"),
    (functools.partial(metrics.bootstrap, KEY, jnp.mean, resamples=200), bootstrap, "mean"),
    (metrics.gaussian_log_likelihood, lambda *g: log_density(*g).mean(), "mean variance targets"),
    (
        metrics.gaussian_crps,
        lambda m, v, t: jnp.mean(absolute(m - t, v) - jnp.sqrt(v / math.pi)),
        "mean variance targets",
    ),
    (
        metrics.mixture_log_likelihood,
        lambda *g: special.logsumexp(log_density(*g), 0, 1 / MEMBERS).mean(),
        "means variances targets",
    ),
    (metrics.mixture_crps, mixture_crps, "means variances targets"),
    (metrics.gaussian_interval, lambda m, v: (m - 2 * v**0.5, m + 2 * v**0.5), "mean variance"),
    (metrics.interval_width, lambda a, b: jnp.mean(b - a), "mean upper"),
    (
        metrics.interval_coverage,
        lambda a, b, t: jnp.mean((a <= t) & (t <= b)),
        "mean upper targets",
    ),
    (calibration.residual_scores, lambda m, v, t: abs(t - m) / v**0.5, "mean variance targets"),
    (
        calibration.fit_variance_scale,
        lambda m, v, t: jnp.mean((t - m) ** 2 / v),
        "mean variance targets",
    ),
    (calibration.conformal_threshold, lambda s: jnp.quantile(s, 0.9), "variance"),
    (
        calibration.conformal_intervals,
        lambda m, v, q: (m - q * v**0.5, m + q * v**0.5),
        "mean variance level",
    ),
]


@functools.cache
def arrays(rows: int, classes: int) -> dict[str, Any]:
    """What the measures take. Those of a regression come only with the two-class sizes."""
    rng = np.random.default_rng(0)
    logits = jnp.asarray(rng.standard_normal((rows, classes), np.float32))
    found = {"logits": logits, "probs": jax.nn.softmax(logits), "labels": logits.argmin(-1)}
    if MEMBERS * logits.size <= MOST_CELLS:
        found["members"] = jax.nn.softmax(logits + rng.normal(size=(MEMBERS, rows, classes)))
    if classes == 2:
        means, logs = jnp.asarray(rng.standard_normal((2, MEMBERS, rows), np.float32))
        found |= {"means": means, "variances": jnp.exp(logs), "targets": logs[1]}
        found |= {"mean": means[0], "variance": jnp.exp(logs[0]), "upper": means[0] + 1}
    return found | {"level": 0.5}


def cells(ours: Callable, plain: Callable, names: str) -> Iterator[str]:
    yield getattr(ours, "func", ours).__name__
    for size in SIZES:
        given = [arrays(*size).get(name) for name in names.split()]
        calls = (functools.partial(function, *given) for function in (ours, jax.jit(plain)))
        yield "" if any(each is None for each in given) else against_plain(*calls)


if __name__ == "__main__":
    header = [f"{rows:,} × {classes:,}" for rows, classes in SIZES]
    print_table(["rows × classes", *header], (cells(*case) for case in CASES))
