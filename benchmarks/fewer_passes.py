"""DistilBERT on SST-2 with `tolerance=`, against loops of a fixed length that reach its error.

The rows are the sentences of 21 to 32 tokens. The sampler's constants were chosen on shorter ones.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch
from adapted import NAME, Arrays, port, port_weights
from pretrained import load
from timing import print_race, print_table, race

import jaxdrop as jd

TOLERANCE, SEEDS, LENGTH = 0.04, 5, 32
BATCH, TIMED_PASSES = 32, 2


def converged(seed: int, model: tuple, x: Arrays, unsure: np.ndarray) -> np.ndarray:
    """Return each row's mean and its variance among members. Unsure rows get more members."""
    found = np.empty((2, len(unsure)))
    for chosen, members in ((unsure, 200), (~unsure, 30)):
        rows = {name: part[chosen] for name, part in x.items()}
        logits = jd.sample_members(jax.random.key(seed), *model, rows, members=members)
        positive = jax.nn.softmax(logits)[..., 1]
        found[:, chosen] = positive.mean(0), positive.var(0)
    return found


def equal_passes(model: tuple, x: Arrays) -> tuple[float, np.ndarray]:
    """Print the gain. Return the passes that a fixed loop needs, and the first seed's means."""
    pilot, *runs = (
        jd.sample_ensemble(jax.random.key(seed), *model, x, tolerance=TOLERANCE)
        for seed in range(1 + SEEDS)
    )
    unsure = np.asarray(pilot.mutual_information) > 0.005
    (first, variance), (second, other) = (converged(seed, model, x, unsure) for seed in (98, 99))
    means, stderr = np.array([(e.arithmetic[:, 1], e.stderr[:, 1]) for e in runs]).swapaxes(0, 1)
    # The two references are independent, so their own errors cancel in this product.
    squares = ((means - first) * (means - second)).mean(0)
    members, variance = np.mean([e.members for e in runs], 0), (variance + other) / 2
    gain = jd.metrics.bootstrap(
        jax.random.key(0),
        lambda v, s, m: v.mean() / s.mean() / m.mean(),
        variance,
        squares,
        members,
    )
    bias = (means.mean(0) - first) * (means.mean(0) - second) - means.var(0, ddof=1) / SEEDS
    passes = variance.mean() / squares.mean()
    results = {
        "rows": len(unsure),
        "passes a row": f"{members.mean():.1f}",
        "passes of a fixed loop, at equal error": f"{passes:.0f}",
        "gain (95% over rows)": "{:.1f} ({:.1f} to {:.1f})".format(*gain),
        "RMS bias / tolerance": f"{max(bias.mean(), 0) ** 0.5 / TOLERANCE:.2f}",
        "beyond 3 stderr": f"{np.mean(abs(means - (first + second) / 2) > 3 * stderr):.1%}",
    }
    print_table([f"tolerance={TOLERANCE}", ""], results.items())
    return passes, pilot.arithmetic


@jax.jit
def plain_pass(key: jax.Array, weights: Arrays, batch: Arrays) -> jax.Array:
    keys = jax.random.split(key, len(batch["input_ids"]))
    return jax.nn.softmax(jax.vmap(port, (0, None, 0))(keys, weights, batch))


def loops(model: torch.nn.Module, x: Arrays, dtype: str) -> dict[str, Callable]:
    """Return loops of a few passes, whose time is in proportion to that number."""
    weights = {name: part.astype(dtype) for name, part in port_weights(model.float()).items()}
    starts, model = range(0, len(x["input_ids"]), BATCH), model.to(getattr(torch, dtype))
    batches = [{name: part[i : i + BATCH] for name, part in x.items()} for i in starts]
    keys = jax.random.split(jax.random.key(0), TIMED_PASSES)

    @torch.inference_mode()
    def torch_pass(batch: Arrays) -> np.ndarray:
        logits = model(**{name: torch.tensor(part) for name, part in batch.items()}).logits
        return logits.float().softmax(-1).numpy()

    return {
        "plain JAX": lambda: [plain_pass(key, weights, b) for key in keys for b in batches],
        "PyTorch": lambda: [torch_pass(batch) for _ in keys for batch in batches],
    }


def main() -> None:
    model, tokenizer, texts, _ = load(NAME, rows=872)
    texts = [text for text in texts if 20 < len(tokenizer(text)["input_ids"]) <= LENGTH]
    texts = texts[: len(texts) // BATCH * BATCH]
    x = dict(tokenizer(texts, padding="max_length", max_length=LENGTH, return_tensors="np"))
    adapted = jd.adapt(model.train())
    passes, means = equal_passes(adapted, x)
    sample = functools.partial(
        jd.sample_ensemble, jax.random.key(0), *adapted, x, tolerance=TOLERANCE
    )
    for dtype in ("float32", "bfloat16"):
        ours = functools.partial(sample, bfloat16=dtype == "bfloat16")
        times = race({"jaxdrop": ours, **loops(model, x, dtype)}, rounds=1)
        for name in ("plain JAX", "PyTorch"):
            once, later = times[name]
            whole = later * passes / TIMED_PASSES
            times[name] = times[name]._replace(first=once - later + whole, later=whole)
        print_race(f"{dtype}, at equal error", times)
    rounded = ours()
    moved, stderr = (jnp.sqrt(jnp.mean(a**2)) for a in (rounded.arithmetic - means, rounded.stderr))
    print(f"\nbfloat16 moves the probabilities by {moved:.4f} (RMS), and stderr is {stderr:.4f}.")


if __name__ == "__main__":
    main()
