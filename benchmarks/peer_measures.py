"""Time the uncertainty measures beside scikit-learn, SciPy and Baal, on the same NumPy arrays.

    python benchmarks/peer_measures.py [batch] [small] [large] [results]

Each part takes under a minute on two cores. Times include our input checks, and "first" includes
any compiling. "Gap" is the largest difference between the two answers.
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from baal.active.heuristics import BALD, BatchBALD
from scipy import optimize, special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from timing import peak_bytes

from jaxdrop import acquisition, analysis, calibration, metrics

# A name, our call, the peer's name, and its call.
Case = tuple[str, Callable[[], Any], str, Callable[[], Any]]


def pool(rows: int, members: int = 100) -> np.ndarray:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((members, rows, 10), np.float32)
    return special.softmax(2 * rng.standard_normal((rows, 10), np.float32) + noise, axis=-1)


def measures(rows: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((rows, 10), np.float32)
    probs = special.softmax(logits, axis=-1)
    labels = np.argmax(logits / 2 + rng.gumbel(size=logits.shape), axis=-1)
    mean, targets = rng.standard_normal((2, rows), np.float32)
    familiar, novel = mean[: rows // 2], targets[: rows // 2] + 1
    is_novel, scores = np.arange(rows) >= rows // 2, np.concatenate([familiar, novel])

    def fpr() -> float:
        false, true, _ = sk.roc_curve(is_novel, scores, drop_intermediate=False)
        return false[np.searchsorted(true, 0.95)]

    def curve(strategy: str) -> np.ndarray:
        correct = probs.argmax(-1) == labels
        return calibration_curve(correct, probs.max(-1), n_bins=5, strategy=strategy)[0]

    def temperature() -> float:
        def loss(t: float) -> float:
            return -special.log_softmax(logits / np.float32(t), -1)[np.arange(rows), labels].mean()

        return optimize.minimize_scalar(loss, bounds=(0.1, 10)).x

    yield "entropy", lambda: metrics.entropy(probs), "SciPy", lambda: stats.entropy(probs, axis=-1)
    for name, ours, theirs in [
        (
            "accuracy",
            lambda: metrics.accuracy(probs, labels),
            lambda: sk.accuracy_score(labels, probs.argmax(-1)),
        ),
        ("nll", lambda: metrics.nll(probs, labels), lambda: sk.log_loss(labels, probs)),
        ("brier", lambda: metrics.brier(probs, labels), lambda: sk.brier_score_loss(labels, probs)),
        (
            "reliability, width",
            lambda: metrics.reliability(probs, labels, 5).accuracy[-4:],
            lambda: curve("uniform")[-4:],
        ),
        (
            "reliability, mass",
            lambda: metrics.reliability(probs, labels, 5, "mass").accuracy,
            lambda: curve("quantile"),
        ),
        (
            "auroc",
            lambda: metrics.auroc(familiar, novel),
            lambda: sk.roc_auc_score(is_novel, scores),
        ),
        (
            "average_precision",
            lambda: metrics.average_precision(familiar, novel),
            lambda: sk.average_precision_score(is_novel, scores),
        ),
        ("fpr_at_recall", lambda: metrics.fpr_at_recall(familiar, novel), fpr),
    ]:
        yield name, ours, "scikit-learn", theirs
    yield (
        "gaussian_log_likelihood",
        lambda: metrics.gaussian_log_likelihood(mean, 4.0, targets),
        "SciPy",
        lambda: stats.norm.logpdf(targets, mean, 2).mean(),
    )
    yield (
        "fit_temperature",
        lambda: calibration.fit_temperature(logits, labels),
        "SciPy",
        temperature,
    )

    sample, key = targets[: max(1000, rows // 100)], jax.random.key(0)
    yield (
        f"bootstrap of a mean, {len(sample):,} rows",
        lambda: metrics.bootstrap(key, np.mean, sample)[1:],
        "SciPy",
        lambda: (
            stats.bootstrap(
                (sample,), np.mean, n_resamples=1000, method="percentile"
            ).confidence_interval
        ),
    )
    members = pool(rows // 100)
    theirs_layout = np.ascontiguousarray(members.transpose(1, 2, 0))
    yield (
        f"bald, 100 members, {rows // 100:,} rows",
        lambda: acquisition.bald(members, 10).indices,
        "Baal",
        lambda: BALD()(theirs_layout)[:10],
    )


def joint_information(member_probs: np.ndarray, draws: int = 200) -> float:
    """I(labels of all rows; member), from `draws` labellings by each member."""
    log_probs, rng = np.log(member_probs, dtype=float), np.random.default_rng(0)
    labels = np.argmax(log_probs + rng.gumbel(size=(draws, *log_probs.shape)), axis=-1)
    likelihood = np.einsum("dirc,jrc->dij", np.eye(10)[labels], log_probs, optimize=True)
    return np.einsum("dii->di", special.log_softmax(likelihood, -1)).mean() + np.log(len(log_probs))


def batch() -> None:
    """Both sides get 1,000 labellings: Baal draws `num_draw` for each of the 100 members."""
    members = pool(10_000)
    theirs_layout = np.ascontiguousarray(members.transpose(1, 2, 0))

    def ours() -> np.ndarray:
        return acquisition.batch_bald(jax.random.key(0), members, 10).indices

    print("\n| 10 of 10,000 rows | seconds | process's peak so far, MB | joint information, nats |")
    print("|---|--:|--:|--:|")
    for name, call in [
        ("the pool's first 10 rows", lambda: np.arange(10)),
        ("batch_bald, first call", ours),
        ("batch_bald, later", ours),
        ("Baal's BatchBALD", lambda: BatchBALD(10, num_draw=10)(theirs_layout)[:10]),
    ]:
        ms, picked = timed(call)
        peak = peak_bytes() / 1e6
        nats = joint_information(members[:, np.asarray(picked)])
        print(f"| {name} | {ms / 1000:.1f} | {peak:.0f} | {nats:.2f} |", flush=True)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return 1000 * (time.perf_counter() - start), result


def best(call: Callable[[], Any]) -> tuple[float, Any]:
    """The fastest of up to 20 calls, stopping once they have taken a second."""
    runs = [timed(call)]
    while len(runs) < 20 and sum(ms for ms, _ in runs) < 1000:
        runs.append(timed(call))
    return min(runs, key=lambda run: run[0])


def table(rows: int) -> None:
    print(f"\n| {rows:,} rows | first, ms | later, ms | peer | peer, ms | speed-up | gap |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for name, ours, peer, theirs in measures(rows):
        first, (later, answer), (other, expected) = timed(ours)[0], best(ours), best(theirs)
        gap = np.abs(np.asarray(answer) - np.asarray(expected)).max()
        times = f"{first:.0f} | {later:.2f} | {peer} | {other:.2f} | {other / later:.1f}"
        print(f"| {name} | {times} | {gap:.0e} |", flush=True)


def results() -> None:
    """Time the table of 8 measures with 1,000 resamples, with half as many novel rows."""
    print("\n| rows | methods | first, s | later, s |\n|--:|--:|--:|--:|")
    rng, key = np.random.default_rng(0), jax.random.key(0)
    for rows, count in itertools.product((1000, 50_000), (1, 3)):
        logits = 4 * rng.standard_normal((count, rows, 10), np.float32)
        labels = np.argmax(logits[0] + rng.gumbel(size=(rows, 10)), axis=-1)
        methods = dict(enumerate(special.softmax(logits[0] + logits / 4, axis=-1)))
        novel = dict(enumerate(special.softmax(logits[:, ::2] / 2, axis=-1)))
        call = functools.partial(analysis.evaluate, key, methods, labels, novel=novel)
        first, later = timed(call)[0], best(call)[0]
        print(f"| {rows:,} | {count} | {first / 1000:.3f} | {later / 1000:.3f} |", flush=True)


def main() -> None:
    parts = {
        "batch": batch,
        "small": lambda: table(1000),
        "large": lambda: table(1_000_000),
        "results": results,
    }
    jax.numpy.zeros(1).block_until_ready()  # start the backend outside the first timing
    for part in sys.argv[1:] or parts:
        parts[part]()


if __name__ == "__main__":
    main()
