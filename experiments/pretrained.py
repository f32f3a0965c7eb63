"""How far is a pretrained transformer's mean net from the means of its sub-networks?

The model is DistilBERT, and the rows are SST-2's development set. Does averaging over masks help
log-loss, calibration, and the refusal of unsure rows?

    python experiments/pretrained.py --out DIR    # about 13 minutes on two cores
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import harness
import jax
import numpy as np
import torch
import transformers

import jaxdrop as jd
from jaxdrop.data.download import fetch

URL = (
    "https://raw.githubusercontent.com/clairett/pytorch-sentiment-classification/"
    "master/data/SST2/dev.tsv"
)
CHECKSUM = "sha256:eddea6b39e601dd4e7a672b53cc40fdf6019fa80522f351206c24340ca5d9359"
MEANS = ("geometric", "arithmetic")
BINS = 10
BY_DISAGREEMENT, SCALED = "arithmetic, by mutual information", "mean net, scaled"
# The first of these changes only the order of the rows, and the second only their probabilities.
ONLY_MEASURES = {BY_DISAGREEMENT: ("AURC %",), SCALED: ("log-loss", "ECE %")}


@dataclass(frozen=True)
class Config:
    # None stands for a tiny untrained model and invented sentences.
    model: str | None = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    rows: int = 872
    # A sentence is padded to the first of these that holds it. Each length is compiled once.
    lengths: tuple[int, ...] = (16, 24, 32, 40, 56)
    seeds: int = 3
    members: int = 40
    resamples: int = 1000


class Prediction(NamedTuple):
    """Probabilities, and the score by which rows are refused, the highest first."""

    probs: np.ndarray
    uncertainty: np.ndarray


def load(name: str, rows: int) -> tuple[Any, Any, list[str], np.ndarray]:
    """Return the model, its tokenizer, the sentences and their labels."""
    lines = fetch("sst2/dev.tsv", URL, CHECKSUM).read_text(encoding="utf-8").splitlines()
    texts, labels = zip(*(line.split("\t") for line in lines[:rows]), strict=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model, transformers.AutoTokenizer.from_pretrained(name), list(texts), np.int32(labels)


def invent(rows: int) -> tuple[Any, Any, list[str], np.ndarray]:
    """Return the same as `load`, but tiny and made up, so that nothing is downloaded."""
    words, generator = ["good", "bad", "not", "a", "film"], np.random.default_rng(0)
    texts = [" ".join(generator.choice(words, generator.integers(1, 7))) for _ in range(rows)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.DistilBertTokenizer(vocab={t: i for i, t in enumerate(tokens)})
    sizes = {"vocab_size": len(tokens), "dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 2}
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(initializer_range=0.6, **sizes)
    model = transformers.DistilBertForSequenceClassification(config)
    return model, tokenizer, texts, np.int32(["good" in text for text in texts])


def by_length(tokenizer: Any, texts: list[str], lengths: tuple[int, ...]) -> tuple[list, list[int]]:
    """Return a batch for each padded length, and the order in which they hold the sentences."""
    counts = [len(ids) for ids in tokenizer(texts)["input_ids"]]
    if max(counts) > max(lengths):
        raise ValueError(f"a sentence has {max(counts)} tokens, but the lengths are {lengths}")
    groups: dict[int, list[int]] = {}
    for row in np.argsort(counts, kind="stable"):
        groups.setdefault(min(n for n in lengths if n >= counts[row]), []).append(row)
    batches = [
        tokenizer([texts[row] for row in rows], padding="max_length", max_length=length)
        for length, rows in groups.items()
    ]
    return batches, [row for rows in groups.values() for row in rows]


def sample(seed: int, adapted: tuple, batches: list, mean_net: np.ndarray, members: int) -> dict:
    """Return one seed's means, and their distances from the mean net without sampling's noise."""
    key = jax.random.key(seed)
    ensemble = jd.sample_ensemble(key, *adapted, batches, members=members, keep_blocks=True)

    def distance(mean: str) -> float:
        square = ensemble.jackknife(lambda e: ((getattr(e, mean) - mean_net) ** 2).sum(-1).mean())
        return max(float(square.debiased), 0) ** 0.5

    found = {name: getattr(ensemble, name) for name in (*MEANS, "mutual_information")}
    return found | {"distance": {mean: distance(mean) for mean in MEANS}}


def with_temperature(probs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Scale each half of the rows by the temperature that suits the other half."""
    logits, scaled, odd = np.log(probs), np.empty_like(probs), np.arange(len(y)) % 2 == 1
    for half in (odd, ~odd):
        temperature = jd.calibration.fit_temperature(logits[~half], y[~half])
        scaled[half] = jd.calibration.apply_temperature(logits[half], temperature)
    return scaled


def by_confidence(probs: Any) -> Prediction:
    return Prediction(np.asarray(probs), -np.max(probs, -1))


MEASURES: dict[str, Callable[[Prediction, np.ndarray], float]] = {
    "error %": lambda p, y: 100 * (1 - jd.metrics.accuracy(p.probs, y)),
    "log-loss": lambda p, y: jd.metrics.nll(p.probs, y),
    "ECE %": lambda p, y: 100 * jd.metrics.ece(p.probs, y, BINS),
    "AURC %": lambda p, y: 100 * jd.metrics.aurc(p.probs, y, p.uncertainty),
}


def record_scores(
    name: str,
    runs: list[Prediction],
    mean_net: Prediction,
    y: np.ndarray,
    config: Config,
    results: harness.Results,
) -> None:
    """Record each measure, and its difference from the mean net's on the same rows."""
    for title in ONLY_MEASURES.get(name, MEASURES):

        def scores(rows: np.ndarray, measure: Callable = MEASURES[title]) -> np.ndarray:
            each = (Prediction(p.probs[rows], p.uncertainty[rows]) for p in [mean_net, *runs])
            return np.array([measure(prediction, y[rows]) for prediction in each])

        rows = np.arange(len(y))
        base, *found = scores(rows)
        results.add("predictor", name, {title: found})
        # The weights take the mean over seeds, less the mean net.
        weights = np.array([-1, *[1 / len(runs)] * len(runs)])
        _, lower, upper = jd.metrics.bootstrap(
            jax.random.key(0),
            lambda rows, weights=weights: weights @ scores(rows),
            rows,
            resamples=config.resamples,
        )
        cells = {"difference": np.array(found) - base, "95% over rows: from": lower, "to": upper}
        results.add("less the mean net's", f"{name}: {title}", cells)


def draw(
    predictors: dict[str, list[Prediction]],
    mean_net: Prediction,
    y: np.ndarray,
    results: harness.Results,
) -> None:
    """Draw the first seed's predictions."""
    first = {name: runs[0] for name, runs in predictors.items()}
    with results.figure("means", columns=3, size=(4.2, 3.9)) as (means, calibration, refusal):
        # Most rows are sure, so only a logit scale keeps them apart.
        means.set(xscale="logit", yscale="logit", xlabel="mean net's probability of positive")
        ends = [mean_net.probs[:, 1].min(), mean_net.probs[:, 1].max()]
        means.plot(ends, ends, color="C0", linewidth=1, label="mean net")
        for mean, color in zip(MEANS, ("C1", "C2"), strict=True):
            positive = mean_net.probs[:, 1], first[mean].probs[:, 1]
            means.scatter(*positive, s=6, color=color, alpha=0.6, label=mean)
        ticks = [0.001, 0.05, 0.5, 0.95, 0.999]
        for axis in (means.xaxis, means.yaxis):
            axis.set_ticks(ticks, map(str, ticks))
            axis.set_ticks([], minor=True)
        means.set_ylabel("ensemble's probability of positive")
        means.legend(fontsize="small")
        for name, prediction in ({"mean net": mean_net} | {m: first[m] for m in MEANS}).items():
            jd.plots.reliability(prediction.probs, y, BINS, label=name, ax=calibration)
            errors = prediction.probs.argmax(-1) != y
            jd.plots.risk_coverage(prediction.uncertainty, errors, label=name, ax=refusal)
        calibration.set_xlim(0.49, 1.01)
        calibration.legend(loc="lower right", fontsize="small")
        refusal.set_ylabel("error rate of the kept rows")


def run(config: Config, results: harness.Results) -> None:
    model, tokenizer, texts, labels = (
        invent(config.rows) if config.model is None else load(config.model, config.rows)
    )
    batches, order = by_length(tokenizer, texts, config.lengths)
    adapted, y = jd.adapt(model), labels[order]
    mean_net = by_confidence(
        results.once("mean net", lambda: jd.predict(*adapted, batches).arithmetic)
    )
    seeds = [
        results.once(f"seed {seed}", sample, seed, adapted, batches, mean_net.probs, config.members)
        for seed in range(config.seeds)
    ]
    predictors = {mean: [by_confidence(found[mean]) for found in seeds] for mean in MEANS}
    for mean, runs in predictors.items():
        for found, (probs, _) in zip(seeds, runs, strict=True):
            gaps = {
                "distance": found["distance"][mean],
                "as sampled": np.sqrt(((probs - mean_net.probs) ** 2).sum(-1).mean()),
                "largest difference": np.abs(probs - mean_net.probs).max(),
                "other class %": 100 * np.mean(probs.argmax(-1) != mean_net.probs.argmax(-1)),
            }
            results.add("mean", mean, gaps)

    predictors[BY_DISAGREEMENT] = [
        Prediction(np.array(found["arithmetic"]), np.array(found["mutual_information"]))
        for found in seeds
    ]
    predictors[SCALED] = [by_confidence(with_temperature(mean_net.probs, y))]
    results.add("predictor", "mean net", {name: f(mean_net, y) for name, f in MEASURES.items()})
    for name, runs in predictors.items():
        record_scores(name, runs, mean_net, y, config, results)
    draw(predictors, mean_net, y, results)


if __name__ == "__main__":
    quick = Config(None, rows=64, lengths=(4, 8), seeds=2, members=40, resamples=20)
    harness.main(run, Config(), quick=quick)
